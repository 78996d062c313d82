"""Batched greedy and beam search, for every topology.

Each hypothesis carries its next frame. A step scores those on a stream's earliest frame, for all streams in one
joint call, and the predictor then reads all the new labels at once.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from asr.core.records import Hypothesis, Token
from asr.decoding import kernels
from asr.decoding.fusion import Fused, Fusion
from asr.decoding.kernels import Array
from asr.decoding.predictor_cache import Predictions, PredictorTable
from asr.decoding.search import MAX_SYMBOLS_LIMIT, Search, SearchModel, check_range

# Every so many frames, hypotheses that differ from the best in labels older than this are dropped. Variants of one
# old word would otherwise fill the beam for good, and the word would never become stable.
HORIZON = 512


@dataclass(slots=True)
class Beam:
    """A stream between calls. It shares nothing that can change with any other."""

    fusion: Fusion
    position: tuple[int, ...]  # the fields of kernels.STREAM
    hypotheses: Array  # best first; the three below are in the same order
    predictions: Predictions
    tokens: list[tuple[Token, ...]]
    fused: list[Fused]

    @property
    def received(self) -> int:
        return self.position[3]

    def keep(self, chosen: list[int]) -> None:
        if len(chosen) < len(self.tokens):
            self.hypotheses, self.predictions = self.hypotheses[chosen], tuple(p[chosen] for p in self.predictions)
            self.tokens, self.fused = [self.tokens[i] for i in chosen], [self.fused[i] for i in chosen]
            self.position = len(chosen), int(self.hypotheses["frame"].min()), *self.position[2:]


class Batch:
    """Streams that advance together, as the kernels' arrays. The first nodes are the roots, one for each slot."""

    def __init__(self, beams: Sequence[Beam], chunks: Sequence[Tensor], width: int) -> None:
        self.frames = torch.cat(list(chunks))
        self.streams = np.array([beam.position for beam in beams], kernels.STREAM)
        lengths = np.array([chunk.shape[0] for chunk in chunks])
        self.streams["received"] += lengths
        self.streams["origin"] = lengths.cumsum() - self.streams["received"]
        self.flat = np.zeros(len(beams) * width, kernels.HYPOTHESIS)
        self.beams, self.rows = self.flat.reshape(-1, width), self.flat["row"]
        self.flat[self.alive()] = np.frombuffer(b"".join(beam.hypotheses.data for beam in beams), kernels.HYPOTHESIS)
        self.flat["node"] = np.arange(len(self.flat))
        self.nodes, self.used = np.zeros(32 * len(self.flat), kernels.NODE), len(self.flat)
        self.nodes["parent"] = -1
        self.fusions = [beam.fusion for beam in beams]
        self.fuses = any(fusion.scores_labels for fusion in self.fusions)
        self.fused = [fused for beam in beams for fused in (beam.fused + beam.fused[:1] * width)[:width]]  # by node

    def alive(self) -> Array:
        return np.flatnonzero(np.arange(self.beams.shape[1]) < self.streams["size"][:, None])


