"""Reduce a tile of logits to the few numbers per row that the lattice needs, and back again.

A row's *summary* is ``[log-sum-exp of the label logits, the target label's logit, special logits...]``,
where the special columns are blank and then the topology's extras. Every topology's arc weights, under
softmax or HAT, follow from it, so this is the only code that touches the whole vocabulary.
"""

import torch
from torch import Tensor

from asr.core import kernels
from asr.core.devices import TRITON, Results, sum_dtype
from asr.losses import numba_rows


def summarise(logits: Tensor, targets: Tensor, special: Tensor) -> Tensor:
    """Summaries [n, 2 + S] of `logits` [n, C], which it overwrites. `targets` is [n], `special` [S]."""
    if TRITON.usable(logits.device, _check_triton):
        from asr.losses import triton_rows

        return triton_rows.summarise(logits, targets, special)
    if kernels.can_take(logits):
        return numba_rows.summarise(logits, targets, special)
    return plain_summary(logits, targets, special)


def logit_gradient(logits: Tensor, targets: Tensor, special: Tensor, summary: Tensor, grad: Tensor) -> Tensor:
    """The gradient [n, C] of `logits`, which it overwrites, given that of their `summary`."""
    if TRITON.usable(logits.device, _check_triton):
        from asr.losses import triton_rows

        return triton_rows.logit_gradient(logits, targets, special, summary, grad)
    if kernels.can_take(logits):
        return numba_rows.logit_gradient(logits, targets, special, summary, grad)
    return plain_gradient(logits, targets, special, summary, grad)


def plain_summary(logits: Tensor, targets: Tensor, special: Tensor) -> Tensor:
    logits = logits.to(sum_dtype(logits))
    picked = torch.cat([logits.gather(1, targets[:, None]), logits.index_select(1, special)], 1)
    top = logits.index_fill_(1, special, -torch.inf).amax(1, keepdim=True).clamp_(min=torch.finfo(logits.dtype).min)
    total = logits.sub_(top).exp_().sum(1, keepdim=True).log_().add_(top)
    return torch.cat([total, picked], 1)


def plain_gradient(logits: Tensor, targets: Tensor, special: Tensor, summary: Tensor, grad: Tensor) -> Tensor:
    out = logits.to(grad.dtype).sub_(summary[:, :1]).exp_().mul_(grad[:, :1])
    out.index_copy_(1, special, grad[:, 2:]).scatter_add_(1, targets[:, None], grad[:, 1:2])
    return out.to(logits.dtype)


def _check_triton(device: torch.device) -> tuple[Results, Results]:
    from asr.losses import triton_rows

    logits = torch.arange(10.0, device=device).view(2, 5).cos()
    columns = torch.tensor([2, 0], device=device), torch.tensor([4], device=device)
    summary = plain_summary(logits.clone(), *columns)
    found = [
        triton_rows.summarise(logits.clone(), *columns),
        triton_rows.logit_gradient(logits.clone(), *columns, summary, summary.sin()),
    ]
    return found, [summary, plain_gradient(logits, *columns, summary, summary.sin())]
