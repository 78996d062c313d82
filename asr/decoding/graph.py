"""Greedy search that stays on the device.

Its step has fixed shapes and never reads a value on the host: every stream runs the joint and the predictor, and masks
decide what it keeps. CUDA replays a run of such steps as one graph, and the host then reads what they decided.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from asr.core.records import Token
from asr.core.topology import FIRST_BLANK, LABEL, LABEL_AT_CAP
from asr.decoding.greedy import GreedySearch
from asr.decoding.predictor_cache import Predictions, concatenate
from asr.decoding.search import SearchModel
from asr.decoding.state import Beam, Rules
from asr.decoding.transfers import Array, to_device

log = logging.getLogger(__name__)

STEPS_PER_RUN = 16  # the host waits for the device once in so many steps
# Sizes are rounded up to a power of two, and to at least these, so that a few graphs serve every call.
FEWEST_STREAMS = 8
FEWEST_FRAMES_PER_STREAM = 128

_CAPTURING = threading.Lock()  # PyTorch allows a process one capture at a time


class Decisions(NamedTuple):
    """What each stream did in each step: [steps, streams] on the host, or one step's [streams] on the device."""

    symbol: Any
    symbol_log_prob: Any
    duration_log_prob: Any
    start: Any  # the row of the frames that it read; a stream that has ended decides nothing
    end: Any  # the row that it moved to


class GraphGreedySearch(GreedySearch):
    """It finds what `GreedySearch` finds. On any device but CUDA, the same steps run without a graph."""

    def __init__(self, model: SearchModel, max_symbols: int = 10) -> None:
        super().__init__(model, max_symbols)
        self._loops: dict[int, DeviceLoop] = {}  # by their number of streams
        self._lock = threading.Lock()  # a loop's tensors serve one call at a time

    def search_chunks(self, beams: Sequence[Beam], chunks: Sequence[Tensor]) -> None:
        frames = torch.cat(list(chunks))
        lengths = np.array([chunk.shape[0] for chunk in chunks])
        end_rows = lengths.cumsum()
        # A stream's frame t is row origin + t of `frames`.
        origins = end_rows - lengths - [beam.received for beam in beams]
        first_rows = origins + [beam.hypotheses["frame"][0] for beam in beams]
        predictions = concatenate([beam.predictions for beam in beams])
        with self._lock:
            loop = self._loop_for(len(beams), frames)
            decisions, predictions = loop.search(frames, first_rows, end_rows, predictions)

        decided = decisions.start < end_rows
        scores = np.where(decided, decisions.symbol_log_prob + decisions.duration_log_prob, 0).sum(0)
        next_frames = decisions.end[-1].astype(np.int64) - origins
        tokens = _tokens(decisions, decided & (decisions.symbol < self.rules.vocab_size), origins)
        parts = [part.split(1) for part in predictions]
        for index, beam in enumerate(beams):
            beam.hypotheses = beam.hypotheses.copy()
            hypothesis = beam.hypotheses[0]
            hypothesis["frame"] = next_frames[index]
            hypothesis["score"] += scores[index]
            hypothesis["model_score"] = hypothesis["score"]
            beam.received += chunks[index].shape[0]
            beam.predictions = tuple(part[index] for part in parts)
            beam.tokens = [beam.tokens[0] + tokens[index]]

    def _loop_for(self, streams: int, frames: Tensor) -> "DeviceLoop":
        """The loop kept from an earlier call, unless it has too little room for these frames."""
        streams = _round_up(streams, FEWEST_STREAMS)
        if streams not in self._loops or len(self._loops[streams].frames) < len(frames):
            rows = _round_up(len(frames), streams * FEWEST_FRAMES_PER_STREAM)
            room = frames.new_zeros(rows, frames.shape[1])
            self._loops[streams] = DeviceLoop(self.model, self.rules, room, [self.first_prediction] * streams)
        return self._loops[streams]


def _round_up(size: int, least: int) -> int:
    return max(1 << (size - 1).bit_length(), least)


def _tokens(decisions: Decisions, wrote: Array, origins: Array) -> list[tuple[Token, ...]]:
    """Each stream's tokens, from the steps in which it `wrote` a label."""
    streams, steps = np.nonzero(wrote.T)
    labels = decisions.symbol[steps, streams].astype(np.int64)
    starts = decisions.start[steps, streams].astype(np.int64) - origins[streams]
    ends = np.maximum(decisions.end[steps, streams].astype(np.int64) - origins[streams], starts + 1)
    log_probs = decisions.symbol_log_prob[steps, streams]
    tokens = tuple(map(Token, labels.tolist(), starts.tolist(), ends.tolist(), log_probs.tolist()))
    counts = wrote.sum(0)
    return [tokens[end - count : end] for count, end in zip(counts.tolist(), counts.cumsum().tolist(), strict=True)]


