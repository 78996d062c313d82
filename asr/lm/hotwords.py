"""A bonus for listed words and phrases."""

import csv
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.core.spreadsheets import HEADER_WITHIN
from asr.core.workbooks import is_workbook, read_workbook
from asr.lm import phrase_matching as matching
from asr.lm.phrase_matching import MATCH, MAX_CHARACTERS
from asr.lm.spelling import Speller, spell
from asr.lm.words import Texts
from asr.text.tokenizer import Tokenizer

MAX_PHRASES = 100_000
KEPT = "'&%#@"
HEADER = re.compile(r"(hot ?|key ?)?(words?|phrases?|terms?)", re.IGNORECASE)
NO_PHRASE = re.compile(r"#( |$)|sep=.?$|```")  # a comment, Excel's note of its separator, or a code fence


class State(NamedTuple):
    match: bytes = bytes(MATCH.itemsize)  # one MATCH
    pending: bytes = b""  # of a character


class Hotwords:
    """One point for each character of a whole match, in any letter case. No character is paid twice.

    A match in progress has only a promise of its points. It fails at a word whose start the model did not hear.
    """

    start = State()
    is_strict = False

    def __init__(self, phrases: Iterable[str], tokenizer: Tokenizer) -> None:
        self.speller, self._texts = _spelling(tokenizer)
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
        self._tree = matching.Phrases.of(self.phrases)
        self.takes_arrays = not tokenizer.byte_labels  # their text depends on the labels before

    def step(self, state: State, label: int, heard: bool) -> tuple[float, State]:
        text, pending = self.speller.read(state.pending, label)
        points, _, match = self._read(state, text, heard)
        return points, State(match, pending)

    def promise(self, state: State) -> float:
        _, promise, _ = self._read(state, "", heard=False)
        return promise

    def finish(self, state: State) -> float:
        points, _, _ = self._read(state, " ", heard=False)
        return points

    def _read(self, state: State, text: str, heard: bool) -> tuple[int, int, bytes]:
        """The points that `text` earns, and the promise and the match after it."""
        match = np.frombuffer(bytearray(state.match), MATCH)
        points, promise = matching.step_one(self._tree, match, matching.code_points(text), heard)
        return points, promise, match.tobytes()

    # These three make it an `ArrayScorer`.

    def pack(self, states: list[State]) -> np.ndarray:
        return np.frombuffer(bytearray().join(state.match for state in states), MATCH)

    def unpack(self, states: np.ndarray) -> list[State]:
        return [State(match.tobytes()) for match in states]

    def step_all(self, states: np.ndarray, labels: np.ndarray, heard: np.ndarray, answers: Any) -> None:
        outputs = answers.gains, answers.promises, answers.states
        matching.step_all(self._tree, self._texts, states, labels, heard, *outputs)


@lru_cache(4)
def _spelling(tokenizer: Tokenizer) -> tuple[Speller, Texts]:
    speller = Speller(tokenizer, str.casefold, KEPT)
    return speller, Texts.of([matching.code_points(text) for text in speller.texts])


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
