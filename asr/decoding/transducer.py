"""The loop that greedy and beam search share, for every topology.

Each hypothesis carries the next frame that it will read, since TDT and big blanks let hypotheses jump by different
amounts. Those on a stream's earliest frame are *due*, and the others wait. One step, for all streams at once:

1. The joint scores the due hypotheses.
2. `decide`, which each search defines, moves them on by a blank or a label.
3. The predictor reads the labels that were written.
"""

from abc import abstractmethod
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asr.core.records import Hypothesis, Token
from asr.decoding.fusion import Fusion
from asr.decoding.predictor_cache import PredictorCache, first_prediction
from asr.decoding.search import MAX_SYMBOLS_LIMIT, Search, SearchModel, check_range
from asr.decoding.state import Batch, Beam, Rules, empty_hypothesis
from asr.decoding.transfers import Array, take_rows

# Every so many frames, hypotheses that differ from the best in labels older than this are dropped. Variants of one
# old word would otherwise fill the beam for good, and the word would never become stable.
HORIZON = 512


class Scored(NamedTuple):
    """What the model says of a step's n due rows, on its device."""

    symbols: Tensor  # log-probabilities [n, labels + blanks]
    durations: Tensor | None  # TDT's log-probabilities [n, durations]
    predictor: Tensor  # the outputs [n, H] that the joint was given

    def host_durations(self) -> Array:
        """A topology that predicts no durations has one class, which is certain."""
        if self.durations is None:
            return np.zeros((self.symbols.shape[0], 1), np.float32)
        return self.durations.cpu().numpy()


class _Ending(NamedTuple):
    """The hypotheses with the same labels, summed."""

    score: float
    model_score: float
    place: int  # in the beam, of the one with the likeliest alignment
    best_alignment: float  # that alignment's score, with its promise


class TransducerSearch(Search[Beam]):
    def __init__(self, model: SearchModel, width: int, max_symbols: int, fusion: Fusion) -> None:
        self.model = model
        self.width = width
        self.fusion = fusion
        self.rules = Rules(
            moves=np.array(model.topology.moves),
            vocab_size=model.vocab_size,
            width=width,
            max_symbols=check_range("max_symbols", max_symbols, MAX_SYMBOLS_LIMIT),
            blank_penalty=float(fusion.blank_penalty),
        )
        self.first_prediction = first_prediction(model)
        self._empty_hypothesis = empty_hypothesis()
        # A call takes a cache out while it runs, so no two threads ever hold the same one.
        self._idle_caches: SimpleQueue[PredictorCache] = SimpleQueue()

    @abstractmethod
    def new_batch(self, beams: Sequence[Beam], chunks: Sequence[Tensor], cache: PredictorCache) -> Batch:
        """A batch with the slots and the window that this search needs."""

    @abstractmethod
    def decide(self, batch: Batch, scored: Scored) -> None:
        """Move the due hypotheses on. Each one that writes a label gets a `choice` other than NONE."""

    def start(self, fusion: Fusion | None = None) -> Beam:
        fusion = fusion or self.fusion
        return Beam(
            fusion=fusion,
            received=0,
            hypotheses=self._empty_hypothesis,
            predictions=self.first_prediction,
            tokens=[()],
            fused=[fusion.start],
        )

    @torch.inference_mode()
    def advance(self, streams: Sequence[Beam], chunks: Sequence[Tensor]) -> None:
        """Chunks are cut at each multiple of HORIZON, so that results do not depend on where the caller cut them."""
        pending = [(beam, chunk) for beam, chunk in zip(streams, chunks, strict=True) if chunk.shape[0]]
        while pending:
            beams = [beam for beam, _ in pending]
            parts = []
            later = []
            for beam, chunk in pending:
                room = HORIZON - beam.received % HORIZON
                if chunk.shape[0] <= room:
                    parts.append(chunk)
                else:
                    parts.append(chunk[:room])
                    later.append((beam, chunk[room:]))
            self.search_chunks(beams, parts)
            for beam in beams:
                if beam.received % HORIZON == 0:
                    _drop_old_doubts(beam)
            pending = later

    def search_chunks(self, beams: Sequence[Beam], chunks: Sequence[Tensor]) -> None:
        """Take steps until every hypothesis has passed the end of its stream's chunk."""
        try:
            cache = self._idle_caches.get_nowait()
        except Empty:
            cache = PredictorCache(self.model, self.first_prediction)
        batch = self.new_batch(beams, chunks, cache)
        while rows := batch.find_due():
            self.decide(batch, self._score(batch, rows))
            batch.record_labels(self.rules.vocab_size)
        batch.update_beams()
        self._idle_caches.put(cache)

    def _score(self, batch: Batch, rows: int) -> Scored:
        encoder = take_rows(batch.frames, batch.arrays.due_frames[:rows])
        predictor = batch.cache.outputs(batch.arrays.due_predictions[:rows])
        symbols, durations = self.model.topology.log_probs(self.model.join(encoder, predictor))
        return Scored(symbols, durations, predictor)

    def results(self, stream: Beam) -> list[Hypothesis]:
        return [hypothesis for hypothesis, _ in _ranked(stream)[: self.width]]

    def settle(self, stream: Beam, now: bool = False) -> tuple[Token, ...]:
        """Remove and return the first tokens, on which all hypotheses agree. With `now`, only the best is kept."""
        if now:
            _, place = _ranked(stream)[0]
            stream.keep([place])
        best, *others = stream.tokens
        agreed = min((_shared_length(best, other) for other in others), default=len(best))
        stream.tokens = [tokens[agreed:] for tokens in stream.tokens]
        return best[:agreed]


def _shared_length(first: Sequence[Token], second: Sequence[Token]) -> int:
    """For how many tokens the two begin with the same labels."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one.label != other.label:
            return index
    return min(len(first), len(second))


def _drop_old_doubts(beam: Beam) -> None:
    """Keep the hypotheses that agree with the best one on all labels from before the last HORIZON frames."""
    old = [token for token in beam.tokens[0] if token.start < beam.received - HORIZON]
    beam.keep([place for place, tokens in enumerate(beam.tokens) if _shared_length(old, tokens) == len(old)])


def _ranked(beam: Beam) -> list[tuple[Hypothesis, int]]:
    """The results, best first, each with its place in the beam.

    At the end it no longer matters how far a last jump went, so hypotheses with the same labels are summed.
    """
    endings: dict[int, _Ending] = {}
    columns = [beam.hypotheses[name].tolist() for name in ("key", "score", "model_score", "best_alignment", "promise")]
    for place, (key, score, model_score, best_alignment, promise) in enumerate(zip(*columns, strict=True)):
        ending = _Ending(score, model_score, place, best_alignment + promise)
        if other := endings.get(key):
            likelier = ending if ending.best_alignment > other.best_alignment else other
            ending = likelier._replace(
                score=float(np.logaddexp(other.score, score)),
                model_score=float(np.logaddexp(other.model_score, model_score)),
            )
        endings[key] = ending

    results = []
    for ending in endings.values():
        scores = beam.fusion.final_scores(beam.fused[ending.place], ending.score, ending.model_score)
        results.append((Hypothesis(beam.tokens[ending.place], scores), ending.place))
    return sorted(results, key=lambda result: -result[0].score)
