"""Standard layers, with quicker and leaner routes on the CPU. While tracing they are PyTorch's own.

On a GPU they stay clear of cuDNN, which builds a plan for each new shape. Speech batches keep bringing new ones.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from asr.core.devices import FixedProduct, compute_dtype, product, product_is_faster, transposed_product
from asr.models.packing import is_tracing

Cheap = Callable[[Tensor], Tensor]

CACHED_SCORES = 1 << 20
UNPLANNED_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def eager_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and not (is_tracing() or torch.compiler.is_compiling())


def avoids_cudnn(x: Tensor) -> bool:
    return not (x.is_cpu or is_tracing())


def unplanned_attention(x: Tensor) -> AbstractContextManager[Any]:
    """Within this, attention on the device of `x` does not go to cuDNN, which PyTorch prefers on an H100."""
    return sdpa_kernel(UNPLANNED_ATTENTION) if avoids_cudnn(x) else nullcontext()


def convolve(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """`layer`, which is depthwise or has one input channel, on `x` [B, T, bins, channels]."""
    if not avoids_cudnn(x):
        return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    if layer.groups > 1:  # with the channels first, PyTorch runs a depthwise kernel of its own
        return layer(x.permute(0, 3, 1, 2).contiguous()).permute(0, 2, 3, 1)
    time_margin, bin_margin = map(int, layer.padding)
    patches = F.pad(x[..., 0], (bin_margin, bin_margin, time_margin, time_margin))
    for axis, (size, stride) in enumerate(zip(layer.kernel_size, layer.stride, strict=True), 1):
        patches = patches.unfold(axis, size, stride)
    return F.linear(patches.flatten(3), layer.weight.flatten(1), layer.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, first: Cheap | None = None) -> Tensor:
    """The layer on ``first(x)``. `first` is a norm or activation, which keeps `x` for its own gradient.

    So on the CPU its output is not kept as well, but computed again in the backward pass.
    """
    inner = x if first is None else first(x)
    if not (eager_on_cpu(x) and (product_is_faster(inner) or (first and inner.requires_grad))):
        return F.linear(inner, weight, bias)
    rows = _Product.apply(inner.flatten(0, -2).to(compute_dtype(inner)), weight, bias, x, first)
    return rows if x.ndim == 2 else rows.unflatten(0, x.shape[:-1])


class Linear(nn.Linear):
    fixed: FixedProduct | None = None

    def fix_weights(self) -> None:
        self.fixed = FixedProduct(self.weight, self.bias)

    def forward(self, x: Tensor, first: Cheap | None = None) -> Tensor:
        if self.fixed:
            return self.fixed(x if first is None else first(x))
        return linear(x, self.weight, self.bias, first)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, x: Tensor, first: Cheap | None) -> Tensor:
        ctx.save_for_backward(x if first else rows, weight)
        ctx.first = first
        return product(rows, weight.to(rows.dtype), None if bias is None else bias.to(rows.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (kept, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        rows = ctx.first(kept).flatten(0, -2).to(grad.dtype) if ctx.first and wanted[1] else kept
        return (
            product(grad, weight.to(grad.dtype).T) if wanted[0] else None,
            transposed_product(grad, rows) if wanted[1] else None,
            grad.sum(0) if wanted[2] else None,
            None,
            None,
        )


class LayerNorm(nn.LayerNorm):
    """On the CPU, PyTorch sums a bfloat16 input's weight gradient in bfloat16, which stalls as the sum grows."""

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype in (torch.bfloat16, torch.float16) and torch.is_grad_enabled() and eager_on_cpu(x):
            return _Norm.apply(x, self.weight, self.bias, self.eps)
        return super().forward(x)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        normed, *statistics = torch.native_layer_norm(x, weight.shape, weight, bias, eps)
        ctx.save_for_backward(x, *statistics, weight, bias)
        return normed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *rest = (saved.float() for saved in ctx.saved_tensors)
        wanted = list(ctx.needs_input_grad[:3])
        return *torch.ops.aten.native_layer_norm_backward(grad.float(), x, x.shape[-1:], *rest, wanted), None


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """`scaled_dot_product_attention`, whose CPU kernel takes three times as long over a bfloat16 gradient."""
    if eager_on_cpu(query) and query.requires_grad and query.dtype == torch.bfloat16:
        bias = mask if mask.is_floating_point() else torch.where(mask, 0.0, -torch.inf).to(query.dtype)
        return _Attend.apply(query, key, value, bias)
    with unplanned_attention(query):
        return F.scaled_dot_product_attention(query, key, value, mask)


class _Attend(torch.autograd.Function):
    """Plain products, a few clips at a time. The weights [B, heads, T, T] are computed twice and never kept."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return torch.cat([_weights(query, key, bias) @ value for query, key, value, bias in _by_clips(*inputs)])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        parts = []
        for query, key, value, bias, out in _by_clips(*ctx.saved_tensors, grad):
            weights, scale = _weights(query, key, bias), query.shape[-1] ** -0.5
            scores = torch._softmax_backward_data(out @ value.mT, weights, -1, weights.dtype)
            grads = (scores @ key).mul_(scale), (scores.mT @ query).mul_(scale), weights.mT @ out
            parts.append((*grads, scores) if ctx.needs_input_grad[3] else grads)
        return (*map(torch.cat, zip(*parts, strict=True)), None)[:4]


def _by_clips(*tensors: Tensor) -> zip:
    _, heads, frames, _ = tensors[0].shape
    return zip(*(x.split(max(CACHED_SCORES // (heads * frames**2), 1)) for x in tensors), strict=True)


def _weights(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    return ((query * query.shape[-1] ** -0.5) @ key.mT).add_(bias).softmax(-1)


class Dropout(nn.Dropout):
    """PyTorch's CPU dropout draws one random number per element, and costs more than the product before it.

    This one splits each 64-bit draw into eight bytes, so on the CPU `p` is rounded to a multiple of 1/256.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and eager_on_cpu(x)):
            return super().forward(x)
        dropped = min(round(self.p * 256), 255)
        draws = torch.empty((x.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
        return _Mask.apply(x, draws.view(torch.uint8)[: x.numel()].view(x.shape).ge_(dropped), 256 / (256 - dropped))


class _Mask(torch.autograd.Function):
    """``x * keep * scale``, holding `keep` as bytes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale
        return keep.to(x.dtype).mul_(x).mul_(scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0].to(grad.dtype).mul_(grad).mul_(ctx.scale), None, None
