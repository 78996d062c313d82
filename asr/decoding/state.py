"""The state of a transducer search: a `Beam` for each stream between calls, and a `Batch` of them during a call.

A step of a small model takes microseconds, so the bookkeeping is compiled by Numba. It works on NumPy records, whose
fields are listed here. Callers know a stream by its `Beam`; the kernels know it by its STREAM record.

Three tables have rows: the joint's scores in one step (a plain "row"), the batch's frames, and the predictor cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from asr.core.records import Token
from asr.decoding.fusion import Fused, Fusion
from asr.decoding.ledger import open_ledger
from asr.decoding.predictor_cache import Predictions, PredictorCache, concatenate
from asr.decoding.transfers import Array

NONE = -1  # in place of a label or an index

HYPOTHESIS = np.dtype(
    [
        ("score", "f8"),  # log-probability with fusion, summed over the alignments that were merged into it
        ("model_score", "f8"),  # the same sum without fusion
        ("best_alignment", "f8"),  # the score of its likeliest alignment, which gives the tokens their times
        ("promise", "f8"),  # credit for a hotword in progress, which can keep it in the beam but is not in `score`
        ("frame", "i8"),  # the next encoder frame that it reads
        ("key", "i8"),  # a hash of its labels
        ("parent_key", "i8"),  # a hash of all its labels but the last
        ("future", "i8"),  # a hash of its LM's state and its last two labels, or 0 if it may not be recombined
        ("label", "i8"),  # its last label
        ("label_frame", "i8"),  # the frame on which that label was written
        ("label_log_prob", "f8"),
        # NONE, but for a hypothesis that has just written a label and awaits `Batch.record_labels`. It then says where
        # that label's score is: in greedy search the row, and in a shortlist row * columns + column.
        ("choice", "i8"),
        ("node", "i8"),  # its last token, in the batch's tree of tokens
        ("prediction", "i8"),  # its row in the `PredictorCache`
    ]
)
STREAM = np.dtype(
    [
        ("first_slot", "i8"),  # its hypotheses are `size` slots of the batch from here, by `score`
        ("size", "i8"),
        ("frame", "i8"),  # the earliest frame of its hypotheses; a jump can put it past `received`
        ("written", "i8"),  # how many labels have been written on that frame
        ("received", "i8"),  # how many frames it has been given, in this call and before
        ("origin", "i8"),  # its frame t is row origin + t of the batch's frames
        ("first_row", "i8"),  # in this step, the joint scores it in the rows from first_row to before end_row
        ("end_row", "i8"),
    ]
)
# Tokens form a tree, so that hypotheses which fork share their past.
NODE = np.dtype([("label", "i8"), ("start", "i8"), ("end", "i8"), ("log_prob", "f8"), ("parent", "i8")])


class Rules(NamedTuple):
    """A search's settings, as the kernels take them."""

    moves: Array  # `Topology.moves`: the frames to advance, by [LABEL, LABEL_AT_CAP or FIRST_BLANK + n, duration]
    vocab_size: int
    width: int
    max_symbols: int  # labels on one frame
    blank_penalty: float


def empty_hypothesis() -> Array:
    """An array of one hypothesis, which has no labels and stands on frame 0."""
    hypotheses = np.zeros(1, HYPOTHESIS)
    hypotheses["key"] = 1  # no hypothesis is its own parent
    hypotheses["label"] = NONE
    hypotheses["choice"] = NONE
    return hypotheses


@dataclass(slots=True)
class Beam:
    """One stream between calls. Its last four fields have an entry for each hypothesis, best first.

    Search replaces those fields and never changes them in place, so streams can share them.
    """

    fusion: Fusion
    received: int  # frames so far
    hypotheses: Array  # of HYPOTHESIS
    predictions: Predictions
    tokens: list[tuple[Token, ...]]
    fused: list[Fused]

    def keep(self, chosen: list[int]) -> None:
        """Drop all hypotheses but those at these places."""
        if len(chosen) == len(self.tokens):
            return
        self.hypotheses = self.hypotheses[chosen]
        self.predictions = concatenate([tuple(part[i : i + 1] for part in self.predictions) for i in chosen])
        self.tokens = [self.tokens[i] for i in chosen]
        self.fused = [self.fused[i] for i in chosen]


