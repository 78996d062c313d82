"""Greedy and prefix beam search on the CTC head, to compare the transducer with."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.core.records import Hypothesis, Scores, Token
from asr.decoding.fusion import SHORTLIST, Fused, Fusion
from asr.decoding.kernels import Array
from asr.decoding.search import BEAM_LIMIT, Search, SearchModel, check_range

IMPOSSIBLE = np.full(2, -np.inf)


@dataclass(slots=True)
class CtcGreedyStream:
    last: int  # the symbol of the frame before
    tokens: list[Token] = field(default_factory=list)
    score: float = 0.0
    frame: int = 0


class CtcGreedySearch(Search[CtcGreedyStream]):
    reads_ctc = True

    def __init__(self, model: SearchModel) -> None:
        self.blank = model.vocab_size

    def start(self, fusion: object = None) -> CtcGreedyStream:
        return CtcGreedyStream(self.blank)

    def advance(self, streams: Sequence[CtcGreedyStream], chunks: Sequence[Tensor]) -> None:
        for stream, chunk in zip(streams, chunks, strict=True):
            for log_prob, symbol in zip(*(x.tolist() for x in chunk.float().log_softmax(1).max(1)), strict=True):
                if symbol not in (self.blank, stream.last):
                    stream.tokens.append(Token(symbol, stream.frame, stream.frame + 1, log_prob))
                stream.last, stream.score, stream.frame = symbol, stream.score + log_prob, stream.frame + 1

    def results(self, stream: CtcGreedyStream) -> list[Hypothesis]:
        return [Hypothesis(tuple(stream.tokens), Scores(stream.score))]


@dataclass(slots=True)
class Prefix:
    """Log-probabilities of the alignments that end in a blank and in the last label: [with fusion, without]."""

    tokens: tuple[Token, ...]
    fused: Fused
    blank: Array = field(default_factory=lambda: IMPOSSIBLE)
    label: Array = field(default_factory=lambda: IMPOSSIBLE)

    def either(self) -> Array:
        return np.logaddexp(self.blank, self.label)


@dataclass(slots=True)
class CtcBeamStream:
    fusion: Fusion
    beam: dict[int, Prefix]  # by a hash of the labels
    frame: int = 0


class CtcBeamSearch(Search[CtcBeamStream]):
    reads_ctc, merge = True, "log-sum over alignments with the same labels, before pruning"

    def __init__(self, model: SearchModel, beam: int = 4, fusion: Fusion | None = None) -> None:
        self.blank, self.width, self.fusion = (
            model.vocab_size,
            check_range("beam", beam, BEAM_LIMIT),
            fusion or Fusion(),
        )
        if self.fusion.ilm_weight:
            raise InputError("decoder.ilm_weight subtracts a HAT joint's internal LM, and CTC search uses no joint")

    def start(self, fusion: Fusion | None = None) -> CtcBeamStream:
        fusion = fusion or self.fusion
        return CtcBeamStream(fusion, {0: Prefix((), fusion.start, np.zeros(2))})

    @torch.inference_mode()
    def advance(self, streams: Sequence[CtcBeamStream], chunks: Sequence[Tensor]) -> None:
        for stream, chunk in zip(streams, chunks, strict=True):
            log_probs, count = chunk.float().log_softmax(1), SHORTLIST if stream.fusion.scorers else 0
            likeliest = log_probs[:, : self.blank].topk(min(max(self.width + 1, count), self.blank)).indices.tolist()
            for row, labels in zip(log_probs.cpu().numpy(), likeliest, strict=True):
                self._step(stream, row, labels)

    def _step(self, stream: CtcBeamStream, row: Array, labels: list[int]) -> None:
        fusion, grown = stream.fusion, {key: Prefix(p.tokens, p.fused) for key, p in stream.beam.items()}
        lasts = [prefix.tokens[-1].label if prefix.tokens else self.blank for prefix in stream.beam.values()]
        # Only a likely label, or one that leads to another prefix in the beam, can survive.
        worth = {label: float(row[label]) for label in (*labels, *lasts) if label != self.blank}
        for (key, prefix), last in zip(stream.beam.items(), lasts, strict=True):
            same, either = grown[key], prefix.either()
            same.blank = either + row[self.blank] - (fusion.blank_penalty, 0)
            same.label = np.logaddexp(same.label, prefix.label + row[last])
            for label, log_prob in worth.items():
                bonus = fusion.step(prefix.fused.states, label)[0]
                arriving = (prefix.blank if label == last else either) + np.array([log_prob + bonus, log_prob])
                longer = grown.setdefault(hash((key, label)), Prefix((), fusion.extend(prefix.fused, label)))
                if arriving[0] > longer.either()[0]:  # the label's time is that of its likeliest start
                    longer.tokens = *prefix.tokens, Token(label, stream.frame, stream.frame + 1, log_prob)
                longer.label = np.logaddexp(longer.label, arriving)
        scores = {key: score for key, prefix in grown.items() if (score := prefix.either()[0]) != -np.inf}
        stream.beam = {key: grown[key] for key in heapq.nlargest(self.width, scores, key=scores.__getitem__)}
        stream.frame += 1

    def results(self, stream: CtcBeamStream) -> list[Hypothesis]:
        found = [
            Hypothesis(p.tokens, stream.fusion.scores(p.fused, *p.either().tolist())) for p in stream.beam.values()
        ]
        return sorted(found, key=lambda hypothesis: -hypothesis.score)
