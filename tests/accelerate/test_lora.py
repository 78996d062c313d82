import torch
from tones import untrained

from asr import accelerate
from asr.accelerate.lora import add_lora, merge_lora


def test_a_merged_model_computes_what_the_adapted_one_did():
    network = untrained("model.encoder.positions=relative")[2].requires_grad_(False)
    features, lengths = torch.randn(2, 60, 80), torch.tensor([60, 41])
    before, _ = network.encode(features, lengths)
    add_lora(network.encoder.blocks, rank=4)
    accelerate.for_training(network)  # no faster layer may pass an adapter by
    torch.testing.assert_close(network.encode(features, lengths)[0], before)

    trained = [weight for weight in network.parameters() if weight.requires_grad]
    for weight in trained:
        weight.data.normal_(0, 0.2)
    adapted, _ = network.encode(features, lengths)
    assert len(trained) == 2 * 9 and all(grad.any() for grad in torch.autograd.grad(adapted.square().sum(), trained))

    plain = untrained("model.encoder.positions=relative")[2]
    plain.load_state_dict(merge_lora(network.state_dict()))
    torch.testing.assert_close(plain.encode(features, lengths)[0], adapted, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(adapted, before, atol=1e-2)