class DeviceLoop:
    """The steps for a fixed number of streams. A graph refers to addresses, so all state here changes in place."""

    def __init__(self, model: SearchModel, rules: Rules, frames: Tensor, predictions: Sequence[Predictions]) -> None:
        self.model = model
        self.rules = rules
        self.frames = frames  # room for the chunks of all streams, end to end
        self.predictions = concatenate(predictions)
        self.moves = to_device(rules.moves, frames.device)
        self.row = frames.new_zeros(len(predictions), dtype=torch.int64)  # of `frames`, that each stream reads next
        self.end_row = torch.zeros_like(self.row)
        self.written = torch.zeros_like(self.row)  # labels on the present frame
        self.decisions = frames.new_zeros(len(Decisions._fields), STEPS_PER_RUN, len(predictions), dtype=torch.float64)
        self._replay: Callable[[], None] | None = None
        self._wants_graph = has_graphs(frames.device)

    def search(
        self, frames: Tensor, first_rows: Array, end_rows: Array, predictions: Predictions
    ) -> tuple[Decisions, Predictions]:
        """Take each stream from its first row of `frames` to its end row. Returns its steps and its last prediction."""
        streams = len(first_rows)
        spare = (0, len(self.row) - streams)  # those streams end at row 0, so they never move
        self.frames[: len(frames)] = frames
        self.row.copy_(to_device(np.pad(first_rows, spare), frames.device))
        self.end_row.copy_(to_device(np.pad(end_rows, spare), frames.device))
        self.written.zero_()
        for own, given in zip(self.predictions, predictions, strict=True):
            own[:streams] = given
        if self._wants_graph:
            self._wants_graph = False
            self._replay = self._checked_graph()

        runs = []
        while True:
            (self._replay or self._run)()
            runs.append(self.decisions.to("cpu", copy=True).numpy()[:, :, :streams])
            if (Decisions(*runs[-1]).end[-1] >= end_rows).all():
                break
        return Decisions(*np.concatenate(runs, 1)), tuple(part[:streams].clone() for part in self.predictions)

    def _run(self) -> None:
        steps = [self._step() for _ in range(STEPS_PER_RUN)]
        for field, values in zip(self.decisions, zip(*steps, strict=True), strict=True):
            field.copy_(torch.stack(values))

    def _step(self) -> Decisions:
        blank = self.rules.vocab_size
        start = self.row.clone()
        active = start < self.end_row
        encoder = self.frames.index_select(0, start * active)
        symbols, durations = self.model.topology.log_probs(self.model.join(encoder, self.predictions[0]))
        symbol_log_prob, symbol = symbols.max(1)
        if durations is None:
            durations = torch.zeros_like(symbols[:, :1])
        duration_log_prob, duration = durations.max(1)

        is_label = symbol < blank
        label_move = torch.where(self.written >= self.rules.max_symbols - 1, LABEL_AT_CAP, LABEL)
        move = torch.where(is_label, label_move, symbol + (FIRST_BLANK - blank))
        frames = self.moves[move, duration] * active
        end = start + frames
        self.row.copy_(end)
        self.written.add_(1).mul_(frames == 0)

        wrote = is_label & active
        output, state = self.model.predict(symbol.clamp(max=blank), self.predictions[1:])
        for old, new in zip(self.predictions, (output, *state), strict=True):
            torch.where(wrote.view(-1, *[1] * (old.ndim - 1)), new, old, out=old)
        return Decisions(symbol, symbol_log_prob, duration_log_prob, start, end)

    def _checked_graph(self) -> Callable[[], None] | None:
        """A replay of `_run`, if it can be captured and then decides as `_run` does. The state is left as it was."""
        state = [self.row, self.written, *self.predictions]
        saved = [part.clone() for part in state]

        def trial(run: Callable[[], None]) -> Tensor:
            self.decisions.zero_()
            run()
            for part, before in zip(state, saved, strict=True):
                part.copy_(before)
            return self.decisions.clone()

        expected = trial(self._run)  # this also lets CUDA's libraries set themselves up, which a capture forbids
        try:
            replay = capture(self._run, self.frames.device)
            torch.testing.assert_close(trial(replay), expected, rtol=0, atol=1e-2, equal_nan=True)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:  # such as a predictor that reads a value on the host
            cause = str(error).strip().partition("\n")[0]
            log.warning("greedy search cannot use a CUDA graph, so it takes the same steps more slowly: %s", cause)
            return None
        return replay


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def capture(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Record the kernels that `work` launches on `device`, and return a function that launches them again."""
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(device)  # or else PyTorch would take one of the first device that it ever used
    # Other threads may use the GPU meanwhile, which would spoil a capture that watched them all. The outer `stream`
    # restores the current one even after a capture that failed.
    recording = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
    with _CAPTURING, torch.cuda.device(device), torch.cuda.stream(stream), recording:
        work()

    def replay() -> None:
        with torch.cuda.device(device):
            graph.replay()

    return replay
