"""Between padded batches [B, T, D] and their real frames [N, D], so that no product is spent on padding."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def is_tracing() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def round_size(size: int, at_least: int = 1) -> int:
    """Round up by at most 1/16, and to a multiple of `at_least`.

    oneDNN prepares a kernel for each new shape, which for a small model takes longer than running it.
    """
    step = max(1 << max(size.bit_length() - 5, 0), at_least)
    return -(-size // step) * step


def valid_frames(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """[B, frames], true before each length."""
    return torch.arange(frames, device=device) < lengths.to(device, non_blocking=True)[:, None]


class Route(NamedTuple):
    """Output row i is input row ``source[i]``, except that the rows `holes` are zero. `keep` is false for those."""

    source: Tensor
    holes: Tensor
    keep: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.source).index_fill_(0, self.holes, 0)


def _move(rows: Tensor, there: Route, back: Route) -> Tensor:
    if torch.compiler.is_compiling():  # it would build one graph for no holes, one for a single hole, and one for more
        return rows.index_select(0, there.source) * there.keep
    return _Move.apply(rows, there, back)


def _route(source: Tensor, keep: Tensor, device: torch.device) -> Route:
    return Route(*(x.to(device, non_blocking=True) for x in (source, (~keep).nonzero()[:, 0], keep[:, None].clone())))


class Packing:
    """Built from `lengths` on the host, so it never waits for the device. A few spare rows round N up.

    A traced graph cannot hold a shape that depends on the data. While tracing, the padding stays among the
    rows and is zeroed wherever it could reach a real frame. A stream's chunks are `dense`: there too it stays.
    """

    def __init__(self, lengths: Tensor, frames: int, device: torch.device, dense: bool = False) -> None:
        self.valid, self.dense = valid_frames(lengths, frames, device), dense
        self.routes: tuple[Route, Route] | None = None
        if not (dense or is_tracing()):
            real = valid_frames(lengths, frames, lengths.device).flatten()
            index = real.nonzero()[:, 0]
            self.real_rows, rows = len(index), round_size(len(index), 2)
            pack = _route(F.pad(index, (0, rows - len(index))), torch.arange(rows) < len(index), device)
            self.routes = pack, _route((real.cumsum(0) - 1).clamp(min=0), real, device)

    def pack(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return _move(rows, *self.routes) if self.routes else rows

    def pad(self, rows: Tensor) -> Tensor:
        """[B, T, D], with zeros for padding unless it is dense."""
        if self.routes:
            rows = _move(rows, *self.routes[::-1])
        elif not self.dense:
            rows = rows * self.valid.reshape(-1, 1)
        return rows.reshape(self.valid.shape[0], self.valid.shape[1], rows.shape[1])


class _Move(torch.autograd.Function):
    """Packing and padding are each other's gradient. Autograd alone would use a slow accumulation."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Route, back: Route) -> Tensor:
        ctx.back = back
        return there(rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.back(grad), None, None
