"""Triton against the CPU code: on a GPU where there is one, and otherwise in Triton's interpreter."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from loss_cases import OBJECTIVES, assert_same_loss, make_case

from asr.core.devices import TRITON
from asr.core.topology import Topology
from asr.lattice import band, full_band, numba_backend, pruned_band
from asr.losses import rows, transducer_loss

backend = pytest.importorskip("asr.lattice.triton_backend")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TOPOLOGIES = [
    Topology(),
    Topology("modified"),
    Topology("multiblank", (2, 4)),
    Topology("tdt", (0, 1, 2, 3)),
    Topology("tdt", (2, 3)),
]


def on_device(band):
    return type(band)(band.frames, band.labels, band.widths, band.starts.to(DEVICE), band.padded)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy takes log(0)
@pytest.mark.parametrize("topology", TOPOLOGIES, ids=lambda t: t.kind)
@pytest.mark.parametrize("layout", ["packed", "padded", "pruned"])
def test_the_lattice_matches_numba(topology, layout):
    frames, labels = torch.tensor([9, 1, 2, 7]), torch.tensor([5, 0, 6, 2])
    band = full_band(frames, labels, torch.device("cpu"), padded=layout == "padded")
    if layout == "pruned":
        band = pruned_band(torch.rand(4, 9, 7, 2), frames, labels, 3, topology.label_step == 1)
    weights = torch.randn(int(band.rows.sum()), len(topology.arcs)) * 3
    weights[torch.rand_like(weights) < 0.03] = -torch.inf

    expected = numba_backend.forward_backward(weights, band, topology.arcs)
    ours = backend.forward_backward(weights.to(DEVICE), on_device(band), topology.arcs)
    assert expected[0].isfinite().any()
    torch.testing.assert_close(ours, expected, check_device=False)


def test_the_band_matches_pytorch():
    from asr.lattice import triton_band

    frames, labels = torch.tensor([13, 1, 4, 9, 2]), torch.tensor([10, 0, 10, 3, 8])
    occupancy, widths = torch.rand(5, 13, 11, 2), torch.tensor([3, 1, 4, 4, 2])
    for climbs in (widths - 1, torch.ones_like(widths)):
        limits = torch.stack([frames, widths, labels + 1 - widths, climbs])
        ours = triton_band.band_starts(occupancy.to(DEVICE), limits.to(DEVICE))
        assert torch.equal(ours.cpu(), band.band_starts(occupancy, limits))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
@pytest.mark.parametrize(("columns", "special"), [(7, [6]), (7, [0]), (4100, [2048, 4098, 4099])])
def test_row_summaries_and_gradients_match_pytorch(dtype, columns, special):
    from asr.losses import triton_rows

    logits, targets, special = (torch.randn(5, columns) * 9).to(dtype), torch.randint(1, 5, (5,)), torch.tensor(special)
    logits[:, 5] = -torch.inf
    summary = rows.summarise(logits.clone(), targets, special)
    grad = torch.randn_like(summary)
    inputs = [x.to(DEVICE, copy=True) for x in (logits, targets, special, summary, grad)]
    torch.testing.assert_close(triton_rows.summarise(*inputs[:3]).cpu(), summary)
    expected = rows.logit_gradient(logits, targets, special, summary, grad)
    torch.testing.assert_close(triton_rows.logit_gradient(*inputs).cpu(), expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "objective", OBJECTIVES if DEVICE.type == "cuda" else OBJECTIVES[1::3], ids=lambda o: o.topology.kind
)
def test_whole_losses_match_the_cpu(objective, monkeypatch):
    lengths = ([300, 1, 171], [140, 0, 35]) if DEVICE.type == "cuda" else ([6, 3], [4, 1])
    case = make_case(*lengths, objective.topology, vocab=5)

    def losses(case):
        pruned, trivial, _ = case.pruned(objective, band_width=3, gradient_threshold=0)  # as on a GPU
        return torch.stack(
            [pruned, trivial, case.fused(objective), transducer_loss(case.logits, *case.batch, objective)]
        ).cpu()

    expected = losses(case)
    monkeypatch.setattr(TRITON, "device_type", DEVICE.type)
    assert_same_loss(losses(case.to(DEVICE)), expected, [*case.inputs, case.am, case.lm], atol=1e-6, rtol=1e-6)
    assert len(TRITON.passed) >= 3 and not TRITON.failed


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_host_synchronisation_does_not_grow_with_the_batch():
    def synchronisations(batch, frames):
        case = make_case([frames] * batch, [9] * batch, dtype=torch.float32).to(DEVICE)
        inputs = [x.detach().requires_grad_() for x in (case.encoder, case.predictor)]
        case.encoder, case.predictor = inputs
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            torch.autograd.grad(case.pruned().pruned, inputs)
            torch.cuda.set_sync_debug_mode("default")
        return len(caught)

    assert synchronisations(2, 20) >= synchronisations(32, 200)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles(architecture):
    script = Path(__file__).with_name("compile_kernels.py")
    subprocess.run([sys.executable, script, str(architecture)], env=os.environ | {"TRITON_INTERPRET": "0"}, check=True)
