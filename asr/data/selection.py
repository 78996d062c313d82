"""Some splits of some prepared folders, as one sequence of utterances that stays on disk."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from asr.core.records import Utterance
from asr.data.corpus import Corpus
from asr.data.index import Index

SAMPLE_BLOCKS = 200  # a sample is this many stretches of rows, since single rows are slow to fetch from a cold disk


class Split(NamedTuple):
    corpus: Corpus
    name: str
    in_lower_case: bool = False  # whether its transcripts are read that way

    @property
    def index(self) -> Index:  # type: ignore[override]
        return self.corpus.index(self.name)

    def sample_texts(self, count: int) -> list[str]:
        """About `count` transcripts, from all over the split."""
        index = self.index
        blocks = 1 if count >= len(index) else min(SAMPLE_BLOCKS, count)
        firsts = (block * len(index) // blocks for block in range(blocks))
        texts = [text for first in firsts for text in index.texts(first, math.ceil(count / blocks))]
        return list(map(str.lower, texts)) if self.in_lower_case else texts

    def text_bytes(self) -> Iterator[NDArray[np.int64]]:
        """Each transcript's length in UTF-8, a batch at a time. The texts themselves are not read."""
        return (pc.binary_length(batch["text"]).to_numpy() for batch in self.index.scan(["text"]))


class Selection(Sequence[Utterance]):
    """The rows of `splits`, one after another, apart from those whose numbers are `left_out`, in rising order."""

    def __init__(self, splits: Sequence[Split], left_out: NDArray[np.int64] | None = None) -> None:
        self.splits = splits
        self._left_out = np.zeros(0, np.int64) if left_out is None else left_out
        self._kept_before = self._left_out - np.arange(len(self._left_out))
        self._first_rows = np.cumsum([0, *(len(split.index) for split in splits)])

    def __len__(self) -> int:
        return int(self._first_rows[-1]) - len(self._left_out)

    @overload
    def __getitem__(self, place: int) -> Utterance: ...

    @overload
    def __getitem__(self, place: slice) -> list[Utterance]: ...

    def __getitem__(self, place: Any) -> Any:
        places = range(len(self))[place]
        if isinstance(places, int):
            return self.take(np.array([places]))[0]
        return self.take(np.arange(places.start, places.stop, places.step))

    def __iter__(self) -> Iterator[Utterance]:
        left_out = set(self._left_out.tolist())
        for split, first in zip(self.splits, self._first_rows.tolist(), strict=False):
            for row, utterance in enumerate(split.index, first):
                if row not in left_out:
                    yield _as_read(utterance, split)

    def take(self, places: NDArray[np.integer]) -> list[Utterance]:
        rows = places + np.searchsorted(self._kept_before, places, "right")
        numbers = np.searchsorted(self._first_rows, rows, "right") - 1
        found: dict[int, Utterance] = {}
        for number in set(numbers.tolist()):
            split = self.splits[number]
            wanted = np.flatnonzero(numbers == number)
            utterances = split.index.take(rows[wanted] - self._first_rows[number])
            found |= {place: _as_read(each, split) for place, each in zip(wanted.tolist(), utterances, strict=True)}
        return [found[place] for place in range(len(places))]

    def by_split(self) -> list[tuple[Split, range]]:
        """The places that each split's utterances have."""
        edges = (self._first_rows - np.searchsorted(self._left_out, self._first_rows)).tolist()
        return list(zip(self.splits, map(range, edges, edges[1:]), strict=True))

    def by_corpus(self) -> dict[Corpus, range]:
        """The places that each folder's utterances have."""
        places: dict[Corpus, range] = {}
        for split, own in self.by_split():
            places[split.corpus] = range(places.get(split.corpus, own).start, own.stop)
        return places

    def durations(self, dtype: DTypeLike = np.float64) -> NDArray[np.floating]:
        durations = np.empty(self._first_rows[-1], dtype)
        first = 0
        for split in self.splits:
            for batch in split.index.scan(["duration"]):
                durations[first : first + len(batch)] = batch["duration"].to_numpy()
                first += len(batch)
        return np.delete(durations, self._left_out) if len(self._left_out) else durations


def _as_read(utterance: Utterance, split: Split) -> Utterance:
    return utterance._replace(text=utterance.text.lower()) if split.in_lower_case else utterance
