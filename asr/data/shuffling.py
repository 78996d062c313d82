"""Which utterances are shuffled together, so that shards are read from front to back and batches still mix well.

An epoch's utterances are cut into long stretches, which are put in a random order. That sequence is cut into many
*streams*, which are all read side by side. A *pool* is the next run of rows from each of several streams; batches are
drawn from one pool at a time. A *lane* is the pools of the same streams, one after another.

Consecutive batches come from consecutive lanes. Ranks and loader workers also take the batches in turn, so where
their number divides that of the lanes, each has its own lanes, and reads shards that no other does.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asr.data.index import Storage

RUN = 128  # rows that a pool takes from each of its streams: about 25 MB of FLAC
BATCHES_PER_POOL = 40  # with fewer, those of like length are too unlike, and batches are mostly padding
FEWEST_BATCHES_PER_POOL = 8


class Layout(NamedTuple):
    one_pool_up_to: int  # utterances
    streams: int
    most_lanes: int
    stretch: int  # rows, at most


LAYOUTS = {
    Storage.FILES: Layout(one_pool_up_to=500_000, streams=512, most_lanes=1, stretch=32),
    Storage.SHARDS: Layout(one_pool_up_to=512 * RUN, streams=512, most_lanes=32, stretch=4096),
    # Every worker must keep the row groups of a whole pool in memory.
    Storage.COMPRESSED_SHARDS: Layout(one_pool_up_to=8 * RUN, streams=8, most_lanes=1, stretch=RUN),
}


class Draw(NamedTuple):
    """A corpus's `rows`, of which an epoch takes `count`. All are taken once before any is taken again."""

    rows: range
    count: int  # type: ignore[assignment]


class Pools:
    """They are numbered by turn, and within a turn by lane. `batch_rows` is about how many utterances a batch has."""

    def __init__(self, draws: Sequence[Draw], storage: Storage, batch_rows: float, seed: int, epoch: int) -> None:
        layout = LAYOUTS[storage]
        self.total = sum(draw.count for draw in draws)
        self.streams = self.lanes = self.turns = stretch = 1
        if self.total > layout.one_pool_up_to:
            self.streams = layout.streams
            affordable_lanes = max(self.streams * RUN / (BATCHES_PER_POOL * batch_rows), 1)
            self.lanes = min(2 ** int(math.log2(affordable_lanes)), layout.most_lanes)
            rows_per_turn = max(self.streams * RUN, FEWEST_BATCHES_PER_POOL * batch_rows)
            self.turns = max(round(self.total / rows_per_turn), 1)
            stretch = min(max(self.total // self.streams, RUN), layout.stretch)
        drawn = [_stretches(draw, stretch, seed, epoch) for draw in draws]
        starts, lengths = np.concatenate(drawn, axis=1)
        order = np.random.default_rng((seed, epoch, 0, 1)).permutation(len(starts))
        self._ends = np.cumsum(lengths[order])  # each stretch's, in the epoch's sequence
        self._shifts = (starts + lengths)[order] - self._ends  # from a place in that sequence to its row

    def __len__(self) -> int:
        return self.turns * self.lanes

    def rows(self, pool: int) -> NDArray[np.int64]:
        turn, lane = divmod(pool, self.lanes)
        width = self.streams // self.lanes
        runs = self.streams * self.turns
        own_runs = (stream * self.turns + turn for stream in range(lane * width, (lane + 1) * width))
        places = np.concatenate(
            [np.arange(run * self.total // runs, (run + 1) * self.total // runs) for run in own_runs]
        )
        rows = places + self._shifts[np.searchsorted(self._ends, places, "right")]
        return np.sort(rows) if len(self) == 1 else rows


def _stretches(draw: Draw, stretch: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """The first rows and lengths [2, n] of the epoch's part of an endless series of shuffled passes over a corpus."""
    size = len(draw.rows)
    first_pass, skipped = divmod(epoch * draw.count, size)
    passes = range(first_pass, first_pass + math.ceil((skipped + draw.count) / size))
    generators = (np.random.default_rng((seed, number, draw.rows.start, 2)) for number in passes)
    starts = stretch * np.concatenate([generator.permutation(math.ceil(size / stretch)) for generator in generators])
    lengths = np.minimum(stretch, size - starts)
    ends = np.cumsum(lengths)
    begins = ends - lengths
    wanted_begins = begins.clip(skipped, skipped + draw.count)
    wanted_lengths = ends.clip(skipped, skipped + draw.count) - wanted_begins
    return np.stack([draw.rows.start + starts + wanted_begins - begins, wanted_lengths])[:, wanted_lengths > 0]
