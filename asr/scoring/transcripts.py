"""Files of transcripts: with an id before or after each text, as a table, or with no ids at all."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from asr.core.errors import InputError
from asr.core.files import read_text, write_text
from asr.core.spreadsheets import AUDIO_NAME, HEADER_WITHIN, Sheet, find_sheet, read_sheets
from asr.core.workbooks import is_workbook
from asr.scoring.normalisers import UNSPACED

EMPTY = '""'  # after an id with a separator in it, which alone would read as an id and a text
COLUMNS = {
    "id": "id uttid utteranceid key utt utterance name file filename audio path",
    "text": "text transcript transcription sentence ref reference hyp hypothesis",
}
SPACED_HEADER = re.compile(r"(utt_?|utterance_?)?id (text|transcript|transcription)", re.IGNORECASE)
TRN_ID = re.compile(r"\(([^\s()]+)(?: -?\d+)?\)$")  # Sphinx puts a score after the id
LIKE_AN_ID = re.compile(
    rf"""[^\W\d{UNSPACED}] [a-zA-Z./:-]* [\d_]  # utt1, fileB_a
    | \d+ ([_-]\w | [a-zA-Z]+\d) | 0\d | \d{{5}}  # 1089-134686, 3fa85, 007, but not 5 or 3rd
    | \S+{AUDIO_NAME.pattern}""",
    re.VERBOSE,
)


class Layout(Enum):
    IDS = auto()  # a header, tabs or the look of the first words shows that it has ids
    TRN = auto()  # sclite's "text (id)"
    LINES = auto()  # whether the first word of each is an id shows only beside the other file


@dataclass(frozen=True)
class TranscriptFile:
    path: Path
    layout: Layout
    lines: list[str]
    rows: list[tuple[str, list[str]]]  # each one's place, and its cells if it has an id

    def by_id(self) -> dict[str, str]:
        """An id alone is an empty text."""
        texts: dict[str, str] = {}
        for where, (key, *rest) in self.rows:
            if len(rest) > 1:
                raise InputError(f"{where}: {len(rest) + 1} columns, where an id and a text are expected")
            if not key or key in texts:
                raise InputError(f"{where}: " + (f"id '{key}' appears twice" if key else "no id"))
            texts[key] = "".join(rest)
        return texts


def write_transcripts(path: Path, texts: Mapping[str, str]) -> None:
    cells = ((_as_cell(key), _as_cell(text) or EMPTY * bool(set(key) & set(' ,;"'))) for key, text in texts.items())
    write_text(path, "".join(f"{key}\t{text}\n" for key, text in cells))


def _as_cell(text: str) -> str:
    """A spreadsheet reads it as text: a space goes before what would be a formula, and a quotation is quoted."""
    text = " ".join(text.split())
    text = f" {text}" if text.startswith(("=", "+", "-", "@")) else text
    return '"{}"'.format(text.replace('"', '""')) if text.startswith('"') else text


def read_transcripts(path: Path) -> dict[str, str]:
    """By id, from a file that is known to have ids."""
    return open_transcripts(path).by_id()


def open_transcripts(path: Path) -> TranscriptFile:
    if is_workbook(path):
        if not (sheets := read_sheets(path, COLUMNS)):
            raise InputError(f"{path} needs a header row that names an 'id' and a 'text' column")
        return TranscriptFile(path, Layout.IDS, [], [row for sheet in sheets for row in _sheet_rows(sheet)])
    lines = read_text(path).removesuffix("\n").split("\n")
    if sheet := find_sheet(path, lines, COLUMNS):
        return TranscriptFile(path, Layout.IDS, lines, list(_sheet_rows(sheet)))

    filled = [(f"{path}, line {number}", line) for number, line in enumerate(lines, 1) if line.strip()]
    rows = [(where, cells) for where, line in filled if (cells := _cells(line.strip()))]
    for index, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
        if SPACED_HEADER.fullmatch(" ".join(cells)):
            return TranscriptFile(path, Layout.IDS, lines, rows[index + 1 :])
    if trn := _trn_rows(filled):
        return TranscriptFile(path, Layout.TRN, lines, trn)
    has_tabs = 2 * sum("\t" in line.strip() for _, line in filled) > len(filled)
    has_ids = 2 * sum(bool(LIKE_AN_ID.match(cells[0])) for _, cells in rows) > len(rows)
    return TranscriptFile(path, Layout.IDS if has_tabs or has_ids else Layout.LINES, lines, rows)


def _trn_rows(lines: list[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    """Empty, unless most lines end in an id. A note such as "(laughs)" after a line that starts with one is none."""
    lines = [(where, line.strip()) for where, line in lines if not line.startswith(";;")]
    ids = [TRN_ID.search(line[-300:]) for _, line in lines]
    like_ids = sum(bool(found and LIKE_AN_ID.match(found[1])) for found in ids)
    starts_with_id = any("\t" in line or LIKE_AN_ID.match(line) for _, line in lines)
    if 2 * like_ids <= len(lines) and (starts_with_id or not all(ids)):
        return []
    rows = []
    for (where, line), found in zip(lines, ids, strict=True):
        if not found:
            raise InputError(f"{where}: it does not end in an (id), as the other lines do")
        rows.append((where, [found[1], line.removesuffix(found[0]).strip()]))
    return rows


def _sheet_rows(sheet: Sheet) -> Iterator[tuple[str, list[str]]]:
    if len(sheet.columns["text"]) > 1:
        raise InputError(f"{sheet.path} has {' and '.join(sheet.header[at] for at in sheet.columns['text'])}; keep one")
    for row in sheet.rows():
        try:
            yield sheet.where(row), list(sheet.named(row).values())
        except InputError as error:
            raise InputError(f"{sheet.where(row)}: {error}") from None


def _cells(line: str) -> list[str]:
    """Those that are not empty. The separator is a tab, or else the comma, semicolon or space that ends the id."""
    if not (separator := re.match(r""".*\t|"[^"]*"[,;]|[^\s,;]*[,;]""", line)):
        return line.split(maxsplit=1)
    try:
        cells = next(csv.reader([line], delimiter=separator[0][-1], skipinitialspace=True, strict=True))
    except csv.Error:  # its quotes are part of the text
        cells = line.split(separator[0][-1])
    return [cell.strip() for cell in cells if cell.strip()]