class Arrays(NamedTuple):
    """The part of a `Batch` that kernels work on. The last three have an entry for each row that a step scores."""

    streams: Array  # of STREAM
    hypotheses: Array  # of HYPOTHESIS, in equally many slots for each stream
    due_slots: Array  # which hypothesis the row scores
    due_frames: Array  # on which row of the batch's frames
    due_predictions: Array  # with which row of the predictor cache


class Batch:
    """Streams that advance together through one chunk each.

    Each stream gets room for `slots` hypotheses. A step scores a hypothesis on up to `window` frames.
    """

    def __init__(
        self, beams: Sequence[Beam], chunks: Sequence[Tensor], cache: PredictorCache, slots: int, window: int
    ) -> None:
        self.beams = beams
        self.cache = cache
        self.slots = slots
        self.window = window
        self.frames = torch.cat(list(chunks))
        self.fuses = any(beam.fusion.scores_labels for beam in beams)

        streams = np.zeros(len(beams), STREAM)
        streams["size"] = [len(beam.tokens) for beam in beams]
        streams["received"] = [beam.received for beam in beams]
        hypotheses = np.zeros(len(beams) * slots, HYPOTHESIS)
        hypotheses["choice"] = NONE
        due = np.empty((3, len(hypotheses) * window), np.int64)
        self.arrays = Arrays(streams, hypotheses, due_slots=due[0], due_frames=due[1], due_predictions=due[2])
        self._predictions = hypotheses["prediction"]
        # np.concatenate is many times slower than this on records.
        given = np.frombuffer(b"".join(beam.hypotheses.data for beam in beams), HYPOTHESIS)
        _lay_out(self.arrays, given, np.array([chunk.shape[0] for chunk in chunks]))
        self._predictions[_live_slots(streams)] = cache.add(concatenate([beam.predictions for beam in beams]))

        # The first nodes are roots. Each stands for the tokens that a hypothesis had before this call.
        self.nodes = np.zeros(32 * len(hypotheses), NODE)
        self.nodes["parent"] = NONE
        self._node_count = len(given)
        self._root_tokens = [tokens for beam in beams for tokens in beam.tokens]
        # It has an entry for each root. It grows with the tree only if the batch `fuses`.
        self.ledger = open_ledger([beam.fusion for beam in beams], [fused for beam in beams for fused in beam.fused])
        self._writers = np.empty(len(hypotheses), np.int64)
        self._extensions = np.empty(len(hypotheses), np.int64)

    def find_due(self) -> int:
        """List the hypotheses on each stream's earliest frame in the `due_` arrays. Returns how many rows that is."""
        return _find_due(self.arrays, self.window)

    def record_labels(self, vocab_size: int) -> None:
        """Add the labels that a step wrote to the tree of tokens, and let the predictor read them."""
        hypotheses = self.arrays.hypotheses
        count = _add_nodes(hypotheses, self.nodes, self._node_count, vocab_size, self._writers, self._extensions)
        if not count:
            return
        self._node_count += count
        if self._node_count + len(hypotheses) > len(self.nodes):  # leave room for the next step
            self.nodes = np.resize(self.nodes, 2 * len(self.nodes))
        self._predictions[self._writers[:count]] = self.cache.extend(self._extensions[:count].tolist())
        if self.cache.is_full(len(hypotheses)):
            live = _live_slots(self.arrays.streams)
            self._predictions[live] = self.cache.keep_only(self._predictions[live])

    def writers(self) -> Array:
        """The slots of the hypotheses whose labels `record_labels` has yet to record, in the order that it will."""
        return np.flatnonzero(self.arrays.hypotheses["choice"] != NONE)

    def update_beams(self) -> None:
        """Write the streams' new state into their beams."""
        streams = self.arrays.streams
        live = _live_slots(streams)
        hypotheses = self.arrays.hypotheses.take(live)
        leaves = hypotheses["node"].copy()
        tokens, roots = self._tokens(leaves)
        fused = self.ledger.at(leaves.tolist() if self.fuses else roots)
        sizes = streams["size"].tolist()
        parts = [part.split(sizes) for part in self.cache.take(self._predictions[live])]

        end = 0
        for index, received in enumerate(streams["received"].tolist()):
            own = slice(end, end + sizes[index])
            end = own.stop
            beam = self.beams[index]
            beam.received = received
            beam.hypotheses = hypotheses[own]
            beam.predictions = tuple(part[index] for part in parts)
            beam.tokens = tokens[own]
            beam.fused = fused[own]

    def _tokens(self, leaves: Array) -> tuple[list[tuple[Token, ...]], list[int]]:
        """All the tokens that lead to each of these nodes, and the root that they grew from."""
        paths, ends, roots = _trace(self.nodes, leaves)
        # A beam's hypotheses share most of their tokens, so each is made once.
        distinct, places = np.unique(paths, return_inverse=True)
        columns = [self.nodes[name][distinct].tolist() for name in Token._fields]
        made = list(map(Token._make, zip(*columns, strict=True)))
        new_tokens = tuple(map(made.__getitem__, places.tolist()))

        tokens = []
        start = 0
        for root, end in zip(roots.tolist(), ends.tolist(), strict=True):
            tokens.append(self._root_tokens[root] + new_tokens[start:end])
            start = end
        return tokens, roots.tolist()


