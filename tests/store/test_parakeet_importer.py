"""A tiny random Parakeet that transformers saved itself, in our network against its own."""

import json

import pytest
import torch

from asr.models.packing import valid_frames
from asr.store import open_model

transformers = pytest.importorskip("transformers")

PIECES = ["<unk>", "▁", "a", "b", "▁a", "ab"]


@pytest.fixture
def theirs(tmp_path):
    encoder = transformers.ParakeetEncoderConfig(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        subsampling_conv_channels=4,
        num_mel_bins=24,
        scale_input=False,
        attention_bias=False,
        convolution_bias=False,
    )
    sizes = {"vocab_size": len(PIECES) + 1, "blank_token_id": len(PIECES), "pad_token_id": 0, "decoder_hidden_size": 8}
    model = transformers.ParakeetForTDT(transformers.ParakeetTDTConfig(encoder_config=encoder, **sizes)).eval()
    for name, weight in model.state_dict().items():  # a norm's ones and a bias's zeros would hide a mix-up
        if weight.is_floating_point():
            weight.copy_(torch.rand_like(weight) + 0.5 if "running_var" in name else torch.randn_like(weight) / 3)
    model.save_pretrained(tmp_path)
    vocabulary = {"vocab": {piece: index for index, piece in enumerate(PIECES)}, "unk_token": "<unk>"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"added_tokens": [], "model": vocabulary}))
    return model


@torch.inference_mode()
def test_every_logit_equals_that_of_transformers(tmp_path, theirs):
    network = open_model(tmp_path).build()
    lengths = torch.tensor([83, 40])
    valid = valid_frames(lengths, 83, torch.device("cpu"))
    features = torch.randn(2, 83, 24) * valid[..., None]
    tokens = torch.tensor([[len(PIECES), 2, 5, 5], [len(PIECES), 4, 1, 3]])
    expected = theirs(input_features=features, attention_mask=valid.long(), decoder_input_ids=tokens).logits

    frames, counts = network.encode(features, lengths)
    predicted = network.joint.predictor_projection(network.predictor(tokens[:, 1:]))
    found = network.join(frames[:, :, None], predicted[:, None])
    assert found.shape == expected.shape
    for row, count in enumerate(counts):
        torch.testing.assert_close(found[row, :count], expected[row, :count], atol=1e-4, rtol=1e-4)
