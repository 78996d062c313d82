"""The training objective: which losses a step computes, and how much each weighs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.core.errors import InputError
from asr.losses import Objective, OutputLayer, Topology, fused_loss, pruned_loss
from asr.models import Transducer
from asr.models.packing import Packing

PARTS = ("transducer", "trivial", "ctc", "consistency")
FIRST_PRUNED_WEIGHT = 0.1
LATTICE_SETTINGS = ("band", "fastemit_lambda", "delay_penalty")


class Encoded(NamedTuple):
    """What the encoder returns."""

    rows: Tensor  # [N, dim]
    lengths: Tensor  # [B], on the host
    packing: Packing


class Losses(NamedTuple):
    """Nats per utterance, each [B]. An utterance with no path through the lattice has zeros."""

    total: Tensor  # the weighted sum that is trained
    parts: dict[str, Tensor]  # unweighted, named as in PARTS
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
        if topology.kind == "ctc" and (used := [name for name in LATTICE_SETTINGS if getattr(self, name)]):
            raise InputError(f"loss.{used[0]} belongs to a transducer's lattice, and the topology is 'ctc'")
        if self.band is not None:
            topology.guide()
            if not self.trivial_weight:
                raise InputError("pruning needs a loss.trivial_weight above 0")
        if self.omega and topology.kind != "tdt":
            raise InputError(f"loss.omega is a TDT option; the topology is '{topology.kind}'")
        if not self.ctc_weight and (topology.kind == "ctc" or self.consistency_weight):
            raise InputError("CTC alone and loss.consistency_weight both need a loss.ctc_weight above 0")

    @property
    def objective(self) -> Objective:
        shaping = self.fastemit_lambda, self.delay_penalty, self.sigma, self.final_blank
        return Objective(Topology(**self.topology), *shaping, self.backend)

    def views(self, done: float) -> int:
        """CR-CTC (Yao et al. 2024) sees each utterance twice, under different masks."""
        return 2 if self.consistency_weight and done >= self.consistency_start else 1

    def __call__(self, network: Transducer, encoded: Encoded, labels: Tensor, counts: Tensor, done: float) -> Losses:
        """`encoded` holds one view of the batch or two, one after the other. `done` is the share of the run so far."""
        views, warm = len(encoded.lengths) // len(labels), self._warmed(done)
        labels, counts = labels.repeat(views, 1), counts.repeat(views)
        parts: dict[str, Tensor] = {}
        if network.topology.kind != "ctc":
            parts |= self.transducer(network, encoded, labels, counts, done)
        if network.ctc is not None:
            parts |= self._ctc(network.ctc(encoded.rows), encoded, labels, counts, views)
        consistency = self.consistency_weight * self._warmed(done - self.consistency_start)
        weights = {"transducer": 1.0, "ctc": self.ctc_weight, "consistency": consistency}
        if self.band is not None:  # the band means little until the trivial joiner has learnt to align
            weights["transducer"] = FIRST_PRUNED_WEIGHT + (1 - FIRST_PRUNED_WEIGHT) * warm
            weights["trivial"] = 1 + (self.trivial_weight - 1) * warm

        parts = {name: part.view(views, -1).mean(0) for name, part in parts.items()}
        no_path = next(iter(parts.values())) == torch.inf
        parts = {name: part.masked_fill(no_path | (part == torch.inf), 0) for name, part in parts.items()}
        return Losses(torch.stack([weights[name] * part for name, part in parts.items()]).sum(0), parts, no_path)

    def _warmed(self, elapsed: float) -> float:
        """Rises from 0 to 1 over `warmup`."""
        return min(max(elapsed / self.warmup, 0.0), 1.0) if self.warmup else float(elapsed >= 0)

    def transducer(
        self, network: Transducer, encoded: Encoded, labels: Tensor, counts: Tensor, done: float = 1.0
    ) -> dict[str, Tensor]:
        """The joint's losses. Under a delay penalty, a model that cannot yet align learns to guess."""
        started = done >= max(self.warmup, self.delay_start)
        objective = self.objective if started else replace(self.objective, delay_penalty=0.0)
        predicted = network.predictor(labels.to(network.device, non_blocking=True))
        encoder = encoded.packing.pad(network.joint.encoder_projection(encoded.rows))
        predictor, output = network.joint.predictor_projection(predicted), OutputLayer(*network.joint.output_layer())

        if self.omega and torch.rand(()) < self.omega:  # a plain RNN-T step on the token head
            tokens = slice(network.vocab_size + 1)
            objective = replace(objective, topology=Topology(hat=objective.topology.hat), sigma=0.0, final_blank=False)
            if output.weight is None or output.bias is None:
                encoder, predictor = encoder[..., tokens], predictor[..., tokens]
            else:
                output = OutputLayer(output.weight[tokens], output.bias[tokens], output.activation)

        batch = labels, encoded.lengths, counts, objective
        options: dict[str, Any] = {"reduction": "none", "gradient_threshold": self.gradient_threshold}
        if self.band is None or network.trivial is None:
            return {"transducer": fused_loss(encoder, predictor, output, *batch, **options)}
        am = encoded.packing.pad(network.trivial.encoder_projection(encoded.rows))
        lm = network.trivial.predictor_projection(predicted)
        options |= {"band_width": self.band, "lm_smoothing": self.lm_smoothing}
        result = pruned_loss(encoder, predictor, output, am, lm, *batch, **options)
        return {"transducer": result.pruned, "trivial": result.trivial}

    def _ctc(self, logits: Tensor, encoded: Encoded, labels: Tensor, counts: Tensor, views: int) -> dict[str, Tensor]:
        log_probs = encoded.packing.pad(logits.log_softmax(1, dtype=torch.float32))
        repeats = (labels[:, 1:] == labels[:, :-1]) & (torch.arange(labels.shape[1])[1:] < counts[:, None])
        too_dense = (counts + repeats.sum(1) > encoded.lengths).to(logits.device, non_blocking=True)
        # PyTorch's CTC has no deterministic gradient on a GPU.
        device = torch.device("cpu") if torch.are_deterministic_algorithms_enabled() else logits.device
        loss = F.ctc_loss(
            log_probs.transpose(0, 1).to(device),
            labels.to(device, non_blocking=True),
            encoded.lengths,
            counts,
            blank=logits.shape[1] - 1,
            reduction="none",
            zero_infinity=True,
        ).to(logits.device)
        parts = {"ctc": loss.masked_fill(too_dense, torch.inf)}
        if views == 2:  # each view learns from the other; padding is zero in both, so it adds nothing
            other = log_probs.detach().roll(len(log_probs) // 2, 0)
            parts["consistency"] = (other.exp() * (other - log_probs)).sum((1, 2))
        return parts
