"""The GPU's faster layers against the plain network: on a GPU, or on the stand-in with Triton's interpreter."""

import copy

import pytest
import torch
from places import GPU, IMITATED, WITH_TRITON, gpu, interpreted, needs_gpus
from tones import STREAMS, untrained

from asr.accelerate import for_training
from asr.accelerate.converters import compile_block
from asr.accelerate.cuda_graphs import GRAPHS, GraphCache
from asr.accelerate.gpu import FusedSubsampling, SegmentConvolution, layers
from asr.accelerate.segments import FLASH, Segments
from asr.accelerate.swap import swap_classes

DEVICES = [pytest.param(WITH_TRITON, id="stand-in", marks=interpreted), gpu(0)]
WITH_GRAPHS = [pytest.param(IMITATED, id="imitated", marks=interpreted), gpu(0)]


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


@pytest.mark.slow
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


def converted(plain, device, cuda_graphs=False):
    network = copy.deepcopy(plain).to(device.name).train()
    swap_classes(network.modules(), layers(network.device, cuda_graphs))
    return network


def two_blocks(*settings):
    """Heads of 12 must be padded for Flash attention."""
    sizes = "model.encoder.dim=24", "model.encoder.layers=2", "model.frontend.bins=8", "model.encoder.kernel=3"
    return untrained(*sizes, "model.encoder.dropout=0", *settings)[2]


@pytest.mark.slow
@pytest.mark.parametrize("device", WITH_GRAPHS)
def test_unpadded_blocks_and_their_graphs_give_the_plain_gradients(device):
    """The first and last batches share a graph, and the last has a spare row."""
    plain = two_blocks()
    with device.use():
        replayed = converted(plain, device, cuda_graphs=True)
        for seed, lengths in enumerate([[33, 12], [8], [13, 4, 24]]):
            found = frames_and_gradients(replayed, lengths, torch.bfloat16, seed)
            assert_near(found, frames_and_gradients(plain, lengths, seed=seed), 0.15)
        assert len(replayed.encoder.blocks.graphs.recordings) == 2 and FLASH.passed and not GRAPHS.failed


@pytest.mark.parametrize("device", WITH_GRAPHS)
def test_a_graph_adds_to_earlier_gradients_follows_the_weights_and_refuses_a_stale_backward_pass(device):
    with device.use():
        layer, cache = torch.nn.Bilinear(3, 3, 3).to(device.name), GraphCache()
        twin = copy.deepcopy(layer)
        for x, other in torch.randn(3, 2, 4, 3, device=device.name):
            cache.run(layer, x, other).square().sum().backward()
            twin(x, other).square().sum().backward()
            for module in (layer, twin):
                module.weight.data += 1
        torch.testing.assert_close(layer.weight.grad, twin.weight.grad)
        stale, _ = (cache.run(layer, x, other) for _ in range(2))
        with pytest.raises(RuntimeError, match="a later forward pass"):
            stale.sum().backward()


@needs_gpus(1)
def test_a_cuda_graph_draws_its_dropout_from_the_seed():
    network = converted(two_blocks("model.encoder.dropout=0.1"), GPU, cuda_graphs=True)
    network.encoder.dropout.p = 0  # so that only the blocks draw
    frames = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        frames.append(frames_and_gradients(network, [200, 150], torch.bfloat16)[0])
    assert torch.equal(frames[0], frames[2]) and not torch.equal(frames[0], frames[1])


@pytest.mark.slow
@pytest.mark.parametrize("device", WITH_GRAPHS)
def test_unpadded_blocks_compile_once_for_all_lengths(device):
    plain = two_blocks()
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    with device.use():
        compiled = converted(plain, device, cuda_graphs=True)
        for block in compiled.encoder.blocks:
            compile_block(block, "inductor" if device.name != "cpu" else "aot_eager")
        for lengths in [[33, 12], [530], [5] * 17]:
            found = frames_and_gradients(compiled, lengths, torch.bfloat16)
            assert_near(found, frames_and_gradients(plain, lengths), 0.15)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
