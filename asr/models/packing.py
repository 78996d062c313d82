"""Between padded batches [B, T, D] and their real frames [N, D], so that no linear layer works on padding."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.core.devices import upload


def is_tracing() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def round_size(size: int, at_least: int = 1) -> int:
    """Round up by at most 1/16, and to a multiple of `at_least`.

    oneDNN prepares a kernel for each new shape, and a CUDA graph is recorded for each, so shapes must be few.
    """
    step = max(1 << max(size.bit_length() - 5, 0), at_least)
    return -(-size // step) * step


def valid_frames(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """[B, frames], true before each length."""
    return torch.arange(frames, device=device) < upload(lengths, device)[:, None]


class Route(NamedTuple):
    """Output row i is input row ``source[i]``, except that the rows `holes` are zero. `keep` is false for those."""

    source: Tensor
    holes: Tensor
    keep: Tensor

    @classmethod
    def on(cls, device: torch.device, source: Tensor, keep: Tensor) -> "Route":
        holes = (~keep).nonzero()[:, 0]
        return cls(upload(source, device), upload(holes, device), upload(keep[:, None].clone(), device))

    def __call__(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.source).index_fill_(0, self.holes, 0)


class Packing:
    """Built from `lengths` on the host, so it never waits for the device. A few spare rows round N up.

    A traced graph cannot hold a shape that depends on the data. While tracing, the padding stays among the
    rows and is zeroed wherever it could reach a real frame. A stream's chunks are `dense`: there too it stays.
    """

    def __init__(self, lengths: Tensor, frames: int, device: torch.device, dense: bool = False) -> None:
        self.lengths = lengths
        self.valid = valid_frames(lengths, frames, device)
        self.dense = dense
        self.keeps_padding = dense or is_tracing()
        if self.keeps_padding:
            return
        is_real = valid_frames(lengths, frames, lengths.device).flatten()
        real_places = is_real.nonzero()[:, 0]
        self.real_rows = len(real_places)
        rows = round_size(self.real_rows, 2)
        sources = F.pad(real_places, (0, rows - self.real_rows))
        self.to_rows = Route.on(device, source=sources, keep=torch.arange(rows) < self.real_rows)
        self.to_padded = Route.on(device, source=(is_real.cumsum(0) - 1).clamp(min=0), keep=is_real)

    def pack(self, padded: Tensor) -> Tensor:
        """[B, T, D] as [N, D]."""
        rows = padded.flatten(0, 1)
        return rows if self.keeps_padding else _move(rows, self.to_rows, self.to_padded)

    def pad(self, rows: Tensor) -> Tensor:
        """[N, D] as [B, T, D], with zeros for padding unless it is dense."""
        if not self.keeps_padding:
            rows = _move(rows, self.to_padded, self.to_rows)
        elif not self.dense:
            rows = rows * self.valid.reshape(-1, 1)
        return rows.reshape(self.valid.shape[0], self.valid.shape[1], rows.shape[1])


def _move(rows: Tensor, there: Route, back: Route) -> Tensor:
    if torch.compiler.is_compiling():  # it would build one graph for no holes, one for a single hole, and one for more
        return rows.index_select(0, there.source) * there.keep
    return _Move.apply(rows, there, back)


class _Move(torch.autograd.Function):
    """Packing and padding are each other's gradient. Autograd alone would use a slow accumulation."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Route, back: Route) -> Tensor:
        ctx.back = back
        return there(rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.back(grad), None, None
