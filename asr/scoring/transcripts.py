"""Files of ids and texts."""

import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from asr.errors import InputError
from asr.files import read_text, write_text
from asr.sheets import HEADER_WITHIN, find_sheet

EMPTY = '""'  # after an id with a separator in it, which alone would read as an id and a text
COLUMNS = {
    "id": "id uttid utteranceid key utt utterance name file filename audio path",
    "text": "text transcript transcription sentence ref reference hyp hypothesis",
}
SPACED_HEADER = re.compile(r"(utt_?|utterance_?)?id (text|transcript|transcription)", re.IGNORECASE)


def write_transcripts(path: Path, texts: Mapping[str, str]) -> None:
    cells = ((_as_cell(key), _as_cell(text) or EMPTY * bool(set(key) & set(' ,;"'))) for key, text in texts.items())
    write_text(path, "".join(f"{key}\t{text}\n" for key, text in cells))


def _as_cell(text: str) -> str:
    """A spreadsheet reads it as text: a space goes before what would be a formula, and a quotation is quoted."""
    text = " ".join(text.split())
    text = f" {text}" if text.startswith(("=", "+", "-", "@")) else text
    return '"{}"'.format(text.replace('"', '""')) if text.startswith('"') else text


def read_transcripts(path: Path) -> dict[str, str]:
    """A file of "id<TAB or space>text" lines, or a table with a header. An id alone is an empty text."""
    texts: dict[str, str] = {}
    for number, (key, *rest) in _rows(path):
        if len(rest) > 1:
            raise InputError(f"{path}, line {number}: {len(rest) + 1} columns, where an id and a text are expected")
        if not key or key in texts:
            raise InputError(f"{path}, line {number}: " + (f"id '{key}' appears twice" if key else "no id"))
        texts[key] = "".join(rest)
    return texts


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = read_text(path).split("\n")
    if not (sheet := find_sheet(path, lines, COLUMNS)):
        rows = [(number, cells) for number, line in enumerate(lines, 1) if (cells := _cells(line.strip()))]
        headers = (
            i for i, (_, cells) in enumerate(rows[:HEADER_WITHIN], 1) if SPACED_HEADER.fullmatch(" ".join(cells))
        )
        yield from rows[next(headers, 0) :]
        return
    if len(sheet.columns["text"]) > 1:
        raise InputError(f"{path} has {' and '.join(sheet.header[at] for at in sheet.columns['text'])}; keep one")
    for row in sheet.rows():
        number = row.number
        try:
            yield number, list(sheet.named(row).values())
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None


def _cells(line: str) -> list[str]:
    """Those that are not empty. The separator is a tab, or else the comma, semicolon or space that ends the id."""
    if not (separator := re.match(r""".*\t|"[^"]*"[,;]|[^\s,;]*[,;]""", line)):
        return line.split(maxsplit=1)
    try:
        cells = next(csv.reader([line], delimiter=separator[0][-1], skipinitialspace=True, strict=True))
    except csv.Error:  # its quotes are part of the text
        cells = line.split(separator[0][-1])
    return [cell.strip() for cell in cells if cell.strip()]
