"""Which lattice nodes exist, and where each is stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.core.devices import TRITON, Results

FRAMES, LABELS, WIDTH, STRIDE, OFFSET = range(5)  # the columns of `Band.table`


class Nodes(NamedTuple):
    """Coordinates of every stored node, each int64 [N]."""

    utterance: Tensor
    frame: Tensor
    position: Tensor


@dataclass(frozen=True)
class Band:
    """Frame t of utterance b holds label positions ``starts[b, t]`` to ``starts[b, t] + widths[b] - 1``.

    Node (t, u) is stored in row ``offsets[b] + t * strides[b] + u - starts[b, t]``. Rows are packed, with
    no padding, unless `padded`: then they are those of a [B, T, max width] tensor.

    The three length tensors are int64 [B] on the host, so that sizing work never waits for the device.
    """

    frames: Tensor
    labels: Tensor
    widths: Tensor
    starts: Tensor  # int64 [B, T], on the lattice's device
    padded: bool = False

    @cached_property
    def strides(self) -> Tensor:
        return self.widths.max().expand_as(self.widths) if self.padded else self.widths

    @cached_property
    def rows(self) -> Tensor:
        """Rows stored for each utterance."""
        return self.strides * (self.starts.shape[1] if self.padded else self.frames)

    @cached_property
    def table(self) -> Tensor:
        """int64 [B, 5] on the device, as the kernels read it: frames, labels, width, stride, offset."""
        columns = [self.frames, self.labels, self.widths, self.strides, self.rows.cumsum(0) - self.rows]
        return torch.stack(columns, 1).to(self.starts.device, non_blocking=True)

    @cached_property
    def nodes(self) -> Nodes:
        rows = self.rows.to(self.starts.device, non_blocking=True)
        utterance = torch.repeat_interleave(rows, output_size=int(self.rows.sum()))
        stride, offset = (self.table[:, column].index_select(0, utterance) for column in (STRIDE, OFFSET))
        local = torch.arange(len(utterance), device=utterance.device) - offset
        frame = local // stride
        start = self.starts.reshape(-1).index_select(0, utterance * self.starts.shape[1] + frame)
        return Nodes(utterance, frame, start + local - frame * stride)


def full_band(frames: Tensor, labels: Tensor, device: torch.device, padded: bool = False) -> Band:
    """The whole lattice: the widest band."""
    starts = torch.zeros(len(frames), int(frames.max()), dtype=torch.int64, device=device)
    return Band(frames, labels, labels + 1, starts, padded)


def pruned_band(occupancy: Tensor, frames: Tensor, labels: Tensor, width: int, one_label_per_frame: bool) -> Band:
    """The band of `width` positions that keeps most of `occupancy` [B, T, U + 1, (blank, label)].

    Each frame takes the window with the highest lower bound on the probability that it keeps (Kuang et al.
    2022): its blank occupancy, less what enters it by a label from below. The starts are then moved until a
    path fits. They begin at 0, never fall, climb by no more than a path can in one frame, and end with U on
    top. An utterance with too many labels for that gets a wider band; one with few gets its whole lattice.
    """
    widths = torch.full_like(labels, width)
    if not one_label_per_frame:
        widths = widths.maximum((labels + frames - 1) // frames + 1)
    widths = widths.minimum(labels + 1)
    climbs = torch.ones_like(widths) if one_label_per_frame else widths - 1
    limits = torch.stack([frames, widths, labels + 1 - widths, climbs]).to(occupancy.device, non_blocking=True)
    if TRITON.usable(occupancy.device, _check_triton):
        from asr.lattice import triton_band

        return Band(frames, labels, widths, triton_band.band_starts(occupancy, limits))
    return Band(frames, labels, widths, band_starts(occupancy, limits))


def band_starts(occupancy: Tensor, limits: Tensor) -> Tensor:
    """Starts [B, T], from `limits` [4, B]: frames, width, last start, largest climb per frame."""
    frames, widths, last, climbs = limits[:, :, None]
    position = torch.arange(occupancy.shape[2], device=occupancy.device)
    frame = torch.arange(occupancy.shape[1], device=occupancy.device)

    # What each window keeps: the blanks within it, less the label arc that enters it from below.
    below = F.pad(occupancy[..., 0].cumsum(2), (1, 0))
    top = (position + widths).clamp(max=len(position))[:, None].expand(-1, len(frame), -1)
    kept = below.gather(2, top).sub_(below[..., :-1])
    kept[..., 1:] -= occupancy[..., :-1, 1]
    starts = kept.masked_fill_((position > last)[:, None], -torch.inf).argmax(2)

    # The last frame holds the last position, and no start lies above a later one.
    starts = _suffix_minimum(torch.where(frame < frames - 1, starts, last))
    # The first start is 0, and none climbs faster than a path can.
    steepest = climbs * frame
    return steepest - _suffix_minimum(steepest - starts).clamp(min=0)


def _suffix_minimum(values: Tensor) -> Tensor:
    return values.flip(1).cummin(1).values.flip(1)


def _check_triton(device: torch.device) -> tuple[Results, Results]:
    from asr.lattice import triton_band

    occupancy = torch.arange(60.0, device=device).view(1, 6, 5, 2).square().cos().abs()
    limits = torch.tensor([[6], [2], [3], [1]], device=device)
    return [triton_band.band_starts(occupancy, limits)], [band_starts(occupancy, limits)]
