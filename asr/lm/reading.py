"""An ARPA file into `Tables`. Arrow parses it a block at a time, so only arrays grow with the file."""

import gzip
import logging
import math
import re
import zlib
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asr.core.errors import InputError
from asr.lm.tables import (
    EMPTY,
    FIRST_UNIGRAM,
    MARKS,
    MISSING,
    Floats,
    Integers,
    Tables,
    find_rows,
    link_successors,
    sort_by,
)

log = logging.getLogger(__name__)

MAX_NGRAMS = 500_000_000
CHARACTERS_AT_ONCE = 1 << 24
UNLISTED = -16.0  # nats, for a mark such as <unk> in a file that lacks it
LOG10_OF_ZERO = -99  # as ARPA files write it
NATS_PER_DECADE = math.log(10)
SECTION = re.compile(r"\\(\d{1,2})-grams:")
COUNT = re.compile(r"ngram\s+(\d{1,2})\s*=\s*(\d{1,18})")


class _Lines(NamedTuple):
    """Some lines of one section."""

    length: int  # of its n-grams; 0 in the header
    texts: pa.Array  # trimmed, and none is empty
    numbers: np.ndarray  # from 1


class _Entries(NamedTuple):
    units: pa.Array  # all of the first n-gram's, then the second's, and so on
    log_prob: Floats
    backoff: Floats


