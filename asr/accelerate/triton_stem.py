"""The subsampling's first two convolutions as one kernel, so that the large tensor between them is never stored.

Both are 3 x 3 with stride 2. An output reads nine outputs of the first, here called its taps. Each of those is a
product of nine features and a one with the first convolution's weights and bias, which the matrix units compute.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn

from asr.accelerate.numba_stem import weight_table
from asr.models.encoder import subsampled

ROWS = tl.constexpr(16)  # of a convolution's table: nine weights, the bias, and zeros
BIAS = tl.constexpr(9)
BLOCK_PLACES = 64
BLOCK_CHANNELS = 64
BLOCKS_PER_SUM = 16


def stem(features: Tensor, lengths: Tensor, first: nn.Conv2d, depthwise: nn.Conv2d, dtype: torch.dtype) -> Tensor:
    """`Subsampling.stem` of float32 `features` [B, T, bins], whose `lengths` [B] are on their device."""
    tables = torch.stack([_table(first), _table(depthwise)])
    return _Stem.apply(features.contiguous(), lengths, tables, dtype)


def _table(convolution: Any) -> Tensor:
    """[ROWS, channels]."""
    rows = weight_table(convolution)
    return F.pad(rows, (0, 0, 0, ROWS.value - len(rows)))


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, lengths: Tensor, tables: Tensor, dtype: torch.dtype) -> Tensor:
        batch, frames, bins = features.shape
        channels = tables.shape[2]
        outputs = features.new_empty(batch, subsampled(frames, 4), subsampled(bins, 4), channels, dtype=dtype)
        _launch(stem_kernel, BLOCK_PLACES, features, lengths, tables, outputs)
        ctx.save_for_backward(features, lengths, tables)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, lengths, tables = ctx.saved_tensors
        places_per_sum = BLOCK_PLACES * BLOCKS_PER_SUM
        partial_sums = tables.new_empty(triton.cdiv(grad.shape[:3].numel(), places_per_sum), *tables.shape)
        tensors = features, lengths, tables, grad.contiguous()
        _launch(stem_gradient_kernel, places_per_sum, *tensors, partial_sums, BLOCKS_PER_SUM)
        return None, None, partial_sums.sum(0), None


def _launch(
    kernel: Any, per_program: int, features: Tensor, lengths: Tensor, tables: Tensor, outputs: Tensor, *more: Any
) -> None:
    """A place is one (utterance, frame, bin) of `outputs`, and each program takes `per_program` of them."""
    places = outputs.shape[:3].numel()
    channels = outputs.shape[3]
    grid = triton.cdiv(places, per_program), triton.cdiv(channels, BLOCK_CHANNELS)
    with torch.cuda.device_of(features):
        kernel[grid](
            features,
            lengths,
            tables,
            outputs,
            *more,
            places=places,
            frames=features.shape[1],
            channels=channels,
            BINS=features.shape[2],
            PRECISION="ieee" if outputs.dtype == torch.float32 else "tf32",
            BLOCK_PLACES=BLOCK_PLACES,
            BLOCK_CHANNELS=BLOCK_CHANNELS,
        )


@triton.jit
def _patches(
    features: tl.tensor,
    lengths: tl.tensor,
    place: tl.tensor,
    places: tl.tensor,
    frames: tl.tensor,
    tap: tl.tensor,
    BINS: tl.constexpr,
) -> tl.tensor:
    """[places, ROWS]: what the first convolution reads for one `tap` of each `place`. A tap in the padding is zeros."""
    output_bins = (BINS + 3) // 4
    output_frames = (frames + 3) // 4
    utterance = place // (output_bins * output_frames)
    length = tl.load(lengths + utterance, mask=place < places, other=0).to(tl.int32)
    centre_frame = 2 * (2 * (place // output_bins % output_frames) + tap // 3 - 1)
    centre_bin = 2 * (2 * (place % output_bins) + tap % 3 - 1)
    exists = (centre_frame >= 0) & (centre_frame < length) & (centre_bin >= 0) & (centre_bin < BINS)

    column = tl.arange(0, ROWS)[None, :]
    frame = centre_frame + column // 3 - 1
    band = centre_bin + column % 3 - 1
    inside = exists & (column < BIAS) & (frame >= 0) & (frame < length) & (band >= 0) & (band < BINS)
    values = tl.load(features + (utterance * frames + frame) * BINS + band, mask=inside, other=0.0)
    return tl.where(exists & (column == BIAS), 1.0, values)


@triton.jit(do_not_specialize=["places", "frames"])
def stem_kernel(
    features: tl.tensor,
    lengths: tl.tensor,
    tables: tl.tensor,
    outputs: tl.tensor,
    places: tl.tensor,
    frames: tl.tensor,
    channels: tl.tensor,
    BINS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_PLACES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    place = tl.program_id(0) * BLOCK_PLACES + tl.arange(0, BLOCK_PLACES)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    has_channel = channel < channels
    first = tl.load(tables + tl.arange(0, ROWS)[:, None] * channels + channel, mask=has_channel, other=0.0)
    second = tables + ROWS * channels + channel

    total = tl.zeros([BLOCK_PLACES, BLOCK_CHANNELS], tl.float32)
    for tap in range(BIAS):
        patches = _patches(features, lengths, place, places, frames, tap, BINS)
        hidden = tl.dot(patches, first, input_precision=PRECISION)
        hidden = tl.where(hidden < 0, 0.0, hidden)  # a ReLU that passes NaN on, as PyTorch's does
        total += hidden * tl.load(second + tap * channels, mask=has_channel, other=0.0)
    total += tl.load(second + BIAS * channels, mask=has_channel, other=0.0)
    stored = outputs + place.to(tl.int64) * channels + channel
    tl.store(stored, total.to(outputs.dtype.element_ty), mask=(place < places) & has_channel)


@triton.jit(do_not_specialize=["places", "frames"])
def stem_gradient_kernel(
    features: tl.tensor,
    lengths: tl.tensor,
    tables: tl.tensor,
    grads: tl.tensor,
    partial_sums: tl.tensor,
    blocks: tl.tensor,
    places: tl.tensor,
    frames: tl.tensor,
    channels: tl.tensor,
    BINS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_PLACES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """The gradient of both tables, summed over `blocks` blocks of places. A product with ones sums over a block."""
    row = tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    has_channel = channel < channels
    first = tl.load(tables + row * channels + channel, mask=has_channel, other=0.0)
    second = tables + ROWS * channels + channel
    ones = tl.full([ROWS, BLOCK_PLACES], 1.0, tl.float32)

    d_first = tl.zeros([ROWS, BLOCK_CHANNELS], tl.float32)
    d_second = tl.zeros([ROWS, BLOCK_CHANNELS], tl.float32)
    start = tl.program_id(0) * blocks * BLOCK_PLACES
    stop = tl.minimum(start + blocks * BLOCK_PLACES, places)
    while start < stop:
        place = start + tl.arange(0, BLOCK_PLACES)[:, None]
        loaded = grads + place.to(tl.int64) * channels + channel
        grad = tl.load(loaded, mask=(place < places) & has_channel, other=0.0).to(tl.float32)
        d_second += tl.dot(ones * (row == BIAS), grad, input_precision=PRECISION)
        for tap in range(BIAS):
            patches = _patches(features, lengths, place, places, frames, tap, BINS)
            hidden = tl.dot(patches, first, input_precision=PRECISION)
            active_grad = tl.where(hidden > 0, grad, 0.0)
            d_second += tl.dot(ones * (row == tap), active_grad * hidden, input_precision=PRECISION)
            weight = tl.load(second + tap * channels, mask=has_channel, other=0.0)
            d_first += tl.dot(tl.trans(patches), active_grad, input_precision=PRECISION) * weight
        start += BLOCK_PLACES
    stored = partial_sums + (tl.program_id(0).to(tl.int64) * 2 * ROWS + row) * channels + channel
    tl.store(stored, d_first, mask=has_channel)
    tl.store(stored + ROWS * channels, d_second, mask=has_channel)
