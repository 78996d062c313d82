"""The training objective: which losses a step computes, and how much each weighs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.losses import Objective, Topology
from asr.models import Encoded, Transducer
from asr.training.heads import Head, Term, Transcripts, heads_of

PARTS = ("transducer", "trivial", "ctc", "consistency")
LATTICE_SETTINGS = ("band", "fastemit_lambda", "delay_penalty")


class Losses(NamedTuple):
    """Nats per utterance, each [B]. An utterance with no path through the lattice has zeros."""

    total: Tensor  # the weighted sum that is trained
    parts: dict[str, Tensor]  # unweighted, named as in PARTS, or by a further head
    no_path: Tensor


@dataclass(frozen=True)
class Criterion:
    """The `loss` config group; conf/loss/base.yaml describes each setting."""

    topology: Mapping[str, Any]
    band: int | None
    warmup: float
    trivial_weight: float
    lm_smoothing: float
    ctc_weight: float
    consistency_weight: float
    consistency_start: float
    fastemit_lambda: float
    delay_penalty: float
    delay_start: float
    sigma: float
    omega: float
    final_blank: bool
    backend: str
    gradient_threshold: float

    def __post_init__(self) -> None:
        topology = self.objective.topology
        used = [name for name in LATTICE_SETTINGS if getattr(self, name)]
        if used and not topology.has_joint:
            raise InputError(f"loss.{used[0]} belongs to a transducer's lattice, and the topology is 'ctc'")
        if self.band is not None:
            topology.guide()
            if not self.trivial_weight:
                raise InputError("pruning needs a loss.trivial_weight above 0")
        if self.omega and topology.kind != "tdt":
            raise InputError(f"loss.omega is a TDT option; the topology is '{topology.kind}'")
        if not self.ctc_weight and (not topology.has_joint or self.consistency_weight):
            raise InputError("CTC alone and loss.consistency_weight both need a loss.ctc_weight above 0")

    @property
    def objective(self) -> Objective:
        return Objective(
            topology=Topology(**self.topology),
            fastemit_lambda=self.fastemit_lambda,
            delay_penalty=self.delay_penalty,
            sigma=self.sigma,
            final_blank=self.final_blank,
            backend=self.backend,
        )

    def views(self, done: float) -> int:
        """CR-CTC (Yao et al. 2024) sees each utterance twice, under different masks."""
        return 2 if self.consistency_weight and done >= self.consistency_start else 1

    def warmed(self, elapsed: float) -> float:
        """Rises from 0 to 1 as the `elapsed` share of the run passes through `warmup`."""
        return min(max(elapsed / self.warmup, 0.0), 1.0) if self.warmup else float(elapsed >= 0)

    def __call__(
        self,
        network: Transducer,
        encoded: Encoded,
        labels: Tensor,
        lengths: Tensor,
        done: float,
        further: Sequence[Head] = (),
    ) -> Losses:
        """`encoded` holds one view of the batch or two, one after the other. `done` is the share of the run so far.

        The `further` heads are trained beside the network's own.
        """
        views = len(encoded.lengths) // len(labels)
        transcripts = Transcripts(labels.repeat(views, 1), lengths.repeat(views), views)
        terms: dict[str, Term] = {}
        for head in (*heads_of(network, self), *further):
            terms |= head.terms(encoded, transcripts, done)

        losses = torch.stack([term.loss for term in terms.values()]).view(len(terms), views, -1).mean(1)  # [terms, B]
        is_infinite = losses == torch.inf
        no_path = is_infinite[0]  # by the main head
        parts = dict(zip(terms, losses.masked_fill(is_infinite | no_path, 0), strict=True))
        total = torch.stack([term.weight * parts[name] for name, term in terms.items()]).sum(0)
        return Losses(total, parts, no_path)
