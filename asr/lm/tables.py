"""A back-off n-gram model as a few flat arrays, and the kernels that build and read them.

Each n-gram is a row. Row 0 is the empty history, the unigrams follow, then the bigrams, and so on. The *successors* of
a row are the n-grams that extend it by one unit. They are neighbours, sorted by that unit.

Units are numbered by their spelling, so all words with the same first letters are neighbours too.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asr.core.kernels import helper
from asr.lm.spelling import BEGIN, END, UNKNOWN

MARKS = BEGIN, END, UNKNOWN  # the first units, ahead of the sorted ones
BEGIN_UNIT, END_UNIT, UNKNOWN_UNIT = range(len(MARKS))
EMPTY = 0  # the row of the empty history
FIRST_UNIGRAM = 1  # the row of unit 0
MISSING = -1

Integers = NDArray[np.int32]
Floats = NDArray[np.float32]


class Tables(NamedTuple):
    """The longest n-grams are never a history, so the last three arrays end before their rows."""

    unit: Integers  # the n-gram's last
    log_prob: Floats  # nats
    cumulative: Floats  # its probability, and those of its history's successors before it
    backoff: Floats  # nats
    shorter: Integers  # the row of its longest proper suffix that is listed
    successors: Integers  # those of a row are from successors[row] to before successors[row + 1]


@helper
def score(tables: Tables, history: int, unit: int) -> tuple[float, int]:
    """The log-probability of `unit` after the row `history`, and the row of the history that then matters."""
    log_prob = 0.0
    row = _successor(tables, history, unit)
    while row == MISSING:
        log_prob += tables.backoff[history]
        history = tables.shorter[history]
        row = _successor(tables, history, unit)
    log_prob += tables.log_prob[row]
    if row >= len(tables.backoff):
        row = _suffix(tables, history, unit)
    return log_prob, row


@helper
def look_ahead(tables: Tables, history: int, first: int, end: int, unigram_mass: float) -> float:
    """The log-probability that the next unit is from `first` to before `end`. `unigram_mass` is their unigrams' sum.

    A listed unit counts again after backing off, so this is a little too high.
    """
    mass = 0.0
    weight = 1.0
    while history != EMPTY:
        start = tables.successors[history]
        stop = tables.successors[history + 1]
        low = bisect(tables.unit, start, stop, first)
        high = bisect(tables.unit, low, min(stop, low + end - first), end)
        if low < high:
            before = tables.cumulative[low - 1] if low > start else 0.0
            mass += weight * (tables.cumulative[high - 1] - before)
        weight *= np.exp(np.float64(tables.backoff[history]))
        history = tables.shorter[history]
    return np.log(mass + weight * unigram_mass)


@helper
def _successor(tables: Tables, history: int, unit: int) -> int:
    if history == EMPTY:
        return FIRST_UNIGRAM + unit
    end = tables.successors[history + 1]
    row = bisect(tables.unit, tables.successors[history], end, unit)
    return row if row < end and tables.unit[row] == unit else MISSING


@helper
def _suffix(tables: Tables, history: int, unit: int) -> int:
    """The longest listed n-gram that is a proper suffix of `history` followed by `unit`."""
    while history != EMPTY:
        history = tables.shorter[history]
        row = _successor(tables, history, unit)
        if row != MISSING:
            return row
    return EMPTY


@helper
def bisect(units: Integers, low: int, high: int, unit: int) -> int:
    """The first place from `low` to `high` whose unit is not below `unit`."""
    while low < high:
        middle = (low + high) // 2
        if units[middle] < unit:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def find_rows(tables: Tables, ngrams: Integers, rows: Integers) -> None:
    """Fill `rows` with those of `ngrams` [n, length], or MISSING."""
    for index in range(len(ngrams)):
        row = EMPTY
        for unit in ngrams[index]:
            row = MISSING if row == MISSING or unit == MISSING else _successor(tables, row, unit)
        rows[index] = row


@helper
def sort_by(keys: Integers, order: Integers, result: Integers, starts: Integers) -> None:
    """A stable counting sort of the indices in `order` by their `keys`, into `result`.

    `starts` has a place for each key and one more. It is filled with where each key's indices start in `result`.
    """
    for key in range(len(starts)):
        starts[key] = 0
    for key in keys:
        starts[key] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    for index in order[::-1]:
        starts[keys[index]] -= 1
        result[starts[keys[index]]] = index


@helper
def link_successors(tables: Tables, first: int, end: int) -> bool:
    """Fill `cumulative` and `shorter` for the successors of these histories. False if one is listed twice."""
    for history in range(first, end):
        total = 0.0
        for row in range(tables.successors[history], tables.successors[history + 1]):
            if row > tables.successors[history] and tables.unit[row] == tables.unit[row - 1]:
                return False
            total += np.exp(tables.log_prob[row])
            tables.cumulative[row] = total
            if row < len(tables.shorter):
                tables.shorter[row] = _suffix(tables, history, tables.unit[row])
    return True
