"""The smoothed trivial joiner of pruned RNN-T (Kuang et al. 2022), whose occupancies place the band."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from asr.core.devices import sum_dtype
from asr.lattice import Band, full_band, pruned_band
from asr.losses.arcs import Objective, arc_paths
from asr.losses.targets import Targets

GROUP_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 28}  # frames x (tokens + labels) of the utterances summed together
NORMALISER_FLOOR = 1e-30  # where `am` and `lm` disagree by more than this, its gradient would overflow


def prune(
    am: Tensor, lm: Tensor, targets: Targets, objective: Objective, width: int, lm_smoothing: float
) -> tuple[Tensor, Band]:
    """The trivial joiner's loss [B], and the band that its alignments lie in."""
    guide = replace(objective, topology=objective.topology.guide(), sigma=0.0, final_blank=False)
    learns = torch.is_grad_enabled() and (am.requires_grad or lm.requires_grad)
    with torch.autocast(am.device.type, enabled=False):
        loss, widths, starts = _Prune.apply(am, lm, targets, guide, width, lm_smoothing, learns)
    return loss, Band(targets.frames, targets.labels, widths, starts)


class _Prune(torch.autograd.Function):
    """Takes a few utterances at a time, gradient included, so their whole lattices are gone before the next."""

    @staticmethod
    def forward(
        ctx: Any, am: Tensor, lm: Tensor, targets: Targets, guide: Objective, width: int, smoothing: float, learns: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        am_grad = _empty_gradient(am) if learns else None
        lm_grad = _empty_gradient(lm) if learns else None
        loss = am.new_empty(len(am), dtype=sum_dtype(am))
        widths = torch.empty_like(targets.labels)
        starts = am.new_empty(len(am), int(targets.frames.max()), dtype=torch.int64)
        size = max(GROUP_ELEMENTS["cpu" if am.is_cpu else "cuda"] // (am.shape[1] * sum(lm.shape[1:])), 1)
        for first in range(0, len(am), size):
            group = slice(first, first + size)
            frames = targets.frames[group]
            labels = targets.labels[group]
            am_span = group, slice(int(frames.max()))  # without the padding that only other groups need
            lm_span = group, slice(int(labels.max()) + 1)
            own_am = am[am_span].detach().to(loss.dtype).requires_grad_(learns)
            own_lm = lm[lm_span].detach().to(loss.dtype).requires_grad_(learns)
            with torch.enable_grad():
                blank, label = _log_probs(own_am, own_lm, targets.next_label[lm_span], targets.blank, smoothing)
                paths = arc_paths(blank, label, full_band(frames, labels, am.device, padded=True), guide)
                del blank, label
                loss[group] = -paths.log_likelihood.detach()

            occupancy = paths.occupancy.view(len(frames), own_am.shape[1], -1, 2)
            band = pruned_band(occupancy, frames, labels, width, guide.topology.label_step == 1)
            widths[group] = band.widths
            starts[group] = band.starts[:, -1:]  # for the padding past the group's frames
            starts[am_span] = band.starts
            if am_grad is not None and lm_grad is not None:
                minus_one = -torch.ones_like(loss[group])
                found = torch.autograd.grad(paths.log_likelihood, [own_am, own_lm], minus_one)
                am_grad[am_span], lm_grad[lm_span] = found
        ctx.save_for_backward(am_grad, lm_grad)
        ctx.mark_non_differentiable(widths, starts)
        return loss, widths, starts

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * grad[:, None, None].to(saved.dtype) for saved in ctx.saved_tensors), *[None] * 5


def _empty_gradient(like: Tensor) -> Tensor:
    """It is not yet scaled by the loss's weight, so float16 could not hold its small values."""
    return torch.zeros_like(like, dtype=torch.float32 if like.dtype == torch.float16 else None)


def _log_probs(am: Tensor, lm: Tensor, next_label: Tensor, blank: int, smoothing: float) -> tuple[Tensor, Tensor]:
    """Log-probabilities of (blank, next label), each [B * T * (U + 1), 1], under ``softmax(am[t] + lm[u])``.

    `am` is [B, T, V] and `lm` [B, U + 1, V]. The normaliser of every node is one matrix product. A share
    `smoothing` of each log-probability comes from `lm` alone, which keeps `lm` a language model.
    """
    am = am - am.detach().amax(2, keepdim=True)
    lm = lm.log_softmax(2)
    normaliser = torch.bmm(am.exp(), lm.exp().transpose(1, 2)).add_(NORMALISER_FLOOR).log()

    columns = torch.nn.functional.pad(next_label, (0, 1), value=blank)
    am_picked = am.gather(2, columns[:, None].expand(-1, am.shape[1], -1))
    am_label, am_blank = am_picked.split([columns.shape[1] - 1, 1], 2)
    lm_label = lm.gather(2, next_label[..., None]).transpose(1, 2)
    lm_blank = lm[:, None, :, blank]
    blanks = (am_blank - normaliser).mul_(1 - smoothing).add_(lm_blank)
    return blanks.view(-1, 1), (am_label - normaliser).mul_(1 - smoothing).add_(lm_label).view(-1, 1)
