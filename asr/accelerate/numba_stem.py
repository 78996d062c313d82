"""The subsampling's first two convolutions on the CPU, as one kernel.

What lies between them is the model's largest tensor. Here it exists only a few frames at a time, and the backward
pass computes it again. Both convolutions are 3 x 3 with a stride of 2, and the second is depthwise.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from asr.core.kernels import Array, exact, kernel
from asr.models.encoder import subsampled

TAPS = 9
BIAS = 9  # its row in a table of weights, after the taps'
BLOCK_FRAMES = 32  # output frames for one thread at a time


def stem(features: Tensor, lengths: Tensor, first: nn.Module, second: nn.Module) -> Tensor:
    """`Subsampling.stem` for float32 `features` [B, T, bins], which get no gradient."""
    return _Stem.apply(features.contiguous(), lengths, weight_table(first), weight_table(second))


def weight_table(layer: Any) -> Tensor:
    """A convolution's taps and then its bias: [taps + 1, channels]."""
    return torch.cat([layer.weight.flatten(1).T, layer.bias[None]])


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, lengths: Tensor, first: Tensor, second: Tensor) -> Tensor:
        batch, frames, bins = features.shape
        output = features.new_empty(batch, subsampled(frames, 4), subsampled(bins, 4), first.shape[1])
        _forward(features, lengths, first, second, output)
        ctx.save_for_backward(features, lengths, first, second)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, lengths, first, second = ctx.saved_tensors
        blocks = len(grad) * subsampled(grad.shape[1], BLOCK_FRAMES)
        d_first, d_second = first.new_zeros(2, blocks, *first.shape)  # apart, so that threads cannot change the sum
        _backward(features, lengths, first, second, grad.contiguous(), d_first, d_second)
        d_second[0, BIAS] = grad.flatten(0, 2).sum(0)
        return None, None, d_first.sum(0), d_second.sum(0)


@kernel
def _forward(features: Array, lengths: Array, first: Array, second: Array, output: Array) -> None:
    blocks = (output.shape[1] + BLOCK_FRAMES - 1) // BLOCK_FRAMES
    for index in numba.prange(len(output) * blocks):
        clip, block = divmod(np.int64(index), blocks)
        _forward_block(features[clip], lengths[clip], first, second, block * BLOCK_FRAMES, output[clip])


@kernel
def _backward(
    features: Array, lengths: Array, first: Array, second: Array, grad: Array, d_first: Array, d_second: Array
) -> None:
    blocks = len(d_first) // len(grad)
    for index in numba.prange(len(d_first)):
        clip, block = divmod(np.int64(index), blocks)
        start = block * BLOCK_FRAMES
        _backward_block(
            features[clip], lengths[clip], first, second, start, grad[clip], d_first[index], d_second[index]
        )


@exact
def _forward_block(features: Array, length: int, first: Array, second: Array, start: int, output: Array) -> None:
    end = min(start + BLOCK_FRAMES, len(output))
    padded = np.zeros((3, features.shape[1] + 2), np.float32)
    before = _empty_frame(features, first)
    middle = _empty_frame(features, first)
    after = _empty_frame(features, first)
    _hidden_frame(features, length, first, 2 * start - 1, padded, after)
    for frame in range(start, end):
        before, after = after, before
        _hidden_frame(features, length, first, 2 * frame, padded, middle)
        _hidden_frame(features, length, first, 2 * frame + 1, padded, after)
        for band in range(output.shape[1]):
            for channel in range(output.shape[2]):
                total = second[BIAS, channel]
                for tap in range(3):
                    total += second[tap, channel] * before[2 * band + tap, channel]
                    total += second[3 + tap, channel] * middle[2 * band + tap, channel]
                    total += second[6 + tap, channel] * after[2 * band + tap, channel]
                output[frame, band, channel] = total


@exact
def _empty_frame(features: Array, first: Array) -> Array:
    """Room for one hidden frame [bins / 2, channels], with a bin of zeros on either side."""
    return np.zeros(((features.shape[1] + 1) // 2 + 2, first.shape[1]), np.float32)


@exact
def _hidden_frame(features: Array, length: int, first: Array, frame: int, padded: Array, hidden: Array) -> None:
    """Fill `hidden`, and `padded` [3, bins + 2] with the features that it is made of."""
    length = min(length, len(features))
    if not 0 <= 2 * frame < length:
        hidden[:] = 0
        return
    for row in range(3):
        source = 2 * frame - 1 + row
        for band in range(features.shape[1]):
            padded[row, band + 1] = features[source, band] if 0 <= source < length else 0
    for band in range(len(hidden) - 2):
        patch = _patch(padded, band)
        for channel in range(hidden.shape[1]):
            total = first[BIAS, channel]
            for tap in range(TAPS):
                total += first[tap, channel] * patch[tap]
            hidden[band + 1, channel] = np.float32(0) if total < 0 else total


@exact
def _patch(padded: Array, band: int) -> tuple[np.float32, ...]:
    """The nine features that one hidden value sees."""
    left, middle, right = 2 * band, 2 * band + 1, 2 * band + 2
    above = padded[0, left], padded[0, middle], padded[0, right]
    level = padded[1, left], padded[1, middle], padded[1, right]
    below = padded[2, left], padded[2, middle], padded[2, right]
    return above + level + below


@exact
def _backward_block(
    features: Array, length: int, first: Array, second: Array, start: int, grad: Array, d_first: Array, d_second: Array
) -> None:
    channels = first.shape[1]
    padded = np.zeros((3, features.shape[1] + 2), np.float32)
    hidden = _empty_frame(features, first)
    d_hidden = _empty_frame(features, first)
    for frame in range(2 * start, min(2 * (start + BLOCK_FRAMES), (min(length, len(features)) + 1) // 2)):
        _hidden_frame(features, length, first, frame, padded, hidden)
        d_hidden[:] = 0
        for seen_by in range(frame // 2, min((frame + 1) // 2 + 1, len(grad))):
            row = frame + 1 - 2 * seen_by
            _through_second(grad[seen_by], hidden, second[3 * row :], d_hidden, d_second[3 * row :])
        for band in range(len(hidden) - 2):
            active = d_hidden[band + 1]
            for channel in range(channels):
                active[channel] = active[channel] if hidden[band + 1, channel] > 0 else np.float32(0)
            patch = (*_patch(padded, band), np.float32(1))
            for tap in range(TAPS + 1):
                value = patch[tap]
                for channel in range(channels):
                    d_first[tap, channel] += active[channel] * value


@exact
def _through_second(grad: Array, hidden: Array, weights: Array, d_hidden: Array, d_weights: Array) -> None:
    """From one output frame's `grad`, through the first three taps of `weights`, to one hidden frame."""
    for band in range(len(grad)):
        for tap in range(3):
            for channel in range(grad.shape[1]):
                d_weights[tap, channel] += grad[band, channel] * hidden[2 * band + tap, channel]
            for channel in range(grad.shape[1]):
                d_hidden[2 * band + tap, channel] += grad[band, channel] * weights[tap, channel]
