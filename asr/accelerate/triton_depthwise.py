"""A depthwise convolution over time on packed rows, which stops at the ends of each row's segment."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from asr.core.devices import next_power_of_two

BLOCK_ROWS = 64
BLOCK_CHANNELS = 64


@torch.library.custom_op("asr::depthwise", mutates_args=())
def depthwise(rows: Tensor, weight: Tensor, spans: Tensor, lead: int) -> Tensor:
    """Output row n is the sum over taps k of ``weight[k] * rows[n + k - lead]``.

    `rows` is [N, C], `weight` is [taps, C], and `spans` [N, 2] holds the start and end of each row's segment.
    """
    return _convolve(rows.contiguous(), weight.contiguous(), spans, lead, direction=1)


@torch.library.custom_op("asr::depthwise_backward", mutates_args=())
def _depthwise_backward(grad: Tensor, rows: Tensor, weight: Tensor, spans: Tensor, lead: int) -> tuple[Tensor, Tensor]:
    grad = grad.contiguous()
    grid = _grid(rows)
    partial_sums = rows.new_empty(grid[0], *weight.shape, dtype=torch.float32)
    sizes = _sizes(weight, lead) | {"BLOCK_TAPS": next_power_of_two(len(weight))}
    with torch.cuda.device_of(rows):
        weight_gradient_kernel[grid](rows.contiguous(), grad, spans, partial_sums, *rows.shape, **sizes)
    return _convolve(grad, weight.contiguous(), spans, lead, direction=-1), partial_sums.sum(0).to(weight.dtype)


@depthwise.register_fake
def _output_shape(rows: Tensor, weight: Tensor, spans: Tensor, lead: int) -> Tensor:
    return rows.new_empty(rows.shape)


@_depthwise_backward.register_fake
def _gradient_shapes(grad: Tensor, rows: Tensor, weight: Tensor, spans: Tensor, lead: int) -> tuple[Tensor, Tensor]:
    return grad.new_empty(grad.shape), weight.new_empty(weight.shape)


def _keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.lead = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_depthwise_backward(grad, *ctx.saved_tensors, ctx.lead), None, None


depthwise.register_autograd(_gradients, setup_context=_keep_inputs)


def _convolve(rows: Tensor, weight: Tensor, spans: Tensor, lead: int, direction: int) -> Tensor:
    outputs = torch.empty_like(rows)
    sizes = _sizes(weight, lead)
    with torch.cuda.device_of(rows):
        depthwise_kernel[_grid(rows)](rows, weight, spans, outputs, *rows.shape, DIRECTION=direction, **sizes)
    return outputs


def _grid(rows: Tensor) -> tuple[int, int]:
    return triton.cdiv(rows.shape[0], BLOCK_ROWS), triton.cdiv(rows.shape[1], BLOCK_CHANNELS)


def _sizes(weight: Tensor, lead: int) -> dict[str, int]:
    return {"TAPS": len(weight), "LEAD": lead, "BLOCK_ROWS": BLOCK_ROWS, "BLOCK_CHANNELS": BLOCK_CHANNELS}


@triton.jit(do_not_specialize=["rows"])
def depthwise_kernel(
    inputs: tl.tensor,
    weight: tl.tensor,
    spans: tl.tensor,
    outputs: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    DIRECTION: tl.constexpr,
    TAPS: tl.constexpr,
    LEAD: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """With DIRECTION -1 the taps run backwards in time, which gives the gradient of the inputs."""
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    has_channel = channel < channels
    start = tl.load(spans + 2 * row, mask=row < rows, other=0)
    end = tl.load(spans + 2 * row + 1, mask=row < rows, other=0)
    place = row.to(tl.int64) * channels + channel

    total = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], tl.float32)
    for tap in tl.range(TAPS, loop_unroll_factor=4):
        shift = DIRECTION * (tap - LEAD)
        in_segment = (row + shift >= start) & (row + shift < end)
        x = tl.load(inputs + place + shift * channels, mask=in_segment & has_channel, other=0.0)
        total += x.to(tl.float32) * tl.load(weight + tap * channels + channel, mask=has_channel, other=0.0)
    tl.store(outputs + place, total.to(outputs.dtype.element_ty), mask=(row < rows) & has_channel)


@triton.jit(do_not_specialize=["rows"])
def weight_gradient_kernel(
    inputs: tl.tensor,
    grads: tl.tensor,
    spans: tl.tensor,
    partial_sums: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    BLOCK_TAPS: tl.constexpr,
    TAPS: tl.constexpr,
    LEAD: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Each program sums over its own rows. Adding the programs' sums afterwards keeps the result deterministic."""
    block = tl.program_id(0).to(tl.int64)
    tap = tl.arange(0, BLOCK_TAPS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    has_channel = channel < channels

    total = tl.zeros([BLOCK_TAPS, BLOCK_CHANNELS], tl.float32)
    for offset in tl.range(BLOCK_ROWS, loop_unroll_factor=4):
        row = block * BLOCK_ROWS + offset
        start = tl.load(spans + 2 * row, mask=row < rows, other=0)
        end = tl.load(spans + 2 * row + 1, mask=row < rows, other=0)
        source = row + tap - LEAD
        x = tl.load(
            inputs + source * channels + channel, mask=(source >= start) & (source < end) & has_channel, other=0.0
        )
        grad = tl.load(grads + row * channels + channel, mask=(row < rows) & has_channel, other=0.0)
        total += x.to(tl.float32) * grad.to(tl.float32)
    tl.store(partial_sums + (block * TAPS + tap) * channels + channel, total, mask=(tap < TAPS) & has_channel)
