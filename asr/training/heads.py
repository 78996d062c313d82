"""What is trained on the encoder's frames: the transducer's predictor and joint, and a CTC layer."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from asr.core.devices import upload
from asr.losses import OutputLayer, Topology, fused_loss, pruned_loss
from asr.losses.ctc import ctc_loss
from asr.models import Encoded, Transducer

if TYPE_CHECKING:
    from asr.training.criterion import Criterion

FIRST_PRUNED_WEIGHT = 0.1


class Transcripts(NamedTuple):
    """On the host. With several `views` of a batch, each view's rows follow those of the one before."""

    labels: Tensor  # int64 [B, U]
    lengths: Tensor  # int64 [B]
    views: int = 1


class Term(NamedTuple):
    loss: Tensor  # [B], in nats; infinite where an utterance has no path
    weight: float


class Head(Protocol):
    def terms(self, encoded: Encoded, transcripts: Transcripts, done: float) -> dict[str, Term]:
        """Its losses by name, the main one first. `done` is the share of the run so far."""


def heads_of(network: Transducer, criterion: Criterion) -> list[Head]:
    """The main head first."""
    heads: list[Head] = [TransducerHead(network, criterion)] if network.topology.has_joint else []
    if network.ctc is not None:
        heads.append(CtcHead(network.ctc, criterion))
    return heads


class TransducerHead(NamedTuple):
    network: Transducer
    criterion: Criterion

    def terms(self, encoded: Encoded, transcripts: Transcripts, done: float) -> dict[str, Term]:
        network = self.network
        criterion = self.criterion
        objective = criterion.objective
        if done < max(criterion.warmup, criterion.delay_start):  # a model that cannot yet align would learn to guess
            objective = replace(objective, delay_penalty=0.0)
        predicted = network.predictor(upload(transcripts.labels, network.device))  # [B, U + 1, dim]
        encoder = encoded.packing.pad(network.joint.encoder_projection(encoded.rows))  # [B, T, H]
        predictor = network.joint.predictor_projection(predicted)  # [B, U + 1, H]
        output = OutputLayer(*network.joint.output_layer())

        if criterion.omega and torch.rand(()) < criterion.omega:  # a plain RNN-T step, without TDT's durations
            tokens = slice(network.vocab_size + 1)
            objective = replace(objective, topology=Topology(hat=objective.topology.hat), sigma=0.0, final_blank=False)
            if output.weight is None or output.bias is None:
                encoder = encoder[..., tokens]
                predictor = predictor[..., tokens]
            else:
                output = OutputLayer(output.weight[tokens], output.bias[tokens], output.activation)

        shared: dict[str, Any] = {
            "targets": transcripts.labels,
            "frame_lengths": encoded.lengths,
            "target_lengths": transcripts.lengths,
            "objective": objective,
            "reduction": "none",
            "gradient_threshold": criterion.gradient_threshold,
        }
        if criterion.band is None or network.trivial is None:
            return {"transducer": Term(fused_loss(encoder, predictor, output, **shared), 1.0)}
        losses = pruned_loss(
            encoder,
            predictor,
            output,
            trivial_am=encoded.packing.pad(network.trivial.encoder_projection(encoded.rows)),
            trivial_lm=network.trivial.predictor_projection(predicted),
            band_width=criterion.band,
            lm_smoothing=criterion.lm_smoothing,
            **shared,
        )
        warm = criterion.warmed(done)  # the band means little until the trivial joiner has learnt to align
        return {
            "transducer": Term(losses.pruned, FIRST_PRUNED_WEIGHT + (1 - FIRST_PRUNED_WEIGHT) * warm),
            "trivial": Term(losses.trivial, 1 + (criterion.trivial_weight - 1) * warm),
        }


class CtcHead(NamedTuple):
    layer: nn.Linear
    criterion: Criterion

    def terms(self, encoded: Encoded, transcripts: Transcripts, done: float) -> dict[str, Term]:
        criterion = self.criterion
        log_probs = encoded.packing.pad(self.layer(encoded.rows).log_softmax(1, dtype=torch.float32))  # [B, T, V + 1]
        loss = ctc_loss(log_probs, transcripts.labels, encoded.lengths, transcripts.lengths)
        terms = {"ctc": Term(loss, criterion.ctc_weight)}
        if transcripts.views == 2:  # each view learns from the other; padding is zero in both, so it adds nothing
            other = log_probs.detach().roll(len(log_probs) // 2, 0)
            divergence = (other.exp() * (other - log_probs)).sum((1, 2))
            weight = criterion.consistency_weight * criterion.warmed(done - criterion.consistency_start)
            terms["consistency"] = Term(divergence, weight)
        return terms
