"""Linear layers that multiply in 8-bit integers on the CPU.

A weight has a scale for each output. An input is quantised as it comes, with a scale and an offset for each row, so no
calibration is needed. The integer sums are exact, and so the same on any processor.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.accelerate import avx2_matmul
from asr.accelerate.avx2_matmul import STEP, Avx2Matmul
from asr.accelerate.cpu_inference import FixedLinear, FixedLSTM
from asr.accelerate.swap import plain_class, swap_classes
from asr.core.kernels import Array, exact, extremes, has_threads, kernel
from asr.core.pages import MappedFiles, release_freed
from asr.models import Conformer, NemoConformer, Transducer

IntegerMatmul = Callable[[Array], Array]  # uint8 rows [N, inputs] times its int8 weight, as float32 [N, outputs]

LEVELS = np.float32(255)  # of an input
# Without VNNI, four products are summed in 16 bits. So their weights of one sign may add up to 128, after rounding.
MOST_OF_FOUR = np.float32(125.9)
SMALLEST_SCALE = np.float32(1e-30)
ARRANGED_FOR_ROWS = 128
LARGE_LAYER = 1 << 20  # weights


def convert(network: Transducer) -> None:
    """Quantise the encoder's blocks, or all of an encoder that names none, and the large layers that a search runs."""
    encoder = network.encoder
    parts = encoder.repeated_blocks() or [encoder]
    in_encoder = [layer for part in parts for layer in part.modules() if plain_class(type(layer)) is nn.Linear]
    mapped = MappedFiles()

    def convert_layer(layer: Any) -> None:
        swap_classes([layer], [Int8Linear])
        if type(encoder) in (Conformer, NemoConformer):  # a user's encoder may read its layers' weights
            mapped.release(layer.weight)
            layer.weight = None
            release_freed()

    has_threads()  # it sets the thread count of whichever thread asks first
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(convert_layer, in_encoder))
    swap_classes(_large_search_layers(network), [Int8Linear, Int8LSTM])


def _large_search_layers(network: Transducer) -> list[nn.Module]:
    """A search step has few rows, so its time goes on reading these layers' weights."""
    if not network.topology.has_joint:
        return []
    layers = [*network.predictor.modules(), *network.joint.modules()]
    return [layer for layer in layers if sum(weight.numel() for weight in layer.parameters(False)) >= LARGE_LAYER]


class Int8Matmul:
    """``rows @ weight.T + bias``, for float32 rows."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        integers, self.scales, self.weight_sums = quantise_weight(weight)
        self.width = integers.shape[1]
        self.bias = np.zeros(len(weight), np.float32) if bias is None else bias.numpy(force=True)
        self.multiply: IntegerMatmul = (Avx2Matmul if avx2_matmul.is_fastest() else OneDnnMatmul)(integers)

    def __call__(self, x: Tensor) -> Tensor:
        """In NumPy, whose calls cost a fraction of PyTorch's."""
        rows = np.ascontiguousarray(x.numpy(force=True).reshape(-1, x.shape[-1]))
        integers = np.empty((len(rows), self.width), np.uint8)
        steps = np.empty(len(rows), np.float32)
        offsets = np.empty(len(rows), np.float32)
        _quantise_rows(rows, integers, steps, offsets)
        sums = self.multiply(integers)
        _rescale(sums, steps, offsets, self.scales, self.weight_sums, self.bias)
        return torch.from_numpy(sums.reshape(*x.shape[:-1], len(self.scales)))


class Int8Linear(FixedLinear):
    def prepare(self) -> None:
        matmul = self.matmul = Int8Matmul(self.weight, self.bias)
        # For the network's fingerprint, once the weight is gone.
        self.register_buffer("scales_and_sums", torch.from_numpy(np.stack([matmul.scales, matmul.weight_sums])))


class Int8LSTM(FixedLSTM):
    make_matmul = Int8Matmul


class OneDnnMatmul:
    """An `IntegerMatmul` on VNNI or AMX instructions, where the processor has them."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = torch.ops.onednn.qlinear_prepack(weight, [ARRANGED_FOR_ROWS, weight.shape[1]])
        self.scale = torch.ones(1)
        self.zero_point = torch.zeros(1, dtype=torch.int64)

    def __call__(self, rows: Array) -> Array:
        inputs = torch.from_numpy(rows)
        sums = torch.ops.onednn.qlinear_pointwise.default(
            inputs, 1.0, 0, self.weight, self.scale, self.zero_point, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return sums.contiguous().numpy()


def quantise_weight(weight: Tensor) -> tuple[Tensor, Array, Array]:
    """`weight` [outputs, inputs] as int8, padded to a multiple of `STEP` inputs, with each output's scale and sum."""
    if spare := -weight.shape[1] % STEP:
        weight = F.pad(weight, (0, spare))
    integers = torch.empty(weight.shape, dtype=torch.int8)
    scales, sums = _quantise_weight(weight.contiguous().numpy(force=True), integers.numpy())
    return integers, scales, sums


@exact
def _quantise_weight(weight: Array, integers: Array) -> tuple[Array, Array]:
    scales = np.empty(len(weight), np.float32)
    sums = np.empty(len(weight), np.float32)
    fours = np.empty(weight.shape[1] // STEP * 2, np.float32)
    for output in range(len(weight)):
        row = weight[output]
        for step in range(len(row) // STEP):
            fours[2 * step] = _larger_side(row, STEP * step)
            fours[2 * step + 1] = _larger_side(row, STEP * step + 2)
        scale = max(extremes(fours)[1] / MOST_OF_FOUR, SMALLEST_SCALE)
        inverse = np.float32(1) / scale
        own = integers[output]
        for index in range(len(row)):
            own[index] = np.int32(np.rint(row[index] * inverse))
        scales[output] = scale
        sums[output] = scale * own.sum()
    return scales, sums


@exact
def _larger_side(row: Array, first: int) -> float:
    """Of the four weights that meet in one 16-bit sum: the total of the positive ones or of the negative ones."""
    a, b, c, d = row[first], row[first + 1], row[first + 4], row[first + 5]
    return (abs(a) + abs(b) + abs(c) + abs(d) + abs(a + b + c + d)) * np.float32(0.5)


@kernel
def _quantise_rows(rows: Array, integers: Array, steps: Array, offsets: Array) -> None:
    """Fill the others, so that each row is about ``offset + step * integers``."""
    for row in numba.prange(len(rows)):
        steps[row], offsets[row] = _quantise_row(rows[row], integers[row])


@exact
def _quantise_row(row: Array, integers: Array) -> tuple[np.float32, np.float32]:
    low, high = extremes(row)
    step = max((high - low) / LEVELS, SMALLEST_SCALE)
    inverse = np.float32(1) / step
    for index in range(len(row)):
        integers[index] = np.int32(np.rint((row[index] - low) * inverse))
    return step, low


@kernel
def _rescale(sums: Array, steps: Array, offsets: Array, scales: Array, weight_sums: Array, bias: Array) -> None:
    for row in numba.prange(len(sums)):
        _rescale_row(sums[row], steps[row], offsets[row], scales, weight_sums, bias)


@exact
def _rescale_row(sums: Array, step: float, offset: float, scales: Array, weight_sums: Array, bias: Array) -> None:
    for index in range(len(sums)):
        sums[index] = sums[index] * scales[index] * step + offset * weight_sums[index] + bias[index]