class TransducerSearch(Search[Beam]):
    def __init__(self, model: SearchModel, width: int, max_symbols: int, fusion: Fusion) -> None:
        self.model, self.width, self.fusion, self.table = model, width, fusion, PredictorTable(model)
        topology, limit = model.topology, check_range("max_symbols", max_symbols, MAX_SYMBOLS_LIMIT)
        moves = np.array([(model.vocab_size, topology.label_step, limit, fusion.blank_penalty)], kernels.MOVES)[0]
        self.moves = np.array(topology.blank_steps), np.array(topology.added_steps), moves
        self._empty = np.array([(0, 0, 0, 0, 1, 0, -1, 0, 0, -1)], kernels.HYPOTHESIS)

    def window(self, streams: int) -> int:
        """How many frames a step scores for each hypothesis."""
        return 1

    @abstractmethod
    def decide(self, batch: Batch, due: Array, symbols: Array, durations: Array, predictor: Tensor) -> int:
        """Move the due hypotheses on. Returns how many nodes are then in use."""

    def start(self, fusion: Fusion | None = None) -> Beam:
        fusion = fusion or self.fusion
        return Beam(fusion, (1, 0, 0, 0, 0), self._empty, self.table.start, [()], [fusion.start])

    @torch.inference_mode()
    def advance(self, streams: Sequence[Beam], chunks: Sequence[Tensor]) -> None:
        pending = list(zip(streams, chunks, strict=True))
        while pending := [(beam, chunk) for beam, chunk in pending if chunk.shape[0]]:
            beams, parts, rest = [beam for beam, _ in pending], [], []
            for beam, chunk in pending:
                room = HORIZON - beam.received % HORIZON
                parts.append(chunk if chunk.shape[0] <= room else chunk[:room])
                rest += [(beam, chunk[room:])] if chunk.shape[0] > room else []
            self._run(beams, Batch(beams, parts, self.width))
            for beam in beams:
                if beam.received % HORIZON == 0:
                    old = [token.label for token in beam.tokens[0] if token.start < beam.received - HORIZON]
                    beam.keep([i for i, t in enumerate(beam.tokens) if [x.label for x in t[: len(old)]] == old])
            pending = rest

    def _run(self, beams: Sequence[Beam], batch: Batch) -> None:
        model, table, window = self.model, self.table, self.window(len(beams))
        batch.rows[batch.alive()] = table.add(tuple(map(torch.cat, zip(*(b.predictions for b in beams), strict=True))))
        due = np.empty((3, len(batch.flat) * window), np.int64)
        no_durations = np.zeros((due.shape[1], 1), np.float32)
        while count := kernels.find_due(batch.streams, batch.beams, window, due):
            frame_rows, predictor_rows = torch.from_numpy(due[:2, :count]).to(batch.frames.device).unbind()
            predictor = table.columns[0].index_select(0, predictor_rows)
            symbols, durations = model.topology.log_probs(
                model.join(batch.frames.index_select(0, frame_rows), predictor)
            )
            if batch.used + len(batch.flat) > len(batch.nodes):
                batch.nodes = np.resize(batch.nodes, 2 * len(batch.nodes))
            added = no_durations if durations is None else durations.numpy(force=True)
            first, batch.used = batch.used, self.decide(batch, due, symbols.numpy(force=True), added, predictor)
            if batch.used > first:
                slots, steps = kernels.predictor_steps(batch.flat, batch.nodes, first, batch.used, model.vocab_size)
                batch.rows[slots] = table.extend(steps.tolist())
            if table.is_full(len(batch.flat)):
                needed = table.take(torch.from_numpy(batch.rows[batch.alive()]))
                table.clear()
                batch.rows[batch.alive()] = table.add(needed)
        self._hand_back(beams, batch)

    def _hand_back(self, beams: Sequence[Beam], batch: Batch) -> None:
        alive, sizes = batch.flat[batch.alive()], batch.streams["size"].tolist()
        leaves = alive["node"].copy()
        path, ends, roots = kernels.trace(batch.nodes["parent"], leaves)
        distinct, places = np.unique(path, return_inverse=True)  # a beam's hypotheses share most of their tokens
        made = list(map(Token._make, zip(*(batch.nodes[f][distinct].tolist() for f in Token._fields), strict=True)))
        tokens, bounds = tuple(map(made.__getitem__, places.tolist())), [0, *ends.tolist()]
        slots, nodes = (roots % self.width).tolist(), (leaves if batch.fuses else roots).tolist()
        parts = (part.split(sizes) for part in self.table.take(torch.from_numpy(alive["row"].copy())))
        first = 0
        for beam, position, *predictions in zip(beams, batch.streams.tolist(), *parts, strict=True):
            own = range(first, first := first + position[0])
            beam.position, beam.hypotheses, beam.predictions = position, alive[own.start : first], tuple(predictions)
            beam.tokens = [beam.tokens[slots[i]] + tokens[bounds[i] : bounds[i + 1]] for i in own]
            beam.fused = [batch.fused[nodes[i]] for i in own]

    def results(self, stream: Beam) -> list[Hypothesis]:
        return [hypothesis for hypothesis, _ in self._ranked(stream)]

    def settle(self, stream: Beam, now: bool = False) -> tuple[Token, ...]:
        """Remove and return the tokens on which all hypotheses agree. With `now`, only the best is kept."""
        if now:
            stream.keep([self._ranked(stream)[0][1]])
        agreed = stream.tokens[0]
        if len(stream.tokens) > 1:
            columns = zip(*stream.tokens, strict=False)
            agreed = tuple(c[0] for c in takewhile(lambda c: len({token.label for token in c}) == 1, columns))
        stream.tokens = [tokens[len(agreed) :] for tokens in stream.tokens]
        return agreed

    def _ranked(self, stream: Beam) -> list[tuple[Hypothesis, int]]:
        """At the end, how far a last jump went no longer tells hypotheses apart."""
        merged: dict[int, tuple[float, float, float, int]] = {}
        for index, (score, model, best, _, key, *_) in enumerate(stream.hypotheses.tolist()):
            if old := merged.get(key):
                score, model = float(np.logaddexp(old[0], score)), float(np.logaddexp(old[1], model))
                best, index = (best, index) if best > old[2] else old[2:]
            merged[key] = score, model, best, index
        ranked = [
            (Hypothesis(stream.tokens[index], stream.fusion.scores(stream.fused[index], score, model)), index)
            for score, model, _, index in merged.values()
        ]
        return sorted(ranked, key=lambda pair: -pair[0].score) if len(ranked) > 1 else ranked
