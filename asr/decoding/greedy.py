"""Greedy search: each stream has one hypothesis, which always takes the likeliest symbol and duration.

The predictor's output stays the same until a label is written. So a step scores a window of frames at once and skips
to the first label in it, much as label looping does (Bataev et al. 2024).
"""

from collections.abc import Sequence

from numba import njit
from torch import Tensor

from asr.core.topology import FIRST_BLANK, LABEL, LABEL_AT_CAP
from asr.decoding.fusion import Fusion
from asr.decoding.predictor_cache import PredictorCache
from asr.decoding.search import SearchModel
from asr.decoding.state import Arrays, Batch, Beam, Rules
from asr.decoding.transducer import Scored, TransducerSearch
from asr.decoding.transfers import Array

WINDOW_ROWS = 64  # a call of the joint costs about the same up to this many rows
MAX_WINDOW = 8  # frames


class GreedySearch(TransducerSearch):
    """It reads every score on the host, which suits the CPU. `GraphGreedySearch` suits a GPU."""

    def __init__(self, model: SearchModel, max_symbols: int = 10) -> None:
        super().__init__(model, 1, max_symbols, Fusion())
        # TDT may find a blank of duration 0 likeliest, which would be taken again and again.
        blank_moves = self.rules.moves[FIRST_BLANK:]
        blank_moves[blank_moves == 0] = 1

    def new_batch(self, beams: Sequence[Beam], chunks: Sequence[Tensor], cache: PredictorCache) -> Batch:
        jumps = bool(self.model.topology.durations)  # such a topology would leave most of a window unread
        window = 1 if jumps else min(max(WINDOW_ROWS // len(beams), 1), MAX_WINDOW)
        return Batch(beams, chunks, cache, slots=1, window=window)

    def decide(self, batch: Batch, scored: Scored) -> None:
        symbols = scored.symbols.cpu().numpy()
        durations = scored.host_durations()
        _take_likeliest(batch.arrays, symbols, durations, self.rules)


@njit(cache=True)
def _take_likeliest(arrays: Arrays, symbols: Array, durations: Array, rules: Rules) -> None:
    """Walk each stream through its window, up to and including its first label."""
    for stream in arrays.streams:
        hypothesis = arrays.hypotheses[stream.first_slot]
        for row in range(stream.first_row, stream.end_row):
            symbol = _argmax(symbols[row])
            duration = _argmax(durations[row])
            hypothesis.score += symbols[row, symbol] + durations[row, duration]
            hypothesis.model_score = hypothesis.score

            is_label = symbol < rules.vocab_size
            if is_label:
                move = LABEL_AT_CAP if stream.written + 1 >= rules.max_symbols else LABEL
                hypothesis.label = symbol
                hypothesis.label_frame = hypothesis.frame
                hypothesis.label_log_prob = symbols[row, symbol]
                hypothesis.choice = row
            else:
                move = FIRST_BLANK + symbol - rules.vocab_size

            frames = rules.moves[move, duration]
            hypothesis.frame += frames
            stream.frame = hypothesis.frame
            stream.written = 0 if frames else stream.written + 1
            if is_label:
                break  # the later rows were scored before the predictor had read this label


@njit(cache=True)
def _argmax(row: Array) -> int:
    """Quicker than Numba's own, which looks out for NaN."""
    best = 0
    highest = row[0]
    for index in range(1, len(row)):
        if row[index] > highest:
            best = index
            highest = row[index]
    return best
