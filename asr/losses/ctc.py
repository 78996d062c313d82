"""The CTC loss (Graves et al. 2006)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.core.devices import upload
from asr.core.topology import Arc
from asr.lattice import PathSum, full_band, sum_paths

STAY = Arc(1, 0)
STEP = Arc(1, 1)
SKIP = Arc(1, 2)


def ctc_loss(log_probs: Tensor, labels: Tensor, frame_lengths: Tensor, label_lengths: Tensor) -> Tensor:
    """The loss [B] of `log_probs` [B, T, V + 1], which come from a log-softmax and have the blank last.

    `labels` [B, U] and the lengths are on the host. An utterance with no path has an infinite loss and no gradient.
    """
    if not log_probs.is_cpu:  # PyTorch's own waits for a GPU, and has no deterministic gradient there
        return lattice_ctc_loss(log_probs, labels, frame_lengths, label_lengths)
    blank = log_probs.shape[2] - 1
    loss = F.ctc_loss(log_probs.transpose(0, 1), labels, frame_lengths, label_lengths, blank, "none", True)
    is_label = torch.arange(labels.shape[1]) < label_lengths[:, None]
    repeats = (labels[:, 1:] == labels[:, :-1]) & is_label[:, 1:]  # a blank must come between them
    return loss.masked_fill(label_lengths + repeats.sum(1) > frame_lengths, torch.inf)


def lattice_ctc_loss(log_probs: Tensor, labels: Tensor, frame_lengths: Tensor, label_lengths: Tensor) -> Tensor:
    """`ctc_loss` on the transducers' lattice."""
    return -_sum_alignments(log_probs, labels, frame_lengths, label_lengths).log_likelihood


def label_spans(log_probs: Tensor, labels: Tensor, frame_lengths: Tensor, label_lengths: Tensor) -> Tensor:
    """[B, U, 2]: the frames at which each label starts and ends, as a mean over CTC's alignments."""
    occupancy = _sum_alignments(log_probs, labels, frame_lengths, label_lengths).occupancy
    longest = int(label_lengths.max())
    frames_spent = occupancy.view(len(labels), -1, 2 * longest + 1, 3).sum((1, 3))  # [B, positions]
    left_at = frames_spent.cumsum(1) - 1  # paths are on the first position before any frame
    return left_at[:, :-1].unflatten(1, (longest, 2))


def _sum_alignments(log_probs: Tensor, labels: Tensor, frame_lengths: Tensor, label_lengths: Tensor) -> PathSum:
    """The lattice's positions are the labels with a blank on each side.

    An arc weighs what its frame gives the position at which it arrives. CTC may end on the last label or on the blank
    after it, so one more frame, which costs nothing, takes both to that blank.
    """
    device = log_probs.device
    blank = log_probs.shape[2] - 1
    frames = int(frame_lengths.max())
    longest = int(label_lengths.max())
    symbols = torch.full((len(labels), 2 * longest + 1), blank)
    symbols[:, 1::2] = labels[:, :longest]
    barred = torch.zeros(*symbols.shape, 3)
    barred[:, :-2, 2].masked_fill_(symbols[:, 2:] == symbols[:, :-2], -torch.inf)  # no skip between equal symbols

    arrivals = log_probs[:, :frames].gather(2, upload(symbols, device)[:, None].expand(-1, frames, -1))
    is_past_the_end = torch.arange(frames, device=device) >= upload(frame_lengths, device)[:, None]
    arrivals = F.pad(arrivals.masked_fill(is_past_the_end[..., None], 0), (0, 2, 0, 1))
    weights = arrivals.unfold(2, 3, 1) + upload(barred, device)[:, None]  # [B, T + 1, positions, arcs]
    band = full_band(frame_lengths + 1, 2 * label_lengths, device, padded=True)
    return sum_paths(weights.reshape(-1, 3), band, (STAY, STEP, SKIP))
