"""Row summaries of a band's nodes, a tile at a time, so that large logits never exist whole."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from asr.core import kernels
from asr.core.devices import compute_dtype, sum_dtype
from asr.core.matmul import fast_linear, transposed_for_products, weight_gradient
from asr.losses import numba_rows
from asr.losses.rows import logit_gradient, summarise

# A tile's logits stay in the CPU's cache; on a GPU a tile is large enough to hide the launches.
TILE_ELEMENTS = {"cpu": 1 << 18, "cuda": 1 << 26}
MIN_PRODUCT_ROWS = 512  # below this a product is bound by reading the weight
KEPT_BYTES = 1 << 26  # of logits on the CPU, where computing them again costs more than reading them


class Rows(NamedTuple):
    """For each of N nodes: its utterance, and the label that its label arcs write. `special` lists columns."""

    utterance: Tensor
    targets: Tensor
    special: Tensor


class OutputLayer(NamedTuple):
    """What follows the sum of encoder and predictor: ``weight @ activation(sum) + bias``.

    With no weight and no activation the sum itself is the logits, which is the additive joint.
    """

    weight: Tensor | None = None  # [C, H]
    bias: Tensor | None = None  # [C]
    activation: str | None = None  # "relu", "tanh" or None


def _tiles(rows: int, like: Tensor, columns: int, min_rows: int = 1) -> Iterator[slice]:
    size = max(TILE_ELEMENTS["cpu" if like.is_cpu else "cuda"] // columns, min_rows)
    return (slice(start, start + size) for start in range(0, rows, size))


class GivenLogits(torch.autograd.Function):
    """Summaries of the rows `index` of `logits` [M, C]."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, index: Tensor, rows: Rows) -> Tensor:
        summary = logits.new_empty(len(index), 2 + len(rows.special), dtype=sum_dtype(logits))
        for tile in _tiles(len(index), logits, logits.shape[1]):
            summary[tile] = summarise(logits.index_select(0, index[tile]), rows.targets[tile], rows.special)
        ctx.save_for_backward(logits, index, summary)
        ctx.rows = rows
        return summary

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        logits, index, summary = ctx.saved_tensors
        out = torch.zeros_like(logits)
        active = significant_rows(grad, ctx.rows.utterance, 0.0)
        for tile in _tiles(len(active), logits, logits.shape[1]):
            node = active[tile]
            where = index[node]
            part = logits.index_select(0, where)
            part = logit_gradient(part, ctx.rows.targets[node], ctx.rows.special, summary[node], grad[node])
            out.index_copy_(0, where, part)
        return out, None, None


class FusedJoint(torch.autograd.Function):
    """Summaries of the joint at ``encoder[frame] + predictor[position]``, for index vectors [N].

    The backward pass takes only the rows whose gradient is significant. With no `threshold` it takes every row, which
    spares a GPU the wait for their number. It computes their logits again, unless it `may_keep` them and they are few.
    """

    @staticmethod
    def forward(
        ctx: Any,
        encoder: Tensor,
        predictor: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        activation: str | None,
        frame: Tensor,
        position: Tensor,
        rows: Rows,
        threshold: float | None,
        may_keep: bool,
    ) -> Tensor:
        dtype = compute_dtype(encoder)
        inputs = [x if x is None else x.detach().to(dtype) for x in (encoder, predictor, weight, bias)]
        joint = _TileJoint(*inputs, activation)  # type: ignore[call-arg, arg-type]
        summary = encoder.new_empty(len(frame), 2 + len(rows.special), dtype=sum_dtype(encoder))
        kept = joint.room_for_logits(len(frame)) if may_keep else None
        with torch.autocast(encoder.device.type, enabled=False):
            for tile in joint.tiles(len(frame)):
                logits = joint.logits(joint.hidden(frame[tile], position[tile]))
                if kept is not None:
                    kept[tile] = logits
                summary[tile] = summarise(logits, rows.targets[tile], rows.special)
        ctx.save_for_backward(*inputs, frame, position, summary, kept)
        ctx.activation = activation
        ctx.rows = rows
        ctx.threshold = threshold
        return summary

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, frame, position, summary, kept = ctx.saved_tensors
        joint, rows = _TileJoint(*inputs, ctx.activation), ctx.rows  # type: ignore[call-arg]
        wanted = zip(inputs, (True, True, *ctx.needs_input_grad[2:4]), strict=True)
        sums: list[Any] = [torch.zeros_like(x, dtype=grad.dtype) if needed else None for x, needed in wanted]
        d_encoder, d_predictor, d_weight, d_bias = sums
        targets = rows.targets
        active = None
        if ctx.threshold is not None:
            active = significant_rows(grad, rows.utterance, ctx.threshold)
            frame, position, targets, summary, grad = (
                x.index_select(0, active) for x in (frame, position, targets, summary, grad)
            )
        transposed = None if joint.weight is None else transposed_for_products(joint.weight)
        with torch.autocast(grad.device.type, enabled=False):
            for tile in joint.tiles(len(frame)):
                hidden = joint.hidden(frame[tile], position[tile])
                logits = joint.logits(hidden) if kept is None or active is None else kept.index_select(0, active[tile])
                delta = logit_gradient(logits, targets[tile], rows.special, summary[tile], grad[tile])
                if d_bias is not None:
                    d_bias += delta.sum(0)
                if d_weight is not None:
                    d_weight += weight_gradient(delta, hidden)
                if transposed is not None:
                    delta = fast_linear(delta, transposed)
                joint.add_gradient(delta, hidden, frame[tile], position[tile], d_encoder, d_predictor)
        return *sums, *[None] * 6


