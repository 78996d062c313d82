"""`asr.losses.rows` on CUDA: one program per row, and one pass over its logits in each direction."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from asr.core.devices import sum_dtype

MAX_BLOCK = 2048
SLICED = ["targets", "summaries", "grads"]  # a tile of them starts anywhere, and no kernel is compiled anew for that


def summarise(logits: Tensor, targets: Tensor, special: Tensor) -> Tensor:
    summary = logits.new_empty(len(logits), 2 + len(special), dtype=sum_dtype(logits))
    _launch(summary_kernel, logits, targets, special, summary)
    return summary


def logit_gradient(logits: Tensor, targets: Tensor, special: Tensor, summary: Tensor, grad: Tensor) -> Tensor:
    logits = logits.contiguous()
    _launch(gradient_kernel, logits, targets, special, summary, grad)
    return logits


def _launch(kernel: triton.JITFunction, logits: Tensor, targets: Tensor, special: Tensor, *rest: Tensor) -> None:
    rows, columns = logits.shape
    tensors = (x.contiguous() for x in (logits, targets, special, *rest))
    block = min(triton.next_power_of_2(columns), MAX_BLOCK)
    with torch.cuda.device_of(logits):
        kernel[(rows,)](*tensors, COLUMNS=columns, EXTRAS=len(special) - 1, BLOCK=block)


@triton.jit(do_not_specialize_on_alignment=SLICED)
def summary_kernel(
    all_logits: tl.tensor,
    targets: tl.tensor,
    special: tl.tensor,
    summaries: tl.tensor,
    COLUMNS: tl.constexpr,
    EXTRAS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits = all_logits + row * COLUMNS
    summary = summaries + row * (3 + EXTRAS)
    blank = tl.load(special)
    # Each lane keeps a running maximum and sum. The maximum starts finite, so that -inf logits give no NaN.
    top = tl.full([BLOCK], -3e38, summaries.dtype.element_ty)
    total = tl.full([BLOCK], 0, summaries.dtype.element_ty)
    for first in range(0, COLUMNS - EXTRAS, BLOCK):
        column = first + tl.arange(0, BLOCK)
        is_label = (column < COLUMNS - EXTRAS) & (column != blank)
        x = tl.load(logits + column, mask=is_label, other=float("-inf")).to(top.dtype)
        raised = tl.maximum(top, x)
        total = total * tl.exp(top - raised) + tl.exp(x - raised)
        top = raised
    highest = tl.max(top, 0)
    tl.store(summary, highest + tl.log(tl.sum(total * tl.exp(top - highest), 0)))
    tl.store(summary + 1, tl.load(logits + tl.load(targets + row)).to(top.dtype))
    for index in tl.static_range(1 + EXTRAS):
        tl.store(summary + 2 + index, tl.load(logits + tl.load(special + index)).to(top.dtype))


@triton.jit(do_not_specialize_on_alignment=SLICED)
def gradient_kernel(
    all_logits: tl.tensor,
    targets: tl.tensor,
    special: tl.tensor,
    summaries: tl.tensor,
    grads: tl.tensor,
    COLUMNS: tl.constexpr,
    EXTRAS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits = all_logits + row * COLUMNS
    grad = grads + row * (3 + EXTRAS)
    blank = tl.load(special)
    target = tl.load(targets + row)
    all_labels = tl.load(summaries + row * (3 + EXTRAS))
    for first in range(0, COLUMNS, BLOCK):
        column = first + tl.arange(0, BLOCK)
        inside = column < COLUMNS
        extra = column - (COLUMNS - EXTRAS)
        x = tl.load(logits + column, mask=inside, other=0.0).to(all_labels.dtype)
        out = tl.exp(x - all_labels) * tl.load(grad) + tl.where(column == target, tl.load(grad + 1), 0.0)
        out = tl.where(column == blank, tl.load(grad + 2), out)
        out = tl.where(extra >= 0, tl.load(grad + 3 + extra, mask=inside & (extra >= 0), other=0.0), out)
        tl.store(logits + column, out.to(all_logits.dtype.element_ty), mask=inside)
