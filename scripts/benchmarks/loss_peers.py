"""The pruned step as others compute it. Each takes projected encoder and predictor outputs and the trivial logits."""

import importlib.util
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.lattice import sum_paths
from asr.losses import Objective, OutputLayer
from asr.losses.targets import check_targets
from asr.losses.trivial import prune

BAND, LM_SMOOTHING, TRIVIAL_WEIGHT = 5, 0.25, 0.5

PrunedStep = Callable[..., Tensor]


def pruned_peer(device: torch.device) -> tuple[str, PrunedStep]:
    if device.type == "cpu" and importlib.util.find_spec("fast_rnnt"):
        return "k2 (fast-rnnt 1.3)", k2_step
    return "unfused PyTorch", unfused_step


def k2_step(
    encoder: Tensor,
    predictor: Tensor,
    output: OutputLayer,
    am: Tensor,
    lm: Tensor,
    targets: Tensor,
    frames: Tensor,
    labels: Tensor,
    band: int = BAND,
    warm: float = 1.0,
) -> Tensor:
    """k2's four calls. As in its recipes, only the joint's output layer runs under autocast, and weight moves from
    the trivial to the pruned loss as `warm` goes from 0 to 1.
    """
    import fast_rnnt as k2

    blank, boundary = am.shape[2] - 1, F.pad(torch.stack([labels, frames], 1), (2, 0))
    with torch.autocast("cpu", enabled=False):
        trivial, occupancy = k2.rnnt_loss_smoothed(
            lm.float(), am.float(), targets, blank, LM_SMOOTHING, 0.0, boundary, reduction="sum", return_grad=True
        )
    ranges = k2.get_rnnt_prune_ranges(*occupancy, boundary, band)
    band_encoder, band_predictor = k2.do_rnnt_pruning(encoder, predictor, ranges)
    logits = dense_logits(band_encoder + band_predictor, output)
    with torch.autocast("cpu", enabled=False):
        pruned = k2.rnnt_loss_pruned(logits.float(), targets, ranges, blank, boundary, reduction="sum")
    return (0.1 + 0.9 * warm) * pruned + (1 + (TRIVIAL_WEIGHT - 1) * warm) * trivial


def unfused_step(
    encoder: Tensor,
    predictor: Tensor,
    output: OutputLayer,
    am: Tensor,
    lm: Tensor,
    targets: Tensor,
    frames: Tensor,
    labels: Tensor,
) -> Tensor:
    """Our band and lattice around a padded joint that autograd differentiates, with its logits held whole."""
    checked = check_targets(targets, frames, labels, (*am.shape[:2], *lm.shape[1:]), -1, 0, am.device)
    trivial, band = prune(am, lm, checked, Objective(), BAND, LM_SMOOTHING)
    band = replace(band, padded=True)
    rows = torch.arange(len(am), device=am.device)[:, None, None]
    position = (band.starts[..., None] + torch.arange(int(band.widths.max()), device=am.device)).clamp(
        max=int(labels.max())
    )
    log_probs = dense_logits(encoder[:, :, None] + predictor[rows, position], output).float().log_softmax(3)
    label = checked.next_label[rows, position]
    weights = log_probs.gather(3, torch.stack([torch.full_like(label, checked.blank), label], 3)).flatten(0, 2)
    return (TRIVIAL_WEIGHT * trivial - sum_paths(weights, band, Objective().topology.arcs).log_likelihood).sum()


def dense_logits(total: Tensor, output: OutputLayer) -> Tensor:
    assert output.weight is not None
    return F.linear(total.relu(), output.weight, output.bias)
