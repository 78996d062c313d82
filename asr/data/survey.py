"""What one checks in a split before a long run. It takes one pass over the index, and reads no audio."""

import sys
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asr.core.records import Utterance
from asr.data.index import Index

BINS = 41  # each one wide; the last holds all that is higher
EXTREMES = 3  # utterances of each kind


@dataclass
class Survey:
    seconds_by_speaker: dict[str | None, float] = field(default_factory=dict)
    utterances_by_rate: Counter[int] = field(default_factory=Counter)
    lengths: NDArray[np.int64] = field(default_factory=lambda: np.zeros(BINS, np.int64))  # by whole seconds
    paces: NDArray[np.int64] = field(default_factory=lambda: np.zeros(BINS, np.int64))  # by characters per second
    characters: Counter[str] = field(default_factory=Counter)
    first_use: dict[str, int] = field(default_factory=dict)  # the row in which each character first occurs
    empty: int = 0  # transcripts
    extremes: dict[str, list[Utterance]] = field(default_factory=dict)  # by what is extreme about them


def survey(index: Index) -> Survey:
    found = Survey()
    candidates: dict[str, list[tuple[float, int]]] = {}
    first = 0
    for batch in index.scan(["text", "duration", "speaker", "rate"]):
        seconds = batch["duration"].to_numpy()
        sizes = pc.utf8_length(batch["text"]).to_numpy()
        pace = sizes / seconds
        found.lengths += _histogram(seconds)
        found.paces += _histogram(pace)
        found.empty += int((sizes == 0).sum())
        found.utterances_by_rate.update(
            {each["values"]: each["counts"] for each in batch["rate"].value_counts().tolist()}
        )
        for each in pa.table(batch).group_by("speaker").aggregate([("duration", "sum")]).to_pylist():
            speaker = each["speaker"]
            found.seconds_by_speaker[speaker] = found.seconds_by_speaker.get(speaker, 0.0) + each["duration_sum"]
        _count_characters(found, batch["text"].to_pylist(), sizes, first)
        for kind, keys in {"fastest": -pace, "slowest": pace, "longest": -seconds, "shortest": seconds}.items():
            rows = np.argsort(keys, kind="stable")[:EXTREMES]
            candidates.setdefault(kind, []).extend(zip(keys[rows].tolist(), (first + rows).tolist(), strict=True))
        first += len(batch)
    for kind, keyed in candidates.items():
        found.extremes[kind] = index.take(np.array([row for _, row in sorted(keyed)[:EXTREMES]]))
    return found


def _histogram(values: NDArray[np.floating]) -> NDArray[np.int64]:
    return np.bincount(values.clip(max=BINS - 1).astype(np.int64), minlength=BINS)


def _count_characters(found: Survey, texts: list[str], sizes: NDArray[np.integer], first_row: int) -> None:
    joined = "".join(texts)
    counts = np.bincount(np.frombuffer(joined.encode("utf-32-le"), "<u4"), minlength=sys.maxunicode + 1)
    ends = sizes.cumsum()
    for code in np.flatnonzero(counts).tolist():
        character = chr(code)
        if character not in found.characters:
            found.first_use[character] = first_row + int(ends.searchsorted(joined.index(character), "right"))
        found.characters[character] += int(counts[code])
