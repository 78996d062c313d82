"""The CPU's Numba kernels against PyTorch's own operators, on one thread and on two."""

import multiprocessing

import numpy as np
import pytest
import torch

from asr.accelerate.numba_depthwise import FixedConvolution
from asr.accelerate.numba_silu import FastSiLU
from asr.accelerate.numba_stem import stem
from asr.accelerate.swap import swap_classes
from asr.core import kernels
from asr.losses import numba_rows, rows
from asr.models.attention import Context
from asr.models.conformer import Convolution
from asr.models.packing import Packing
from asr.models.subsampling import Subsampling

DTYPES = pytest.mark.parametrize("dtype", kernels.FLOATS)
NOT_FINITE = torch.tensor([torch.nan, -torch.nan, torch.inf, -torch.inf])


@pytest.fixture(autouse=True, params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_process_can_run_kernels():
    given = torch.ones(2, 3), torch.ones(2, 3), torch.tensor([0, 1]), torch.tensor([1, 1])
    numba_rows.rectified_sum(*given)
    child = multiprocessing.get_context("fork").Process(target=numba_rows.rectified_sum, args=given)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_exponential_is_close_over_its_whole_range():
    points = np.linspace(-86.9, 88, 20_001, dtype=np.float32)
    np.testing.assert_allclose([kernels.exp(x) for x in points], np.exp(points.astype(np.float64)), rtol=3e-7)
    assert [kernels.exp(np.float32(x)) for x in (-np.inf, -1e30, 0)] == [0, 0, 1]


@DTYPES
def test_silu_and_its_gradient(dtype):
    x = (torch.randn(3, 100, 67) * torch.logspace(-2, 2.5, 67)).to(dtype)
    x[0, 0, :3] = NOT_FINITE[:3]
    x.requires_grad_()
    grad = torch.randn(67, 100, 3).to(dtype).permute(2, 1, 0)
    found, expected = ((y, *torch.autograd.grad(y, x, grad)) for y in (FastSiLU()(x), torch.nn.SiLU()(x)))
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize(("bins", "channels", "lengths"), [(80, 32, [263, 1, 130]), (7, 3, [4, 3]), (10, 9, [129])])
def test_the_stem_and_its_gradients(bins, channels, lengths):
    plain, features, lengths = (
        Subsampling(bins, channels, 8, 4),
        torch.randn(len(lengths), 263, bins),
        torch.tensor(lengths),
    )
    layers = plain.first, plain.depthwise[0]
    weights = [weight for layer in layers for weight in layer.parameters()]
    outputs = stem(features, lengths, *layers), plain.stem(features, lengths)
    grad = torch.randn(outputs[0].shape)
    found, expected = ((output, *torch.autograd.grad(output, weights, grad)) for output in outputs)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


@DTYPES
def test_row_summaries_and_their_gradients(dtype):
    logits = (20 * torch.randn(9, 37)).to(dtype)
    logits[:4, 5], logits[4, :35] = NOT_FINITE.to(dtype), -torch.inf
    columns = torch.arange(9) + 6, torch.tensor([2, 35, 36])
    summary = rows.plain_summary(logits.clone(), *columns)
    torch.testing.assert_close(numba_rows.summarise(logits.clone(), *columns), summary, equal_nan=True)
    given = *columns, summary, torch.randn_like(summary)
    found, expected = (route(logits.clone(), *given) for route in (numba_rows.logit_gradient, rows.plain_gradient))
    torch.testing.assert_close(found, expected, equal_nan=True)


@DTYPES
def test_the_joints_hidden_layer_and_its_gradients(dtype):
    encoder, predictor = (torch.randn(count, 150).to(dtype).requires_grad_() for count in (4, 3))
    frame, position, grad = torch.randint(4, (11,)), torch.randint(3, (11,)), torch.randn(11, 150).to(dtype)
    expected = (encoder.float()[frame] + predictor.float()[position]).relu().to(dtype)
    hidden = numba_rows.rectified_sum(encoder, predictor, frame, position)
    sums = torch.zeros(4, 150), torch.zeros(3, 150)
    numba_rows.add_rectified_gradient(grad, hidden, frame, position, *sums)
    assert torch.equal(hidden, expected)
    torch.testing.assert_close([x.to(dtype) for x in sums], torch.autograd.grad(expected, [encoder, predictor], grad))


@pytest.mark.parametrize("mode", ["centred", "causal", "stream"])
@pytest.mark.parametrize("lengths", [[1], [3, 21, 8]])
def test_the_depthwise_convolution(mode, lengths):
    layer = Convolution(dim=19, kernel=9, norm="layer", causal=mode != "centred").requires_grad_(False)
    packing = Packing(torch.tensor(lengths), max(lengths), torch.device("cpu"), dense=mode == "stream")
    given = packing.pack(torch.randn(len(lengths), max(lengths), 19)), Context(packing, (), None)
    earlier = torch.randn(len(lengths), 8, 19)
    past = (lambda new: torch.cat([earlier, new], 1)) if mode == "stream" else None
    expected = layer.convolve_rows(*given, past)
    swap_classes([layer], [FixedConvolution])
    layer.depthwise = None  # so that it cannot fall back
    torch.testing.assert_close(layer.convolve_rows(*given, past), expected)
