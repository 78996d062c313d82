"""Word and character error rates, with intervals from resampling utterances (Bisani and Ney 2004)."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import jiwer
import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from asr.core.errors import InputError, name_some
from asr.scoring.normalisers import NORMALISERS, UNSPACED, UNSPACED_CHARACTER

RESAMPLES = 2000
MAX_WORDS = 200_000  # in one utterance: about a day of speech
NEEDLESS_SPACE = re.compile(f" (?=[{UNSPACED}])|(?<=[{UNSPACED}]) ")


def character_errors(reference: str, hypothesis: str) -> int:
    return Levenshtein.distance(reference, hypothesis, score_hint=64)


def _as_written(words: Sequence[str]) -> str:
    """With spaces only where the script has them."""
    text = " ".join(words)
    return text if text.isascii() else NEEDLESS_SPACE.sub("", text)


class Aligned(NamedTuple):
    """One utterance after normalisation."""

    id: str
    reference: list[str]
    hypothesis: list[str]
    chunks: Sequence[Any]  # jiwer's

    def pairs(self) -> Iterator[tuple[str | None, str | None]]:
        """(reference word, hypothesis word). A deletion has no second and an insertion no first."""
        for chunk in self.chunks:
            said = self.reference[chunk.ref_start_idx : chunk.ref_end_idx]
            written = self.hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
            yield from zip_longest(said, written)

    @property
    def errors(self) -> int:
        wrong = (chunk for chunk in self.chunks if chunk.type != "equal")
        return sum(max(c.ref_end_idx - c.ref_start_idx, c.hyp_end_idx - c.hyp_start_idx) for c in wrong)


@dataclass(frozen=True)
class Score:
    """Counts over a whole set, so a long utterance weighs more than a short one."""

    aligned: Sequence[Aligned]
    substitutions: int
    deletions: int
    insertions: int
    words: int
    normaliser: str

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float:
        """Per cent. With no reference words at all, each inserted word counts as 100."""
        return 100 * self.errors / max(self.words, 1)

    @cached_property
    def by_utterance(self) -> NDArray[np.int64]:
        """[4, utterances]: word errors, words, character errors and characters, spaces included."""
        texts = [(_as_written(a.reference), _as_written(a.hypothesis)) for a in self.aligned]
        rows = zip(self.aligned, texts, strict=True)
        return np.array([(a.errors, len(a.reference), character_errors(*t), len(t[0])) for a, t in rows]).T

    @cached_property
    def headline(self) -> str:
        """The rate to quote: "cer" if most of the references are in a script without spaces, or else "wer"."""
        text = "".join(word for aligned in self.aligned for word in aligned.reference)
        return "cer" if not text.isascii() and 2 * len(UNSPACED_CHARACTER.findall(text)) > len(text) else "wer"

    def as_dict(self) -> dict[str, Any]:
        _, _, wrong, characters = self.by_utterance.sum(1).tolist()
        resampled = _resample(self.by_utterance)
        counts = {name: getattr(self, name) for name in ("errors", "words", "substitutions", "deletions", "insertions")}
        return {
            "wer": self.wer,
            **counts,
            "utterances": len(self.aligned),
            "wer_interval": _interval(_rate(*resampled[:2])),
            "cer": 100 * wrong / max(characters, 1),
            "cer_interval": _interval(_rate(*resampled[2:])),
            "headline": self.headline,
            "normaliser": self.normaliser,
        }

    def __str__(self) -> str:
        wer = (
            "WER {wer:.2f} % (95 % interval {wer_interval[0]:.2f} to {wer_interval[1]:.2f}): {errors:,} errors in "
            "{words:,} words of {utterances:,} utterances; {substitutions:,} substitutions, {deletions:,} deletions, "
            "{insertions:,} insertions"
        )
        cer = "CER {cer:.2f} % ({cer_interval[0]:.2f} to {cer_interval[1]:.2f}); {normaliser} normaliser"
        return "\n".join([cer, wer] if self.headline == "cer" else [wer, cer]).format(**self.as_dict())


def score(references: Mapping[str, str], hypotheses: Mapping[str, str], normaliser: str = "plain") -> Score:
    """Compare texts by id. Both sides must hold the same ids."""
    for odd, lack in ((references.keys() - hypotheses, "hypothesis"), (hypotheses.keys() - references, "reference")):
        if odd:
            raise InputError(f"no {lack} for {name_some(sorted(odd))}")
    if not references:
        raise InputError("there are no utterances to score")
    ids = sorted(references)
    normalise = NORMALISERS[normaliser]
    sides = [[normalise(side[key]).split() for key in ids] for side in (references, hypotheses)]
    if too_long := [key for key, *texts in zip(ids, *sides, strict=True) if max(map(len, texts)) > MAX_WORDS]:
        raise InputError(f"{name_some(too_long)} passes the limit of {MAX_WORDS:,} words in one utterance")
    found = jiwer.process_words(list(map(" ".join, sides[0])), list(map(" ".join, sides[1])))
    aligned = list(map(Aligned, ids, *sides, found.alignments))
    return Score(aligned, found.substitutions, found.deletions, found.insertions, sum(map(len, sides[0])), normaliser)


def compare(a: Score, b: Score) -> dict[str, Any]:
    """B's WER less A's, in points. Both are resampled on the same utterances, which cancels how hard those are."""
    if [x[:2] for x in a.aligned] != [x[:2] for x in b.aligned]:
        raise InputError("the two runs have different utterances or references, so they cannot be paired")
    change = b.by_utterance[0] - a.by_utterance[0]
    differences = _rate(*_resample(np.stack([change, a.by_utterance[1]])))
    rarer = min(int((differences >= 0).sum()), int((differences <= 0).sum()))
    return {
        "wer_a": a.wer,
        "wer_b": b.wer,
        "difference": b.wer - a.wer,
        "interval": _interval(differences),
        "p": min(2 * (rarer + 1) / (RESAMPLES + 1), 1.0),
        "utterances_better": int((change < 0).sum()),
        "utterances_worse": int((change > 0).sum()),
        "normaliser": a.normaliser,
    }


def _resample(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each row's sum over seeded draws of utterances, with replacement: [rows, RESAMPLES]."""
    rng = np.random.default_rng(0)
    size = counts.shape[1]
    values = counts.astype(float)
    return np.stack([values @ np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(RESAMPLES)], 1)


def _rate(errors: NDArray[np.float64], units: NDArray[np.float64]) -> NDArray[np.float64]:
    return 100 * errors / np.maximum(units, 1)


def _interval(rates: NDArray[np.float64]) -> list[float]:
    return np.percentile(rates, [2.5, 97.5]).round(3).tolist()
