"""A bonus for listed words and phrases."""

import csv
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.core.spreadsheets import HEADER_WITHIN
from asr.core.workbooks import is_workbook, read_workbook
from asr.lm.spelling import spell, spell_pieces
from asr.text.tokenizer import Tokenizer

MAX_PHRASES, MAX_CHARACTERS = 100_000, 200
KEPT = "'&%#@"
HEADER = re.compile(r"(hot ?|key ?)?(words?|phrases?|terms?)", re.IGNORECASE)
NO_PHRASE = re.compile(r"#( |$)|sep=.?$|```")  # a comment, Excel's note of its separator, or a code fence

State = tuple[str | None, int]


class Hotwords:
    """One point for each character of a whole match, in any letter case. No character is paid twice.

    A match is paid as it grows, so that it stays in the beam, and the advance is withdrawn if it fails. The state
    is the text that may still become a phrase, None inside a word that cannot, and a bit for each of its characters
    that a finished match has earned.
    """

    start: State = "", 0

    def __init__(self, phrases: Iterable[str], tokenizer: Tokenizer) -> None:
        self.pieces, alphabet = _spelling(tokenizer)
        self.phrases: set[str] = set()
        for given in [phrases] if isinstance(phrases, str) else phrases:
            phrase = " ".join(spell(given, str.casefold, alphabet).split())
            if missing := set(phrase) - alphabet:
                raise InputError(f"the model cannot write the '{min(missing)}' of the hotword '{given}'")
            if len(phrase) > MAX_CHARACTERS or len(self.phrases) == MAX_PHRASES:
                raise InputError(
                    f"'{given[:40]}' passes the limit of {MAX_PHRASES:,} hotwords of {MAX_CHARACTERS} characters"
                )
            self.phrases |= {phrase} - {""}
        self.prefixes = {phrase[:end] for phrase in self.phrases for end in range(len(phrase) + 1)} | {""}

    def step(self, state: State, label: int, heard: bool) -> tuple[float, State]:
        return self._read(state, self.pieces[label])

    def promise(self, state: object) -> float:
        return 0.0

    def finish(self, state: State) -> float:
        gain, after = self._read(state, " ")
        return gain - _advance(*after)

    def _read(self, state: State, text: str) -> tuple[float, State]:
        (live, earned), gain = state, -_advance(*state)
        for character in text:
            if live is None:
                live = "" if character == " " else None
                continue
            if character == " ":
                if live[-1:] in ("", " "):
                    continue
                for first in _word_starts(live):
                    if live[first:] in self.phrases:
                        new = ((1 << len(live)) - (1 << first)) & ~earned
                        gain, earned = gain + new.bit_count(), earned | new
            live += character
            if live not in self.prefixes:  # a phrase may still start at a later word
                rest = next((first for first in _word_starts(live) if live[first:] in self.prefixes), None)
                live, earned = (None, 0) if rest is None else (live[rest:], earned >> rest)
        return gain + _advance(live, earned), (live, earned)


def _advance(live: str | None, earned: int) -> int:
    return len(live.rstrip()) - earned.bit_count() if live else 0


def _word_starts(text: str) -> list[int]:
    return [0, *(index + 1 for index, character in enumerate(text) if character == " ")]


@lru_cache(4)
def _spelling(tokenizer: Tokenizer) -> tuple[list[str], set[str]]:
    pieces = spell_pieces(tokenizer, str.casefold, KEPT)
    return pieces, {" ", *"".join(piece for label, piece in enumerate(pieces) if label != tokenizer.unknown)}


def read_hotwords(path: Path) -> list[str]:
    """Phrases by line, or between commas, semicolons or tabs. A header, and a title set apart above it, are skipped."""
    rows = [[cell.strip() for cell in cells if cell.strip()] for cells in _hotword_rows(path)]
    rows = [[] if row and NO_PHRASE.match(row[0]) else row for row in rows]
    first = _first_phrase_row(rows, path)
    if not any(rows[first:]):
        raise InputError(f"{path} holds no hotwords")
    for number, row in enumerate(rows[first:], first + 1):
        if row and (re.search(r":\s*[\d.]+$", row[-1]) or (len(row) == 2 and re.fullmatch(r"-?[\d.]+", row[1]))):
            raise InputError(f"{path}, line {number}: a phrase takes no weight of its own; set decoder.hotword_weight")
    return [cell for row in rows[first:] for cell in row]


def _first_phrase_row(rows: list[list[str]], path: Path) -> int:
    """The one after the header, if there is one."""
    for index, row in enumerate(rows[:HEADER_WITHIN]):
        # Among other entries, "words" is as likely to be one of them.
        is_set_apart = index == 0 or not (rows[index - 1] or any(rows[1:index]))
        if row and HEADER.fullmatch(row[0]) and is_set_apart and (len(row) == 1 or any(rows[index + 1 :])):
            if len(row) > 1:
                raise InputError(f"{path} has the columns {', '.join(row[:5])}; keep only the first")
            return index + 1
    return 0


def _hotword_rows(path: Path) -> list[list[str]]:
    """The cells of each line, or of each row of a workbook's only sheet."""
    if not is_workbook(path):
        lines = [re.sub("[;\t]", ",", line) for line in read_text(path).split("\n")]
        return [next(csv.reader([line], skipinitialspace=True), []) for line in lines]
    sheets = [dict(rows) for rows in read_workbook(path).values() if rows]
    if len(sheets) != 1:
        raise InputError(f"{path} has {len(sheets)} worksheets with text, where one is expected")
    return [sheets[0].get(number, []) for number in range(1, max(sheets[0]) + 1)]
