"""The public losses. Shapes: B utterances, T frames, U labels, C joint outputs, H hidden units."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.core.topology import Topology
from asr.lattice import Band, full_band
from asr.losses.arcs import Objective, summary_loss
from asr.losses.targets import Targets, check_targets
from asr.losses.tiles import FusedJoint, GivenLogits, OutputLayer
from asr.losses.trivial import prune

RNNT = Objective()
GRADIENT_THRESHOLD = 1e-5


class PrunedLoss(NamedTuple):
    pruned: Tensor  # the real joint's loss within the band
    trivial: Tensor  # the trivial joiner's loss, which must be trained too
    band: Band


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    reduction: str = "mean",
    fastemit_lambda: float = 0.0,
) -> Tensor:
    """The RNN-T loss of raw `logits` [B, T, U + 1, C] for `targets` [B, U], as in torchaudio."""
    objective = Objective(fastemit_lambda=fastemit_lambda)
    return transducer_loss(logits, targets, logit_lengths, target_lengths, objective, blank, reduction)


def tdt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    durations: Sequence[int],
    blank: int = -1,
    sigma: float = 0.0,
    fastemit_lambda: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """The TDT loss of raw `logits` [B, T, U + 1, tokens + durations]. ``blank=-1`` is the last token."""
    objective = Objective(Topology("tdt", tuple(durations)), fastemit_lambda, sigma=sigma)
    return transducer_loss(logits, targets, logit_lengths, target_lengths, objective, blank, reduction)


def transducer_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    objective: Objective = RNNT,
    blank: int = -1,
    reduction: str = "mean",
) -> Tensor:
    """Any topology's loss on raw `logits` [B, T, U + 1, C]. Padding is never read."""
    if logits.ndim != 4:
        raise InputError(f"logits must be [batch, frames, labels + 1, outputs], got {list(logits.shape)}")
    extras = len(objective.topology.durations)
    checked = check_targets(targets, logit_lengths, target_lengths, logits.shape, blank, extras, logits.device)
    band = full_band(checked.frames, checked.labels, logits.device)
    utterance, frame, position = band.nodes
    index = (utterance * logits.shape[1] + frame) * logits.shape[2] + position
    summary = GivenLogits.apply(logits.flatten(0, 2), index, checked.rows(band))
    return _reduce(summary_loss(summary, band, objective), reduction)


def fused_loss(
    encoder: Tensor,
    predictor: Tensor,
    output: OutputLayer,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    objective: Objective = RNNT,
    blank: int = -1,
    reduction: str = "mean",
    gradient_threshold: float = GRADIENT_THRESHOLD,
) -> Tensor:
    """The exact loss of ``output(encoder[b, t] + predictor[b, u])``, without ever holding the logits.

    `encoder` is [B, T, H] and `predictor` [B, U + 1, H], both already projected. The backward pass leaves out
    nodes whose gradient is below `gradient_threshold` times the largest in their utterance.
    """
    checked = _check_joint(encoder, predictor, output, targets, frame_lengths, target_lengths, objective, blank)
    band = full_band(checked.frames, checked.labels, encoder.device)
    return _reduce(_band_loss(encoder, predictor, output, checked, band, objective, gradient_threshold), reduction)


def pruned_loss(
    encoder: Tensor,
    predictor: Tensor,
    output: OutputLayer,
    trivial_am: Tensor,
    trivial_lm: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    objective: Objective = RNNT,
    blank: int = -1,
    reduction: str = "mean",
    band_width: int = 5,
    lm_smoothing: float = 0.25,
    gradient_threshold: float = GRADIENT_THRESHOLD,
) -> PrunedLoss:
    """`fused_loss` on `band_width` label positions per frame, placed by the trivial joiner.

    `trivial_am` [B, T, V] and `trivial_lm` [B, U + 1, V] are projections to the tokens: labels and blank.
    """
    if band_width < 2 or not 0 <= lm_smoothing < 1:
        raise InputError(f"pruning needs band_width >= 2 and 0 <= lm_smoothing < 1, got {band_width}, {lm_smoothing}")
    checked = _check_joint(encoder, predictor, output, targets, frame_lengths, target_lengths, objective, blank)
    tokens = _outputs(encoder, output) - len(objective.topology.durations)
    for name, given, like in (("trivial_am", trivial_am, encoder), ("trivial_lm", trivial_lm, predictor)):
        if given.shape != (*like.shape[:2], tokens):
            raise InputError(f"{name} must be {[*like.shape[:2], tokens]}, got {list(given.shape)}")

    trivial, band = prune(trivial_am, trivial_lm, checked, objective, band_width, lm_smoothing)
    threshold = gradient_threshold if encoder.is_cpu else None  # few of a narrow band's nodes could be left out
    pruned = _band_loss(encoder, predictor, output, checked, band, objective, threshold, is_narrow=True)
    return PrunedLoss(_reduce(pruned, reduction), _reduce(trivial, reduction), band)


def _outputs(encoder: Tensor, output: OutputLayer) -> int:
    return encoder.shape[2] if output.weight is None else len(output.weight)


def _check_joint(
    encoder: Tensor,
    predictor: Tensor,
    output: OutputLayer,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    objective: Objective,
    blank: int,
) -> Targets:
    if encoder.ndim != 3 or predictor.ndim != 3 or encoder.shape[::2] != predictor.shape[::2]:
        raise InputError(
            "encoder must be [batch, frames, hidden] and predictor [batch, labels + 1, hidden], "
            f"got {list(encoder.shape)} and {list(predictor.shape)}"
        )
    if output.activation not in ("relu", "tanh", None):
        raise InputError(f"unknown activation '{output.activation}'; choose relu or tanh")
    if output.weight is None and (output.activation or output.bias is not None):
        raise InputError("an output layer with no weight is the additive joint, which has no activation or bias")
    shape = (*encoder.shape[:2], predictor.shape[1], _outputs(encoder, output))
    extras = len(objective.topology.durations)
    return check_targets(targets, frame_lengths, target_lengths, shape, blank, extras, encoder.device)


def _band_loss(
    encoder: Tensor,
    predictor: Tensor,
    output: OutputLayer,
    targets: Targets,
    band: Band,
    objective: Objective,
    threshold: float | None,
    is_narrow: bool = False,
) -> Tensor:
    """The backward pass needs most logits of a band that `is_narrow`, and few of a whole lattice's."""
    utterance, frame, position = band.nodes
    frame = utterance * encoder.shape[1] + frame
    position = utterance * predictor.shape[1] + position
    summary = FusedJoint.apply(
        encoder.flatten(0, 1),
        predictor.flatten(0, 1),
        output.weight,
        output.bias,
        output.activation,
        frame,
        position,
        targets.rows(band),
        threshold,
        is_narrow and torch.is_grad_enabled(),
    )
    return summary_loss(summary, band, objective)


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    """An utterance with no path has an infinite loss and no gradient. A sum or mean leaves it out and warns."""
    if reduction == "none":
        return losses
    if reduction not in ("mean", "sum"):
        raise InputError(f"unknown reduction '{reduction}'; choose none, mean or sum")
    no_path = losses == torch.inf
    left_out = no_path.nonzero()[:, 0].tolist()
    if left_out:
        warnings.warn(f"batch rows {left_out} have no path through the lattice and are left out", stacklevel=3)
    total = losses.masked_fill(no_path, 0).sum()
    return total if reduction == "sum" else total / max(len(losses) - len(left_out), 1)
