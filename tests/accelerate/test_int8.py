"""`precision=int8`, against float64 products and the float32 network."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from containers import SENTENCE
from tones import speak, untrained

import asr
from asr.accelerate import avx2_matmul, for_inference, int8
from asr.core.devices import has_int8
from asr.core.pages import MappedFiles
from asr.inference import options
from asr.inference.encoding import ClipEncoder
from asr.models import NemoConformer

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not has_int8(CPU), reason="this processor has no fast integer products")


@pytest.mark.parametrize("make", [int8.OneDnnMatmul, avx2_matmul.Avx2Matmul])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 8, 1), (7, 52, 37), (64, 256, 48)])
def test_the_integer_sums_are_exact_at_the_largest_values(make, rows, inputs, outputs):
    if make is avx2_matmul.Avx2Matmul and not avx2_matmul.can_run():
        pytest.skip("Numba has no OpenMP here")
    torch.manual_seed(0)
    weight = torch.randn(outputs, inputs) ** 3
    weight[0], weight[-1, :4] = -1, 9
    integers, *_ = int8.quantise_weight(weight)
    x = torch.randint(256, (rows, integers.shape[1]), dtype=torch.uint8)
    x[0] = 255
    assert np.array_equal(make(integers)(x.numpy()), x.double() @ integers.double().T)


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_product_is_close_for_rows_of_any_scale_and_offset(has_bias):
    torch.manual_seed(0)
    weight, bias = torch.randn(33, 100) * torch.logspace(-2, 2, 33)[:, None], torch.randn(33) if has_bias else None
    rows = (torch.randn(2, 3, 100) + torch.tensor([-4.0, 0, 4])[:, None]) * torch.tensor([1e-3, 1e3])[:, None, None]
    error = int8.Int8Matmul(weight, bias)(rows) - torch.nn.functional.linear(rows, weight, bias)
    assert (error.abs() < 0.007 * rows.norm(dim=2, keepdim=True) * weight.norm(dim=1)).all()


def test_zeros_give_the_bias_and_nan_stays_in_its_row():
    weight, bias = torch.tensor([[0.0, 0], [1, 2]]), torch.tensor([3.0, 4])
    found = int8.Int8Matmul(weight, bias)(torch.tensor([[0.0, 0], [torch.nan, 1], [5, 5]]))
    assert torch.equal(found[0], bias) and found[1, 1].isnan()
    torch.testing.assert_close(found[2], torch.tensor([3.0, 19]), atol=0.1, rtol=0)


@pytest.mark.parametrize("positions", ["rotary", "relative"])
def test_frames_are_close_to_float32s_and_the_same_in_any_company(positions, monkeypatch):
    monkeypatch.setattr(int8, "LARGE_LAYER", 1)
    *_, plain = untrained(f"model.encoder.positions={positions}", "model/predictor=lstm")
    clips = [speak("DO RE " * count) for count in (9, 2, 14)]
    network = for_inference(copy.deepcopy(plain), in_int8=True)
    encoder = ClipEncoder(network, precision="int8")
    first = encoder(clips[1:2])[0]
    for _ in range(5):
        together = encoder(clips)
    assert torch.equal(together[1], first)
    for found, expected in zip(together, ClipEncoder(plain)(clips), strict=True):
        assert 0 < (found - expected).norm() < 0.03 * expected.norm()
    step = torch.arange(4), tuple(torch.randn(4, 1, plain.predictor.dim) for _ in range(2))
    torch.testing.assert_close(network.predict(*step), plain.predict(*step), atol=0.05, rtol=0)


class UsersEncoder(NemoConformer):
    pass


@pytest.mark.parametrize("kind", [NemoConformer, UsersEncoder])
def test_only_our_own_encoders_give_up_their_float_weights(kind):
    config, _, plain = untrained("model.encoder.positions=relative")
    sizes = {name: size for name, size in config.model.encoder.items() if not name.startswith("_")}
    plain.encoder = kind(plain.frontend.bins, separable=False, **sizes).eval()
    network = for_inference(copy.deepcopy(plain), in_int8=True)
    layers = [layer for layer in network.encoder.modules() if isinstance(layer, int8.Int8Linear)]
    assert {layer.weight is None for layer in layers} == {kind is NemoConformer}
    clips = [speak(SENTENCE)]
    (found,), (expected,) = ClipEncoder(network, precision="int8")(clips), ClipEncoder(plain)(clips)
    assert (found - expected).norm() < 0.03 * expected.norm()


def test_other_weights_have_another_fingerprint():
    *_, network = untrained()
    other = copy.deepcopy(network)
    other.encoder.blocks[0].attention.project.weight.data[3, 5] += 0.1
    assert for_inference(network, in_int8=True).fingerprint() != for_inference(other, in_int8=True).fingerprint()


def test_models_write_the_same_words_whole_and_live(run, streaming):
    clip = speak(SENTENCE)
    assert asr.load(run, ["precision=int8"]).transcribe(clip)[0].text == SENTENCE
    assert asr.load(streaming, ["precision=int8", "chunk_ms=320"]).transcribe(clip)[0].text == SENTENCE


def test_each_device_gets_a_precision_that_it_has(monkeypatch, caplog):
    monkeypatch.setattr(options, "has_bfloat16", lambda device: device.type == "cuda")
    auto, gpu, large = options.Options(precision="auto"), torch.device("cuda"), options.BFLOAT16_FROM_WEIGHTS
    chosen = [auto.for_device(*case).precision for case in ((CPU, large), (gpu, large), (gpu, large - 1))]
    assert chosen == ["float32", "bfloat16", "float32"] and not caplog.text
    assert replace(auto, precision="int8").for_device(gpu, large).precision == "bfloat16"
    assert "int8 has no fast route on cuda" in caplog.text


def test_only_a_mapped_files_pages_are_released(tmp_path):
    safetensors.torch.save_file({"weight": torch.ones(1 << 16)}, tmp_path / "weights")
    mapped = safetensors.torch.load_file(tmp_path / "weights")["weight"].add_(1)
    own = torch.from_numpy(np.full(1 << 22, 2.0))
    MappedFiles().release(mapped)
    MappedFiles().release(own)
    assert mapped[1 << 15] == 1 and (own == 2).all()
