"""An n-gram model from plain text, by interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998).

The n-grams of one length are rows of arrays. Each points to the two shorter n-grams that it is made of.
"""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.core.ownership import Input, Origin, OutputFile
from asr.lm.arpa import Section, is_our_arpa, write_arpa
from asr.lm.spelling import BEGIN, END, UNKNOWN, spell
from asr.text.tokenizer import Tokenizer

MAX_ORDER, MAX_BYTES, MAX_NGRAMS = 10, 50_000_000, 30_000_000
USUAL_DISCOUNTS = 0.5, 1.0, 1.5  # for text too small or too regular to estimate them from
LINES_AT_ONCE = 10_000
BEGIN_INDEX, END_INDEX = 0, 1  # in the vocabulary

Indices = NDArray[np.int32]


@dataclass
class _NGrams:
    """Those of one length."""

    history: Indices  # the n-gram without its last unit, as a row of the next shorter ones
    unit: Indices  # its last unit
    shorter: Indices  # the n-gram without its first unit
    count: Indices


def build_arpa(text: Path, out: Path, order: int | None, tokenizer: Tokenizer | None, replace: bool = False) -> int:
    """Each line is a sentence. Units are lower-case words, or the `tokenizer`'s pieces. Returns how many were read."""
    order = (5 if tokenizer else 3) if order is None else order
    if not 1 <= order <= MAX_ORDER or text.stat().st_size > MAX_BYTES:
        raise InputError(f"the limits are an order of 1 to {MAX_ORDER} and {MAX_BYTES // 10**6} MB of text")
    if out.suffix != ".arpa":
        raise InputError(f"{out} should end in .arpa")
    output = OutputFile(out, "lm", Origin([Input(text)]), replace, is_our_arpa)

    vocabulary, units = _read_units(text, tokenizer)
    if not len(units):
        raise InputError(f"{text} holds no words")
    levels = _count(units, len(vocabulary), order, text)
    with output.replacing() as scratch:
        write_arpa(scratch, vocabulary, [len(level.unit) for level in levels], _smooth(levels))
    return int((units > END_INDEX).sum())


def _read_units(text: Path, tokenizer: Tokenizer | None) -> tuple[list[str], Indices]:
    """The vocabulary, and all sentences end to end as indices into it, each between BEGIN and END."""
    lines = re.sub(f"{BEGIN}|{END}", " ", read_text(text)).split("\n")
    if tokenizer and tokenizer.needs_lower_case(lines):
        lines = [line.lower() for line in lines]
    indices = {BEGIN: BEGIN_INDEX, END: END_INDEX, UNKNOWN: 2}
    units = array("i")
    for first in range(0, len(lines), LINES_AT_ONCE):
        for sentence in filter(None, _sentences(lines[first : first + LINES_AT_ONCE], tokenizer)):
            units.append(BEGIN_INDEX)
            units.extend([indices.setdefault(unit, len(indices)) for unit in sentence])
            units.append(END_INDEX)
    return list(indices), np.asarray(units, np.int32)


def _sentences(lines: list[str], tokenizer: Tokenizer | None) -> list[list[str]]:
    if tokenizer is None:
        return [spell(line, str.lower, "'").split() for line in lines]
    pieces = tokenizer.pieces
    return [[pieces[label] for label in row] for row in tokenizer.encode([" ".join(line.split()) for line in lines])]


def _count(units: Indices, vocabulary_size: int, order: int, source: Path) -> list[_NGrams]:
    """By length. Below the highest order, an n-gram that does not begin a sentence counts the units seen before it."""
    nothing = np.zeros(vocabulary_size, np.int32)
    count = np.bincount(units, minlength=vocabulary_size).astype(np.int32)
    levels = [_NGrams(history=nothing, unit=np.arange(vocabulary_size, dtype=np.int32), shorter=nothing, count=count)]
    begins_sentence = levels[0].unit == BEGIN_INDEX
    ending_at = units  # the row of the n-gram that ends at each place, or -1 too near the start of a sentence
    for _ in range(order - 1):
        places = np.flatnonzero((ending_at[:-1] >= 0) & (units[1:] != BEGIN_INDEX)) + 1
        keys = ending_at[places - 1].astype(np.int64) * vocabulary_size + units[places]
        keys, rows, occurrences = np.unique(keys, return_inverse=True, return_counts=True)
        if len(keys) + sum(len(level.unit) for level in levels) > MAX_NGRAMS:
            raise InputError(f"{source} passes the limit of {MAX_NGRAMS:,} n-grams; lower --order")
        shorter = np.empty(len(keys), np.int32)
        shorter[rows] = ending_at[places]
        history, unit = (part.astype(np.int32) for part in np.divmod(keys, vocabulary_size))

        contexts = np.bincount(shorter, minlength=len(begins_sentence)).astype(np.int32)
        levels[-1].count = np.where(begins_sentence, levels[-1].count, contexts)
        levels.append(_NGrams(history=history, unit=unit, shorter=shorter, count=occurrences.astype(np.int32)))
        begins_sentence = begins_sentence[history]
        ending_at = np.full(len(units), -1, np.int32)
        ending_at[places] = rows
    levels[0].count[BEGIN_INDEX] = 0  # it is never predicted
    return levels


def _discounts(counts: Indices) -> NDArray[np.float64]:
    """What is taken from each count."""
    seen = np.bincount(np.minimum(counts, 5), minlength=5).tolist()
    discounts = list(USUAL_DISCOUNTS)
    if all(seen[1:5]):
        scale = seen[1] / (seen[1] + 2 * seen[2])
        estimated = [count - (count + 1) * scale * seen[count + 1] / seen[count] for count in (1, 2, 3)]
        discounts = estimated if min(estimated) > 0 else discounts
    return np.array([0.0, *discounts])[np.minimum(counts, 3)]


def _smooth(levels: list[_NGrams]) -> Iterator[Section]:
    """One length at a time, since its back-off weights are the only part that depends on the next."""
    probability = np.array([1 / (len(levels[0].unit) - 1)])  # of the empty n-gram: uniform over all units but BEGIN
    for below, level in zip([None, *levels], levels, strict=False):
        discounts = _discounts(level.count)
        totals = np.bincount(level.history, level.count, len(probability))
        spare = np.bincount(level.history, discounts, len(probability))
        backoff = np.divide(spare, totals, out=np.ones(len(totals)), where=totals > 0)
        if below:
            yield Section(below.history, below.unit, probability, backoff)
        own = (level.count - discounts) / totals[level.history]
        probability = own + backoff[level.history] * probability[level.shorter]
        if not below:
            probability[BEGIN_INDEX] = 1e-99
    yield Section(level.history, level.unit, probability, np.ones(len(probability)))
