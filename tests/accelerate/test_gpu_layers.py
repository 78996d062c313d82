"""The GPU's faster layers against the plain network: on a GPU, or on the stand-in with Triton's interpreter."""

import copy

import pytest
import torch
from places import WITH_TRITON, gpu, interpreted, needs_gpus
from tones import STREAMS, untrained

from asr.accelerate import for_training
from asr.accelerate.cuda_graphs import GRAPHS
from asr.accelerate.gpu import FusedSubsampling, SegmentConvolution
from asr.accelerate.segments import FLASH, Segments

DEVICES = [pytest.param(WITH_TRITON, id="stand-in", marks=interpreted), gpu(0)]


def frames_and_gradients(network, lengths, dtype=torch.float32, seed=0):
    rng = torch.Generator().manual_seed(seed)
    features = torch.randn(len(lengths), max(lengths), network.frontend.bins, generator=rng).to(network.device)
    with torch.autocast(network.device.type, dtype, enabled=dtype != torch.float32):
        frames = network.encode(features, torch.tensor(lengths), project=False)[0]
    direction = torch.randn(frames.shape, generator=rng).to(network.device)
    gradients = torch.autograd.grad((frames * direction).sum(), list(network.encoder.parameters()))
    return [tensor.detach().float().cpu() for tensor in (frames, *gradients)]


def assert_near(found, expected, tolerance):
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours - theirs).norm() <= tolerance * theirs.norm(), index


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", [[], [*STREAMS, "model.encoder.subsampling=8"]], ids=["whole clips", "causal"])
def test_the_triton_convolutions_give_the_plain_gradients(device, settings):
    *_, plain = untrained("model.frontend.bins=10", *settings)
    with device.use():
        fast = for_training(copy.deepcopy(plain).to(device.name))
        found = frames_and_gradients(fast, [37, 1, 22])
    assert {FusedSubsampling, SegmentConvolution} <= set(map(type, fast.modules()))
    assert_near(found, frames_and_gradients(plain, [37, 1, 22]), 2e-3)


@pytest.mark.parametrize(("lengths", "rows"), [([3, 1, 5], 9), ([200, 7], 208), ([2] * 40, 400)])
def test_segments_cover_every_row_once(lengths, rows):
    bounds, spans, longest = Segments.of(torch.tensor(lengths), rows, torch.device("cpu"))
    sizes = bounds.diff()
    assert sizes[: len(lengths)].tolist() == lengths and sizes.sum() == rows
    assert sizes.min() >= 0 and sizes.max() <= longest
    for row, (start, end) in enumerate(spans.tolist()):
        assert start <= row < end and start in bounds and end == bounds[bounds > start][0]


@needs_gpus(1)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["cuda-bfloat16", "cuda-float16"])
def test_unpadded_blocks_and_their_graphs_give_the_plain_gradients(dtype):
    *_, plain = untrained("model.encoder.dim=72", "model.encoder.layers=2", "model.encoder.dropout=0")
    launched, replayed = (for_training(copy.deepcopy(plain).cuda().train(), cuda_graphs=on) for on in (False, True))
    for seed, lengths in enumerate([[333, 1201, 700], [90, 20], [700, 335, 1199], [90, 21]]):
        expected = frames_and_gradients(launched, lengths, dtype, seed)
        assert_near(expected, frames_and_gradients(plain, lengths, seed=seed), 0.15)
        assert_near(frames_and_gradients(replayed, lengths, dtype, seed), expected, 0.02)
    assert len(replayed.encoder.blocks.graphs.recordings) == 2 and not FLASH.failed and not GRAPHS.failed


@needs_gpus(1)
def test_a_cuda_graph_draws_its_dropout_from_the_seed_and_refuses_a_stale_backward_pass():
    network = for_training(untrained()[2].cuda().train(), cuda_graphs=True)
    batch = torch.randn(2, 200, 80, device="cuda"), torch.tensor([200, 150])
    frames = []
    with torch.autocast("cuda", torch.bfloat16):
        network.encoder.dropout.p = 0  # so that only the blocks draw
        for seed in (1, 2, 1):
            torch.manual_seed(seed)
            frames.append(network.encoder(*batch).rows)
    assert torch.equal(frames[0], frames[2]) and not torch.equal(frames[0], frames[1])
    with pytest.raises(RuntimeError, match="a later forward pass"):
        frames[0].sum().backward()