def read_arpa(path: Path) -> tuple[list[str], Tables]:
    """The units by number, and the tables. The file may be gzipped."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            return _read(file, path)
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not an ARPA file in UTF-8: {error}") from None


def _read(file: TextIO, path: Path) -> tuple[list[str], Tables]:
    counts: dict[int, int] = {}
    builder = None
    for length, blocks in groupby(_blocks(file), lambda lines: lines.length):
        if length == 0:
            counts = _announced(blocks, path)
        elif counts:
            builder = builder or _Builder(counts, path)
            builder.add_section(length, blocks)
    if builder is None or len(builder.units) <= len(MARKS):
        raise InputError(f"{path} is not an ARPA file; `asr lm` builds one from text")
    return builder.units, builder.finish()


def _blocks(file: TextIO) -> Iterator[_Lines]:
    length = 0
    lines_before = 0
    while text := file.read(CHARACTERS_AT_ONCE) + file.readline():
        lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten())
        is_text = pc.not_equal(lines, "")
        numbers = pc.indices_nonzero(is_text).to_numpy() + lines_before + 1
        lines_before += len(lines) - 1
        lines = lines.filter(is_text)
        start = 0
        for place in pc.indices_nonzero(pc.starts_with(lines, "\\")).to_pylist():
            mark = lines[place].as_py()
            section = SECTION.match(mark)
            if section or mark.startswith("\\end\\"):
                yield _Lines(length, lines[start:place], numbers[start:place])
                if not section:
                    return
                length = int(section[1])
                start = place + 1
        yield _Lines(length, lines[start:], numbers[start:])


def _announced(header: Iterator[_Lines], path: Path) -> dict[int, int]:
    """The number of n-grams of each length."""
    texts = chain.from_iterable(
        lines.texts.filter(pc.starts_with(lines.texts, "ngram")).to_pylist() for lines in header
    )
    counts = {int(count[1]): int(count[2]) for count in map(COUNT.match, texts) if count}
    if sum(counts.values()) > MAX_NGRAMS:
        raise InputError(f"{path} passes the limit of {MAX_NGRAMS:,} n-grams; prune it")
    return counts


def _parse(texts: pa.Array, length: int) -> _Entries:
    """Raises ValueError unless each line holds a log-probability, `length` units and perhaps a back-off."""
    rows = pc.ascii_split_whitespace(texts)  # any other space, such as a no-break one, is part of a word
    cells = rows.flatten()
    sizes = pc.list_value_length(rows).to_numpy()
    if ((sizes <= length) | (sizes > length + 2)).any():
        raise ValueError
    starts = sizes.cumsum() - sizes
    has_backoff = sizes == length + 2
    backoff = np.zeros(len(rows), np.float32)
    backoff[has_backoff] = _nats(cells.take(starts[has_backoff] + length + 1))
    units = cells.take((starts[:, None] + np.arange(1, length + 1)).ravel())
    return _Entries(units, _nats(cells.take(starts)), backoff)


def _nats(logarithms: pa.Array) -> Floats:
    values = np.maximum(logarithms.cast(pa.float64()).to_numpy(), LOG10_OF_ZERO)
    if not (values <= -LOG10_OF_ZERO).all():  # NaN too
        raise ValueError
    return (values * NATS_PER_DECADE).astype(np.float32)


def _first_bad_line(lines: _Lines) -> int:
    low, high = 0, len(lines.texts)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            _parse(lines.texts[low:middle], lines.length)
            low = middle
        except ValueError:
            high = middle
    return int(lines.numbers[low])


class _Builder:
    """Fills the tables a section at a time. Arrays take memory only as they are filled, whatever the header says."""

    def __init__(self, counts: dict[int, int], path: Path) -> None:
        self.path = path
        self.order = max(counts)
        self.announced = sum(counts.values())
        self.units: list[str] = []
        self._spellings = pa.array([], pa.large_string())  # `units`, as the file writes them
        self._length = 0  # of the last section
        self._read = 0  # n-grams, with those that are skipped
        self._skipped = 0
        self._histories = range(EMPTY, FIRST_UNIGRAM)  # the last section's rows
        rows = FIRST_UNIGRAM + len(MARKS) + self.announced
        self.tables = Tables(
            unit=np.zeros(rows, np.int32),
            log_prob=np.zeros(rows, np.float32),
            cumulative=np.zeros(rows, np.float32),
            backoff=np.zeros(rows, np.float32),
            shorter=np.zeros(rows, np.int32),
            successors=np.zeros(rows + 1, np.int32),
        )

    def add_section(self, length: int, blocks: Iterator[_Lines]) -> None:
        if length != self._length + 1 or length > self.order:
            raise InputError(f"{self.path} is damaged: its {length}-grams are out of order, or not announced")
        self._length = length
        first = self._histories.stop
        if length == self.order:
            self._end_histories(first)
        entries = map(self._entries, blocks)
        histories = self._add_unigrams(list(entries)) if length == 1 else self._add_ngrams(entries)
        self._sort(histories)
        if not link_successors(self.tables, self._histories.start, first):
            raise InputError(f"{self.path} is damaged: it lists a {length}-gram twice")
        self._histories = range(first, first + len(histories))

    def finish(self) -> Tables:
        if self._read != self.announced:
            raise InputError(
                f"{self.path} is damaged: it announces {self.announced:,} n-grams and holds {self._read:,}"
            )
        if self._skipped:
            log.warning("%s: skipped %d n-grams whose history or word it does not list", self.path, self._skipped)
        if self._length < self.order:  # the longer ones were announced as none
            self._end_histories(self._histories.start)
        tables = self.tables
        rows = slice(self._histories.stop)
        return tables._replace(
            unit=tables.unit[rows], log_prob=tables.log_prob[rows], cumulative=tables.cumulative[rows]
        )

    def _end_histories(self, rows: int) -> None:
        """No row after the first `rows` is a history."""
        tables = self.tables
        self.tables = tables._replace(
            backoff=tables.backoff[:rows], shorter=tables.shorter[:rows], successors=tables.successors[: rows + 1]
        )

    def _entries(self, lines: _Lines) -> _Entries:
        self._read += len(lines.texts)
        try:
            entries = _parse(lines.texts, lines.length)
        except ValueError:
            where = f"{self.path}, line {_first_bad_line(lines)}"
            raise InputError(f"{where}: not a log-probability and a {lines.length}-gram") from None
        if self._read > self.announced:
            raise InputError(f"{self.path} is damaged: it holds more n-grams than the {self.announced:,} it announces")
        return entries

    def _add_unigrams(self, blocks: list[_Entries]) -> Integers:
        """Number the units and store their rows. Returns each row's history, which is empty."""
        written = list(chain.from_iterable(entries.units.to_pylist() for entries in blocks))
        places = {unit: place for place, unit in enumerate(written)}
        if len(places) < len(written):
            raise InputError(f"{self.path} is damaged: it lists a 1-gram twice")
        words = sorted(unit for unit in written if unit.lower() not in MARKS)
        marks = [mark if mark in places else mark.upper() for mark in MARKS]
        self.units = [*MARKS, *words]
        self._spellings = pa.array(marks + words, pa.large_string())

        order = [places.get(unit, len(written)) for unit in marks + words]
        log_prob = np.concatenate([*(entries.log_prob for entries in blocks), np.full(1, UNLISTED, np.float32)])
        backoff = np.concatenate([*(entries.backoff for entries in blocks), np.zeros(1, np.float32)])
        self._store(FIRST_UNIGRAM, np.arange(len(order), dtype=np.int32), log_prob[order], backoff[order])
        return np.zeros(len(order), np.int32)

    def _add_ngrams(self, blocks: Iterator[_Entries]) -> Integers:
        """Store rows in the file's order. Returns each one's history, counted from the first of the section before."""
        first = self._histories.stop
        histories = np.empty(self.announced - self._read, np.int32)
        count = 0
        for entries in blocks:
            units = pc.index_in(entries.units, self._spellings).fill_null(MISSING).to_numpy().reshape(-1, self._length)
            rows = np.empty(len(units), np.int32)
            find_rows(self.tables, units[:, :-1].copy(), rows)
            kept = np.flatnonzero((rows != MISSING) & (units[:, -1] != MISSING))
            self._skipped += len(rows) - len(kept)
            self._store(first + count, units[kept, -1], entries.log_prob[kept], entries.backoff[kept])
            histories[count : count + len(kept)] = rows[kept] - self._histories.start
            count += len(kept)
        return histories[:count]

    def _store(self, first: int, unit: Integers, log_prob: Floats, backoff: Floats) -> None:
        rows = slice(first, first + len(unit))
        self.tables.unit[rows] = unit
        self.tables.log_prob[rows] = log_prob
        if self._length < self.order:
            self.tables.backoff[rows] = backoff

    def _sort(self, histories: Integers) -> None:
        """Sort the new section's rows by history and unit, and point each history to its successors."""
        tables = self.tables
        first = self._histories.stop
        rows = slice(first, first + len(histories))
        order = np.arange(len(histories), dtype=np.int32)
        spare = tables.cumulative[rows].view(np.int32)  # it is filled later, so it serves as working space
        sort_by(tables.unit[rows], order, spare, np.empty(len(self.units) + 1, np.int32))
        successors = tables.successors[self._histories.start : first + 1]
        sort_by(histories, spare, order, successors)
        successors += first
        for column in (tables.unit[rows], tables.log_prob[rows], tables.backoff[rows]):
            if len(column):
                column[:] = column[order]
