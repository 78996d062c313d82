"""The CPU's faster layers against the plain network."""

import copy

import pytest
import torch
from tones import speak, untrained
from torch import nn

from asr.accelerate import cpu_training, for_inference, for_training
from asr.accelerate.swap import Converted, swap_classes
from asr.core import matmul
from asr.inference.encoding import ClipEncoder


def converted(*layers):
    model = nn.Sequential(*layers)
    swap_classes(model, cpu_training.layers())
    return model


@pytest.mark.parametrize("positions", ["rotary", "relative"])
@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 2e-4), (torch.bfloat16, 0.1)])
def test_training_gets_the_plain_networks_gradients(positions, precision, tolerance, monkeypatch):
    *_, plain = untrained(f"model.encoder.positions={positions}", "model.encoder.layers=2")
    features, lengths = torch.randn(3, 900, 80), torch.tensor([900, 333, 610])
    direction = torch.randn(3, 225, 512)
    monkeypatch.setattr(cpu_training, "CACHED_SCORES", 250_000)

    def gradients(network, dtype):
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            frames = network.encode(features, lengths)[0]
        return torch.autograd.grad((frames * direction).sum(), list(network.encoder.parameters()))

    fast = for_training(copy.deepcopy(plain))
    assert list(fast.state_dict()) == list(plain.state_dict()) and isinstance(fast.encoder.subsample, Converted)
    for found, expected in zip(gradients(fast, precision), gradients(plain, torch.float32), strict=True):
        assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("changed_in_place", [False, True])
def test_a_linear_layer_keeps_no_input_that_it_can_compute_again(changed_in_place):
    layers = [nn.LayerNorm(8), *[nn.ReLU(inplace=True)] * changed_in_place, nn.Linear(8, 3)]
    plain, x, kept = nn.Sequential(*copy.deepcopy(layers)), torch.randn(5, 8), set()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.add((t.shape, t.data_ptr())) or t, lambda t: t):
        converted(*layers)(x).square().sum().backward()
    plain(x).square().sum().backward()
    torch.testing.assert_close(layers[-1].weight.grad, plain[-1].weight.grad)
    assert [shape for shape, _ in kept].count(x.shape) == 1 + changed_in_place


def test_dropout_drops_its_share_and_keeps_the_mean():
    ones = torch.ones(999, 1001, requires_grad=True)
    dropped = converted(nn.Dropout(0.1))(ones)
    assert torch.equal(torch.autograd.grad(dropped.sum(), ones)[0], dropped)
    dropped = dropped.detach()
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert dropped.mean() == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("positions", ["rotary", "relative"])
def test_fixed_weights_give_the_same_frames_and_predictions(positions):
    sizes = "model.encoder.dim=128", f"model.encoder.positions={positions}", "model/predictor=lstm"
    network, clips = untrained(*sizes, "model.predictor.layers=2")[2], [speak("DO RE " * n) for n in (9, 2, 14)]
    tokens, state = torch.arange(16), tuple(torch.randn(16, 2, network.predictor.dim) for _ in range(2))
    features = [network.frontend(torch.from_numpy(clip)[None], torch.tensor([len(clip)])) for clip in clips]
    expected = [network.encode(*one)[0][0].detach() for one in features], network.predict(tokens, state)
    encoder = ClipEncoder(for_inference(network))
    for _ in range(6):  # weights are rearranged only after some use
        with torch.inference_mode():
            found = [encoder([clip])[0] for clip in clips], [network.predict(tokens, state) for _ in clips][0]  # noqa: RUF015
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(encoder(clips), expected[0], atol=1e-4, rtol=0)


def test_without_the_private_operators_the_layers_are_pytorchs_own(monkeypatch):
    monkeypatch.setattr(matmul, "HAS_ONEDNN", False)
    monkeypatch.delattr(matmul, "onednn_linear")
    monkeypatch.delattr(torch, "_softmax_backward_data")
    *_, network = untrained("model/predictor=lstm")
    batch = torch.randn(2, 2000, 80), torch.tensor([2000, 900])
    expected = network.encode(*batch)[0]
    with torch.autocast("cpu"):
        for_training(network).encode(*batch)[0].sum().backward()
    torch.testing.assert_close(network.encode(*batch)[0], expected)
    torch.testing.assert_close(for_inference(network).encode(*batch)[0], expected)
    assert type(network.predictor.lstm) is nn.LSTM


def test_a_users_subclass_keeps_its_own_forward():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    assert type(converted(Doubling(2, 2))[0]) is Doubling