class _TileJoint(NamedTuple):
    encoder: Tensor
    predictor: Tensor
    weight: Tensor | None
    bias: Tensor | None
    activation: str | None

    @property
    def has_kernels(self) -> bool:
        return self.activation == "relu" and kernels.can_take(self.encoder)

    def tiles(self, rows: int) -> Iterator[slice]:
        if self.weight is None:
            return _tiles(rows, self.encoder, self.encoder.shape[1])
        return _tiles(rows, self.encoder, max(self.weight.shape), MIN_PRODUCT_ROWS)

    def room_for_logits(self, rows: int) -> Tensor | None:
        if self.weight is None or not self.weight.is_cpu:
            return None
        size = rows * len(self.weight) * self.weight.element_size()
        return self.weight.new_empty(rows, len(self.weight)) if size <= KEPT_BYTES else None

    def hidden(self, frame: Tensor, position: Tensor) -> Tensor:
        if self.has_kernels:
            return numba_rows.rectified_sum(self.encoder, self.predictor, frame, position)
        total = self.encoder.index_select(0, frame).add_(self.predictor.index_select(0, position))
        return total if self.activation is None else total.relu_() if self.activation == "relu" else total.tanh_()

    def logits(self, hidden: Tensor) -> Tensor:
        return hidden if self.weight is None else fast_linear(hidden, self.weight, self.bias)

    def add_gradient(
        self, delta: Tensor, hidden: Tensor, frame: Tensor, position: Tensor, d_encoder: Tensor, d_predictor: Tensor
    ) -> None:
        """Add what follows from `delta`, the gradient of `hidden`, to `d_encoder` and `d_predictor`."""
        if self.has_kernels:
            numba_rows.add_rectified_gradient(delta, hidden, frame, position, d_encoder, d_predictor)
            return
        delta = self.through_activation(delta, hidden).to(d_encoder.dtype)
        d_encoder.index_add_(0, frame, delta)
        d_predictor.index_add_(0, position, delta)

    def through_activation(self, delta: Tensor, hidden: Tensor) -> Tensor:
        if self.activation == "relu":
            return torch.ops.aten.threshold_backward(delta, hidden, 0)
        return delta if self.activation is None else torch.ops.aten.tanh_backward(delta, hidden)


def significant_rows(grad: Tensor, utterance: Tensor, threshold: float) -> Tensor:
    """The rows whose gradient is above `threshold` times the largest in their utterance, or is not finite.

    A row's size is the L1 norm of its summary's gradient, which bounds the L1 norm of its logits' gradient.
    So each row left out changes the logit gradient by at most `threshold` times the largest row's size.
    """
    size = grad.abs().sum(1)
    largest = torch.zeros_like(size).scatter_reduce_(0, utterance, size, "amax")
    return ((size > threshold * largest.index_select(0, utterance)) | ~size.isfinite()).nonzero()[:, 0]
