"""Layers that train faster, in less memory or more exactly on the CPU than PyTorch's own."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.accelerate.cpu_subsampling import CpuSubsampling
from asr.accelerate.numba_silu import FastSiLU
from asr.accelerate.swap import Converted
from asr.core.devices import compute_dtype
from asr.core.matmul import fast_linear, onednn_is_faster, weight_gradient
from asr.models.attention import Attention, RelativeAttention, RotaryAttention

CACHED_SCORES = 1 << 20  # of attention


def layers() -> list[type]:
    faster: list[type] = [CpuSubsampling, LeanLinear, LeanLayerNorm, LeanSiLU, ByteDropout]
    if hasattr(torch, "_softmax_backward_data"):
        faster += [MatmulRotaryAttention, MatmulRelativeAttention]
    return faster


class Origin(NamedTuple):
    """A tensor is ``function(source)``, where the function is cheap and keeps `source` for its own gradient.

    A linear layer that is given such a tensor does not keep it as well, but computes it again in the backward pass.
    """

    function: Callable[[Tensor], Tensor]
    source: Tensor


def _with_origin(function: Callable[[Tensor], Tensor], source: Tensor) -> Tensor:
    result = function(source)
    if result.requires_grad:
        result.origin = Origin(function, source)  # type: ignore[attr-defined]
    return result


def _origin_of(x: Tensor) -> Origin | None:
    origin = getattr(x, "origin", None)
    return origin if origin and x._version == 0 else None  # a change in place has made it something else


class LeanSiLU(FastSiLU):
    def forward(self, x: Tensor) -> Tensor:
        return _with_origin(super().forward, x)


class LeanLayerNorm(Converted, nn.LayerNorm):
    """PyTorch sums a bfloat16 input's weight gradient in bfloat16, which stalls as the sum grows. This does not."""

    def forward(self, x: Tensor) -> Tensor:
        return _with_origin(self._normalise, x)

    def _normalise(self, x: Tensor) -> Tensor:
        if x.dtype in (torch.bfloat16, torch.float16) and torch.is_grad_enabled() and self.bias is not None:
            return _Normalise.apply(x, self.weight, self.bias, self.eps)
        return super().forward(x)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        normed, mean, inverse_std = torch.native_layer_norm(x, weight.shape, weight, bias, eps)
        ctx.save_for_backward(x, mean, inverse_std, weight, bias)
        return normed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, inverse_std, weight, bias = (saved.float() for saved in ctx.saved_tensors)
        wanted = list(ctx.needs_input_grad[:3])
        backward = torch.ops.aten.native_layer_norm_backward
        return *backward(grad.float(), x, weight.shape, mean, inverse_std, weight, bias, wanted), None


class LeanLinear(Converted, nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, on oneDNN where that is faster, and without keeping an `x` that has an `Origin`."""
    origin = _origin_of(x)
    if not (origin or onednn_is_faster(x)):
        return F.linear(x, weight, bias)
    rows = _Linear.apply(x.reshape(-1, x.shape[-1]).to(compute_dtype(x)), weight, bias, origin)
    return rows if x.ndim == 2 else rows.view(*x.shape[:-1], -1)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, origin: Origin | None) -> Tensor:
        ctx.save_for_backward(origin.source if origin else rows, weight)
        ctx.recompute = origin and origin.function
        return fast_linear(rows, weight.to(rows.dtype), None if bias is None else bias.to(rows.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        wants_rows, wants_weight, wants_bias, _ = ctx.needs_input_grad
        if ctx.recompute and wants_weight:
            rows = ctx.recompute(rows).reshape(len(grad), -1).to(grad.dtype)
        return (
            fast_linear(grad, weight.to(grad.dtype).T) if wants_rows else None,
            weight_gradient(grad, rows) if wants_weight else None,
            grad.sum(0) if wants_bias else None,
            None,
        )


class _MatmulAttention(Converted, Attention):
    """PyTorch's CPU attention kernel takes three times as long over a bfloat16 gradient as plain products do."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        if not (query.requires_grad and query.dtype == torch.bfloat16):
            return super().attend(query, key, value, mask)
        bias = mask if mask.is_floating_point() else torch.where(mask, 0.0, -torch.inf).to(query.dtype)
        return _Attend.apply(query, key, value, bias)


class MatmulRotaryAttention(_MatmulAttention, RotaryAttention):
    pass


class MatmulRelativeAttention(_MatmulAttention, RelativeAttention):
    pass


class _Attend(torch.autograd.Function):
    """A few clips at a time. The weights [B, heads, T, T] are computed twice and never kept."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return torch.cat([_weights(query, key, bias) @ value for query, key, value, bias in _by_clips(*inputs)])

    @staticmethod
    def backward(ctx: Any, whole_grad: Tensor) -> tuple[Tensor | None, ...]:
        wants_bias = ctx.needs_input_grad[3]
        d_query, d_key, d_value, d_bias = [], [], [], []
        for query, key, value, bias, grad in _by_clips(*ctx.saved_tensors, whole_grad):
            weights = _weights(query, key, bias)
            d_scores = torch._softmax_backward_data(grad @ value.mT, weights, -1, weights.dtype)
            scale = query.shape[-1] ** -0.5
            d_query.append((d_scores @ key).mul_(scale))
            d_key.append((d_scores.mT @ query).mul_(scale))
            d_value.append(weights.mT @ grad)
            if wants_bias:
                d_bias.append(d_scores)
        return torch.cat(d_query), torch.cat(d_key), torch.cat(d_value), torch.cat(d_bias) if wants_bias else None


def _by_clips(query: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    _, heads, frames, _ = query.shape
    clips = max(CACHED_SCORES // (heads * frames**2), 1)
    return zip(*(tensor.split(clips) for tensor in (query, *others)), strict=True)


def _weights(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    return ((query * query.shape[-1] ** -0.5) @ key.mT).add_(bias).softmax(-1)


class ByteDropout(Converted, nn.Dropout):
    """PyTorch's CPU dropout draws one random number per element, and costs more than the product before it.

    This one splits each 64-bit draw into eight bytes, so `p` is rounded to a multiple of 1/256.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        dropped = min(round(self.p * 256), 255)
        draws = torch.empty((x.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
        keep = draws.view(torch.uint8)[: x.numel()].view(x.shape).ge_(dropped)
        return _Mask.apply(x, keep, 256 / (256 - dropped))


class _Mask(torch.autograd.Function):
    """``x * keep * scale``, holding `keep` as bytes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale
        return keep.to(x.dtype).mul_(x).mul_(scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (keep,) = ctx.saved_tensors
        return keep.to(grad.dtype).mul_(grad).mul_(ctx.scale), None, None
