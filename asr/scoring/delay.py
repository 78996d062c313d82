"""Emission delay: how long after a word ends the model writes it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asr.core.errors import InputError, name_some
from asr.core.files import read_text
from asr.core.records import Word
from asr.scoring.counts import score
from asr.scoring.normalisers import plain

Timed = list[tuple[str, float]]


def read_ctm(path: Path, ids: Iterable[str]) -> dict[str, Timed]:
    """Each word's end, for lines of "id channel start duration word". Every one of `ids` must be there."""
    found: dict[str, list[tuple[float, str, float]]] = defaultdict(list)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if (cells := line.split()) and not line.startswith(";;"):
            try:
                start = float(cells[2])
                duration = float(cells[3])
                word = cells[4]
            except (ValueError, IndexError):
                start = duration = math.nan
            if not math.isfinite(start + duration):
                raise InputError(f"{path}, line {number}: expected an id, a channel, a start, a duration and a word")
            found[cells[0].casefold()].append((start, word, start + duration))
    names = {key: "_".join(key.casefold().split()) for key in ids}
    if missing := [key for key, name in names.items() if name not in found]:
        raise InputError(f"{path} has no words for {name_some(missing)}")
    return {key: [row[1:] for row in sorted(found[name], key=lambda row: row[0])] for key, name in names.items()}


def emission_delay(references: Mapping[str, Timed], hypotheses: Mapping[str, Sequence[Word]]) -> dict[str, Any]:
    """In ms, over the words that were recognised correctly. The wait for a chunk to fill is not part of it."""

    def split(words: Iterable[tuple[str, float]]) -> Timed:
        return [(part, time) for word, time in words for part in plain(word).split()]

    ends = {key: split(words) for key, words in references.items()}
    written = {key: split((word.word, word.written) for word in hypotheses[key]) for key in references}
    texts = ({key: " ".join(word for word, _ in words) for key, words in side.items()} for side in (ends, written))
    delays, last = [], []
    for key, _, _, chunks in score(next(texts), next(texts), "none").aligned:
        for chunk in (chunk for chunk in chunks if chunk.type == "equal"):
            pairs = zip(
                ends[key][chunk.ref_start_idx : chunk.ref_end_idx], written[key][chunk.hyp_start_idx :], strict=False
            )
            delays += [1000 * (ours - theirs) for (_, theirs), (_, ours) in pairs]
            last += delays[-1:] if chunk.ref_end_idx == len(ends[key]) else []
    return {"per_word": _summary(delays), "last_word": _summary(last)}


def _summary(delays: list[float]) -> dict[str, float | None]:
    figures = [np.mean(delays), *np.percentile(delays, [50, 90])] if delays else []
    named = {name: round(float(x), 1) for name, x in zip(("mean", "median", "p90"), figures, strict=False)}
    return {"mean": None, "median": None, "p90": None, **named, "words": len(delays)}
