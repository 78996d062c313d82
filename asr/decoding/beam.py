"""Beam search with fusion. With one label per frame it is modified beam search (Kang et al. 2022)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.decoding import kernels
from asr.decoding.fusion import SHORTLIST, Fusion
from asr.decoding.kernels import Array
from asr.decoding.search import BEAM_LIMIT, SearchModel, check_range
from asr.decoding.transducer import Batch, TransducerSearch


class BeamSearch(TransducerSearch):
    merge = "log-sum over alignments with the same labels and next frame, before pruning"

    def __init__(self, model: SearchModel, beam: int = 4, max_symbols: int = 1, fusion: Fusion | None = None) -> None:
        super().__init__(model, check_range("beam", beam, BEAM_LIMIT), max_symbols, fusion or Fusion())
        if self.fusion.ilm_weight and not model.topology.hat:
            raise InputError("decoder.ilm_weight subtracts a HAT model's internal LM, and this model is not one")

    def decide(self, batch: Batch, due: Array, symbols: Array, durations: Array, predictor: Tensor) -> int:
        vocab_size, scored = self.model.vocab_size, (batch.streams, batch.beams, due, symbols)
        rest: tuple[Any, ...] = durations, *self.moves, batch.nodes, batch.used
        if not batch.fuses:
            return kernels.select_unfused(*scored, *rest)
        labels = kernels.shortlist(*scored, vocab_size, min(max(self.width, SHORTLIST), vocab_size))
        ilm = np.zeros(labels.shape)
        if self.fusion.ilm_weight:  # the label distribution with no acoustic evidence (Variani et al. 2020)
            prior = self.model.join(torch.zeros_like(predictor), predictor)[:, :vocab_size].log_softmax(1)
            ilm -= self.fusion.ilm_weight * np.take_along_axis(prior.numpy(force=True), labels, 1)
        rest += labels, ilm + self._bonuses(batch, due[2, : len(labels)], labels)
        used = kernels.select(*scored, *rest)
        for label, _, _, parent, slot, choice, _ in batch.nodes[batch.used : used].tolist():
            batch.fused.append(batch.fusions[slot // self.width].extend(batch.fused[parent], label, ilm.item(choice)))
        return used

    def _bonuses(self, batch: Batch, slots: Array, labels: Array) -> list[list[float]]:
        bonuses = []
        for slot, node, row in zip(slots.tolist(), batch.flat["node"][slots].tolist(), labels.tolist(), strict=True):
            step, states = batch.fusions[slot // self.width].step, batch.fused[node].states
            bonuses.append([step(states, label)[0] if label >= 0 else 0.0 for label in row])
        return bonuses
