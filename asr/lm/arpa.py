"""Writing an ARPA file. It has millions of lines, so NumPy joins them from a table of short strings."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LINES_AT_ONCE = 1000  # their arrays stay in the processor's cache

# A logarithm such as -1.234567 is three strings: "-1.", "234" and "567". These are their places in the table.
NUMBER_STRINGS = [*(f"{digits:03}" for digits in range(1000)), *(f"-{whole}." for whole in range(100))]
WHOLE_PARTS, NOTHING, TAB, NEWLINE, UNITS = 1000, 1100, 1101, 1102, 1103


class Section(NamedTuple):
    """The n-grams of one length."""

    history: NDArray[np.int32]  # each one without its last unit, as a row of the section before
    unit: NDArray[np.int32]  # its last unit, as an index into the vocabulary
    probability: NDArray[np.float64]
    backoff: NDArray[np.float64]  # 1 is left out


class _Strings:
    def __init__(self, strings: Iterable[str]) -> None:
        encoded = [string.encode() for string in strings]
        self.bytes = np.frombuffer(b"".join(encoded), np.uint8)
        self.lengths = np.array([len(string) for string in encoded])
        self.starts = self.lengths.cumsum() - self.lengths

    def join(self, places: NDArray[np.int64]) -> bytes:
        lengths = self.lengths[places]
        shifts = self.starts[places] - (lengths.cumsum() - lengths)  # from a byte's place in the result to its source
        sources = np.repeat(shifts, lengths)
        sources += np.arange(len(sources))
        return self.bytes.take(sources).tobytes()


def write_arpa(path: Path, vocabulary: Sequence[str], sizes: Sequence[int], sections: Iterable[Section]) -> None:
    units = [
        f"{separator}{unit}" for separator in "\t " for unit in vocabulary
    ]  # as the first unit, and as a later one
    strings = _Strings([*NUMBER_STRINGS, "", "\t", "\n", *units])
    chain: list[tuple[NDArray[np.int32], NDArray[np.int32]]] = []
    with path.open("wb") as file:
        file.write(b"\\data\\\n" + "".join(f"ngram {n}={size}\n" for n, size in enumerate(sizes, 1)).encode())
        for length, section in enumerate(sections, 1):
            chain.append((section.history, section.unit))
            file.write(f"\n\\{length}-grams:\n".encode())
            for first in range(0, len(section.unit), LINES_AT_ONCE):
                rows: NDArray[np.integer] = np.arange(first, min(first + LINES_AT_ONCE, len(section.unit)))
                lines = np.full((len(rows), length + 8), NEWLINE)  # probability, units, tab, back-off, newline
                lines[:, :3] = _logarithms(section.probability[rows])
                lines[:, -5] = TAB
                lines[:, -4:-1] = _logarithms(section.backoff[rows])
                lines[section.backoff[rows] == 1, -5:-1] = NOTHING
                for position in reversed(range(length)):
                    history, unit = chain[position]
                    lines[:, 3 + position] = unit[rows] + UNITS + (len(vocabulary) if position else 0)
                    rows = history[rows]
                file.write(strings.join(lines.ravel()))
        file.write(b"\n\\end\\\n")


def _logarithms(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """[values, 3]: the strings of each one's logarithm to base 10. The values are from 1e-99 to 1."""
    millionths = np.rint(-1e6 * np.log10(values)).astype(np.int64)
    return np.stack([WHOLE_PARTS + millionths // 10**6, millionths // 1000 % 1000, millionths % 1000], 1)


def is_our_arpa(path: Path) -> bool:
    """Release 0.1 kept no record. Unlike other tools, it wrote <s> as the last unigram, with six decimals."""
    with path.open("rb") as file:
        lines = iter(file)
        if b"\\1-grams:\n" not in islice(lines, 20):
            return False
        last = b""
        for line in lines:
            if line == b"\n":
                break
            last = line
    return last.startswith(b"-99.000000\t<s>")
