"""Tables with a header, as spreadsheets save them: CSV, TSV and Excel workbooks."""

import csv
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.core.workbooks import Row, is_workbook, read_workbook

DELIMITERS = "\t,;|"
HEADER_WITHIN = 20  # lines
AUDIO_NAME = re.compile(r"\.(wav|flac|mp3|m4a|ogg|opus|sph)\b", re.IGNORECASE)

# Every table is in memory whole, so this limit saves nothing, and a cell past it would read as a stray quote.
csv.field_size_limit(min(sys.maxsize, 2**31 - 1))


@dataclass(frozen=True)
class Sheet:
    path: Path
    title: str | None  # a worksheet's name
    delimiter: str | None  # a text file's
    header: list[str]
    columns: dict[str, list[int]]  # for each that it has, the places that may hold it, likeliest first
    read: Callable[[], Iterator[Row]]

    def rows(self) -> Iterator[Row]:
        """Those below the header that are not empty, each with at least as many cells as the header."""
        width = len(self.header)
        for number, cells in self.read():
            if any(cells) and cells[:width] != self.header:
                yield Row(number, cells + [""] * (width - len(cells)))

    def where(self, row: Row) -> str:
        if self.title is None:
            return f"{self.path}, line {row.number}"
        return f"{self.path}, sheet '{self.title}', row {row.number}"

    def named(self, row: Row) -> dict[str, str]:
        """Each column's cell."""
        if self.delimiter and any(row.cells[len(self.header) :]):
            counts = f"{len(row.cells)} cells under {len(self.header)} headers"
            raise InputError(f"it has {counts}; quote any text that holds '{self.delimiter}'")
        return {name: row.cells[places[0]] for name, places in self.columns.items()}


def squashed(name: str) -> str:
    """A header in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def read_sheets(path: Path, columns: Mapping[str, str]) -> list[Sheet]:
    """The tables in a file: at most one in a text file, and one for each worksheet that has a header.

    `columns` gives each column's spellings, squashed and between spaces. A header is the first row that names the
    first two.
    """
    if not is_workbook(path):
        sheet = find_sheet(path, read_text(path).split("\n"), columns)
        return [sheet] if sheet else []
    sheets = []
    for title, rows in read_workbook(path).items():
        for index, row in enumerate(rows[:HEADER_WITHIN]):
            if places := _places(row.cells, columns, f"{path}, sheet '{title}'"):
                body = rows[index + 1 :]
                sheets.append(Sheet(path, title, None, _trimmed(row.cells), places, body.__iter__))
                break
    return sheets


def find_sheet(path: Path, lines: list[str], columns: Mapping[str, str]) -> Sheet | None:
    """The table in a text file's `lines`, under whichever delimiter gives it a header."""
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = _trimmed([cell.strip() for cell in cells])
            if places := _places(header, columns, f"{path}, line {number}"):
                return Sheet(path, None, delimiter, header, places, partial(_text_rows, lines, number, delimiter))
    return None


def _places(header: list[str], columns: Mapping[str, str], where: str) -> dict[str, list[int]] | None:
    """None if this is no header."""
    names = [squashed(cell) for cell in header]
    found = {column: [name for name in known.split() if name in names] for column, known in columns.items()}
    if not all(list(found.values())[:2]):
        return None
    if twice := [present[0] for present in found.values() if present and names.count(present[0]) > 1]:
        raise InputError(f"{where}: two columns are named '{twice[0]}'")
    return {column: list(map(names.index, present)) for column, present in found.items() if present}


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _text_rows(lines: list[str], index: int, delimiter: str) -> Iterator[Row]:
    while index < len(lines):
        quoted = _quoted_row(lines, index, delimiter) if '"' in lines[index] else None
        cells, lines_used = quoted or (lines[index].split(delimiter), 1)
        yield Row(index + 1, [cell.strip() for cell in cells])
        index += lines_used


def _quoted_row(lines: list[str], first: int, delimiter: str) -> tuple[list[str], int] | None:
    """The cells that start on line `first`, and how many lines they take. None if its quotes are part of the text."""
    rest = (lines[index] + "\n" for index in range(first, len(lines)))
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    for line in (line for cell in cells for line in cell.split("\n")[1:]):
        if delimiter in line and (delimiter == "\t" or AUDIO_NAME.search(line)):
            return None  # a stray quote has swallowed the next row
    return cells, reader.line_num
