"""Matrix products outside autograd, on the library that is fastest for them.

PyTorch hands float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which PyTorch also ships,
is twice as fast there. It is reached through a private operator; where that is missing, these are PyTorch's own.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_ONEDNN_VALUES = 1 << 14  # a smaller input does not repay setting oneDNN up

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
HAS_ONEDNN = _CAPABILITY in ("AVX2", "AVX512") and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")


def onednn_is_faster(rows: Tensor) -> bool:
    """Whether `fast_linear` leaves PyTorch's usual route for these rows."""
    is_large_float32 = rows.dtype == torch.float32 and rows.numel() >= MIN_ONEDNN_VALUES
    return HAS_ONEDNN and _CAPABILITY == "AVX512" and rows.is_cpu and is_large_float32


def fast_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``rows @ weight.T + bias``."""
    return onednn_linear(rows, weight, bias) if onednn_is_faster(rows) else F.linear(rows, weight, bias)


def transposed_for_products(weight: Tensor) -> Tensor:
    """``weight.T``, for several calls of `fast_linear`. oneDNN would copy it into row order at each."""
    return weight.T.contiguous() if onednn_is_faster(weight) else weight.T


def weight_gradient(grad: Tensor, rows: Tensor) -> Tensor:
    """``grad.T @ rows``. oneDNN copies its first operand into row order, so that is the narrower one."""
    if onednn_is_faster(grad) and grad.shape[1] > rows.shape[1]:
        return fast_linear(rows.T, grad.T).T
    return fast_linear(grad.T, rows.T)
