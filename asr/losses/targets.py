"""A batch's transcripts and lengths, checked once before any kernel reads them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.core.devices import upload
from asr.core.errors import InputError
from asr.lattice import Band
from asr.losses.tiles import Rows


class Targets(NamedTuple):
    next_label: Tensor  # int64 [B, U + 1]: the label to write at each position, and some valid label past the end
    frames: Tensor  # int64 [B], on the host
    labels: Tensor  # int64 [B], on the host
    blank: int
    special: Tensor  # int64 [S]: the columns of blank and the topology's extras

    def rows(self, band: Band) -> Rows:
        utterance, _, position = band.nodes
        flat = utterance * self.next_label.shape[1] + position
        return Rows(utterance, self.next_label.view(-1).index_select(0, flat), self.special)


def check_targets(
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    shape: tuple[int, ...],
    blank: int,
    extras: int,
    device: torch.device,
) -> Targets:
    """Check the batch against the `shape` (B, T, U + 1, C) of its logits, whose last `extras` are no tokens."""
    batch, max_frames, positions, columns = shape
    tokens = columns - extras
    if tokens < 2 or not -tokens <= blank < tokens:
        raise InputError(f"blank={blank} does not fit {columns} outputs, of which {extras} are for durations")
    blank %= tokens
    named = {"targets": (targets, 2), "frame lengths": (frame_lengths, 1), "target lengths": (target_lengths, 1)}
    for name, (tensor, dimensions) in named.items():
        if tensor.is_floating_point() or tensor.ndim != dimensions or len(tensor) != batch or not batch:
            raise InputError(
                f"{name} must be {dimensions}-D integers for a batch of {batch}, "
                f"got {tensor.dtype} of shape {list(tensor.shape)}"
            )
    targets, frames, labels = (x.to("cpu", torch.int64) for x in (targets, frame_lengths, target_lengths))
    max_labels = min(positions - 1, targets.shape[1])
    _refuse((frames < 1) | (frames > max_frames), frames, f"frames; it must have 1 to {max_frames}")
    _refuse((labels < 0) | (labels > max_labels), labels, f"labels; it must have 0 to {max_labels}")

    longest = int(labels.max())
    next_label = F.pad(targets[:, :longest], (0, 1))
    next_label.masked_fill_(torch.arange(longest + 1) >= labels[:, None], int(blank == 0))
    _refuse((next_label < 0) | (next_label >= tokens), next_label, f"as a label; labels run from 0 to {tokens - 1}")
    _refuse(next_label == blank, next_label, "as a label, which is the blank")
    special = torch.tensor([blank, *range(tokens, columns)])
    return Targets(upload(next_label, device), frames, labels, blank, upload(special, device))


def _refuse(wrong: Tensor, values: Tensor, cause: str) -> None:
    if wrong.any():
        first = tuple(wrong.nonzero()[0].tolist())
        raise InputError(f"batch row {first[0]} has {int(values[first])} {cause}")