@njit(cache=True)
def _lay_out(arrays: Arrays, given: Array, chunk_lengths: Array) -> None:
    """Put the `given` hypotheses into their streams' slots, and tell each stream where its new frames are."""
    slots = len(arrays.hypotheses) // len(arrays.streams)
    root = 0
    first_frame_row = 0
    for index, stream in enumerate(arrays.streams):
        stream.origin = first_frame_row - stream.received
        stream.received += chunk_lengths[index]
        first_frame_row += chunk_lengths[index]
        stream.first_slot = index * slots
        stream.frame = given[root].frame
        for slot in range(stream.first_slot, stream.first_slot + stream.size):
            arrays.hypotheses[slot] = given[root]
            arrays.hypotheses[slot].node = root
            stream.frame = min(stream.frame, given[root].frame)
            root += 1


@njit(cache=True)
def _live_slots(streams: Array) -> Array:
    """The slots that hold a hypothesis."""
    return np.array([stream.first_slot + rank for stream in streams for rank in range(stream.size)])


@njit(cache=True)
def _find_due(arrays: Arrays, window: int) -> int:
    row = 0
    for stream in arrays.streams:
        stream.first_row = row
        for slot in range(stream.first_slot, stream.first_slot + stream.size):
            hypothesis = arrays.hypotheses[slot]
            if hypothesis.frame != stream.frame:
                continue
            for frame in range(stream.frame, min(stream.frame + window, stream.received)):
                arrays.due_slots[row] = slot
                arrays.due_frames[row] = stream.origin + frame
                arrays.due_predictions[row] = hypothesis.prediction
                row += 1
        stream.end_row = row
    return row


@njit(cache=True)
def _add_nodes(hypotheses: Array, nodes: Array, first: int, vocab_size: int, writers: Array, extensions: Array) -> int:
    """Give each hypothesis that has just written a label a node, from `first` on. Returns how many there are.

    Fills `writers` with their slots, and `extensions` with the numbers for `PredictorCache.extend`.
    """
    count = 0
    for slot, hypothesis in enumerate(hypotheses):
        if hypothesis.choice == NONE:
            continue
        node = nodes[first + count]
        node.label = hypothesis.label
        node.start = hypothesis.label_frame
        node.end = max(hypothesis.frame, node.start + 1)
        node.log_prob = hypothesis.label_log_prob
        node.parent = hypothesis.node
        hypothesis.node = first + count
        hypothesis.choice = NONE
        writers[count] = slot
        extensions[count] = hypothesis.prediction * vocab_size + hypothesis.label
        count += 1
    return count


@njit(cache=True)
def _trace(nodes: Array, leaves: Array) -> tuple[Array, Array, Array]:
    """The nodes that lead to each leaf, one path after another; where each path ends; and its root, left out of it."""
    ends = np.empty_like(leaves)
    roots = np.empty_like(leaves)
    total = 0
    for index, node in enumerate(leaves):
        while nodes[node].parent != NONE:
            node = nodes[node].parent
            total += 1
        ends[index] = total
        roots[index] = node

    paths = np.empty(total, np.int64)
    for index, node in enumerate(leaves):
        place = ends[index]
        while nodes[node].parent != NONE:
            place -= 1
            paths[place] = node
            node = nodes[node].parent
    return paths, ends, roots
