"""Beam search with fusion. With one label per frame it is modified beam search (Kang et al. 2022)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.decoding.beam_step import drop_hopeless_labels, expand_merge_prune, step_without_fusion
from asr.decoding.evidence import beam_hears_speech
from asr.decoding.fusion import LEAST_LOG_PROB, SHORTLIST, Fusion
from asr.decoding.ledger import Bonuses, Questions
from asr.decoding.predictor_cache import PredictorCache
from asr.decoding.search import BEAM_LIMIT, SearchModel, check_range
from asr.decoding.shortlist import make_shortlist
from asr.decoding.state import NONE, Batch, Beam
from asr.decoding.transducer import Scored, TransducerSearch


class BeamSearch(TransducerSearch):
    merge = "log-sum over alignments with the same labels and next frame, before pruning"

    def __init__(self, model: SearchModel, beam: int = 4, max_symbols: int = 1, fusion: Fusion | None = None) -> None:
        super().__init__(model, check_range("beam", beam, BEAM_LIMIT), max_symbols, fusion or Fusion())
        if self.fusion.ilm_weight and not model.topology.hat:
            raise InputError("decoder.ilm_weight subtracts a HAT model's internal LM, and this model is not one")

    def new_batch(self, beams: Sequence[Beam], chunks: Sequence[Tensor], cache: PredictorCache) -> Batch:
        """With scorers, as many hypotheses again may be kept for their promise."""
        has_scorers = any(beam.fusion.scorers for beam in beams)
        return Batch(beams, chunks, cache, slots=2 * self.width if has_scorers else self.width, window=1)

    def decide(self, batch: Batch, scored: Scored) -> None:
        if batch.fuses:
            self._decide_with_fusion(batch, scored)
        elif scored.symbols.is_cpu:  # the same as below, in one compiled call
            step_without_fusion(batch.arrays, scored.symbols.numpy(), scored.host_durations(), self.rules)
        else:
            shortlist, _ = make_shortlist(batch, scored, self.rules.vocab_size, self.width, prior=None)
            nothing = np.zeros(shortlist.labels.shape)
            expand_merge_prune(batch.arrays, shortlist, Bonuses(nothing, nothing, nothing.astype(np.int64)), self.rules)

    def _decide_with_fusion(self, batch: Batch, scored: Scored) -> None:
        """Scorers can lift a less likely label into the beam, so the shortlist is longer."""
        likeliest = min(max(self.width, SHORTLIST), self.rules.vocab_size)
        prior = self._internal_lm(scored.predictor) if self.fusion.ilm_weight else None
        shortlist, priors = make_shortlist(batch, scored, self.rules.vocab_size, likeliest, prior)
        extra = slice(self.width, likeliest)
        shortlist.labels[:, extra][shortlist.label_scores[:, extra] < LEAST_LOG_PROB] = NONE
        drop_hopeless_labels(batch.arrays, shortlist, batch.ledger.margin)

        ilm = np.zeros(shortlist.labels.shape)
        if priors is not None:
            ilm -= self.fusion.ilm_weight * np.nan_to_num(priors, neginf=0)  # a barred label has no prior
        slots = batch.arrays.due_slots[: len(ilm)]
        questions = Questions(
            streams=slots // batch.slots,
            nodes=batch.arrays.hypotheses["node"][slots],
            heard=beam_hears_speech(batch.arrays, shortlist.blank_scores),
            labels=shortlist.labels,
            ilm=ilm,
        )
        expand_merge_prune(batch.arrays, shortlist, batch.ledger.ask(questions), self.rules)
        batch.ledger.extend(questions, batch.arrays.hypotheses["choice"][batch.writers()])

    def _internal_lm(self, predictor: Tensor) -> Tensor:
        """The labels' log-probabilities with no acoustic evidence (Variani et al. 2020)."""
        logits = self.model.join(torch.zeros_like(predictor), predictor)
        return logits[:, : self.rules.vocab_size].log_softmax(1)
