"""A bonus for listed words and phrases."""

import csv
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.core.spreadsheets import HEADER_WITHIN
from asr.core.workbooks import is_workbook, read_workbook
from asr.lm.spelling import Speller, spell
from asr.text.tokenizer import Tokenizer

MAX_PHRASES, MAX_CHARACTERS = 100_000, 200
KEPT = "'&%#@"
HEADER = re.compile(r"(hot ?|key ?)?(words?|phrases?|terms?)", re.IGNORECASE)
NO_PHRASE = re.compile(r"#( |$)|sep=.?$|```")  # a comment, Excel's note of its separator, or a code fence


class Match(NamedTuple):
    """How the end of a hypothesis stands to the phrases."""

    text: str | None = ""  # its last words, if a phrase starts so; None inside a word that can start no phrase
    earned: int = 0  # a bit for each character of `text` that a whole phrase has already been paid for
    pending: bytes = b""  # of a character


class Hotwords:
    """One point for each character of a whole match, in any letter case. No character is paid twice.

    A match in progress has only a promise of its points. It fails at a word whose start the model did not hear.
    """

    start = Match()

    def __init__(self, phrases: Iterable[str], tokenizer: Tokenizer) -> None:
        self.speller = _speller(tokenizer)
        self.phrases: set[str] = set()
        kept = [mark for mark in KEPT if self.speller.can_write(mark)]
        for given in [phrases] if isinstance(phrases, str) else phrases:
            phrase = " ".join(spell(given, str.casefold, kept).split())
            if missing := [character for character in set(phrase) if not self.speller.can_write(character)]:
                raise InputError(f"the model cannot write the '{min(missing)}' of the hotword '{given}'")
            if len(phrase) > MAX_CHARACTERS or len(self.phrases) == MAX_PHRASES:
                raise InputError(
                    f"'{given[:40]}' passes the limit of {MAX_PHRASES:,} hotwords of {MAX_CHARACTERS} characters"
                )
            if phrase:
                self.phrases.add(phrase)
        self.prefixes = {phrase[:end] for phrase in self.phrases for end in range(len(phrase) + 1)} | {""}

    def step(self, state: Match, label: int, heard: bool) -> tuple[float, Match]:
        characters, pending = self.speller.read(state.pending, label)
        text, earned, _ = state
        points = 0
        for character in characters:
            if text is None:
                text = "" if character == " " else None  # the next word may start a phrase
            elif character != " ":
                goes_on = heard or not _is_between_words(text)
                text, earned = self._trimmed(text + character, earned) if goes_on else (None, 0)
            elif not _is_between_words(text):
                now_earned = self._earned_at_word_end(text, earned)
                points += now_earned.bit_count() - earned.bit_count()
                text, earned = self._trimmed(text + " ", now_earned)
        return points, Match(text, earned, pending)

    def promise(self, state: Match) -> float:
        return len(state.text.rstrip()) - state.earned.bit_count() if state.text else 0

    def finish(self, state: Match) -> float:
        return self._earned_at_word_end(state.text or "", state.earned).bit_count() - state.earned.bit_count()

    def _earned_at_word_end(self, text: str, earned: int) -> int:
        """`earned`, with the characters of every phrase that ends where `text` does."""
        for first in _word_starts(text):
            if text[first:] in self.phrases:
                earned |= (1 << len(text)) - (1 << first)
        return earned

    def _trimmed(self, text: str, earned: int) -> tuple[str | None, int]:
        """`text` and its bits from the first word at which a phrase can still start, or None if there is none."""
        first = 0
        while text[first:] not in self.prefixes:
            first = text.find(" ", first) + 1
            if not first:
                return None, 0
        return text[first:], earned >> first


def _is_between_words(text: str) -> bool:
    return not text or text.endswith(" ")


def _word_starts(text: str) -> list[int]:
    return [0, *(index + 1 for index, character in enumerate(text) if character == " ")]


@lru_cache(4)
def _speller(tokenizer: Tokenizer) -> Speller:
    return Speller(tokenizer, str.casefold, KEPT)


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
