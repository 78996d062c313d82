"""sclite's alternatives in a reference, as in ``i've { um / uh / @ } gone``, where @ is no word at all."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from asr.core.errors import InputError

MAX_WORDS = 2000


class _Reading(NamedTuple):
    """The best way through the reference so far, for one length of the hypothesis."""

    errors: int
    choices: tuple | None  # the last stretch of text, and the choices before it


@dataclass
class _Group:
    """An open brace."""

    before: list[_Reading]
    alternatives: list[list[_Reading]] = field(default_factory=list)


def closest_reading(reference: str, hypothesis: str, normalise: Callable[[str], str]) -> str:
    """The text, among all that `reference` allows, with the fewest word errors against `hypothesis`."""
    written = normalise(hypothesis).split()
    if max(len(written), len(reference.split())) > MAX_WORDS:
        raise InputError(f"it passes the limit of {MAX_WORDS:,} words in an utterance with alternatives")
    row = [_Reading(errors, None) for errors in range(len(written) + 1)]
    groups: list[_Group] = []
    for part in re.split(r"([{}]|(?<!\S)/(?!\S))", reference):
        if part == "{":
            groups.append(_Group(row))
        elif part == "/" and groups:
            groups[-1].alternatives.append(row)
            row = groups[-1].before
        elif part == "}":
            if not groups:
                raise InputError("a '}' closes no '{'")
            ends = zip(*groups.pop().alternatives, row, strict=True)
            row = [min(readings, key=_errors) for readings in ends]
        elif not (groups and part.strip() == "@"):
            row = [_Reading(errors, (part, choices)) for errors, choices in row]
            for word in normalise(part).split():
                row = _after(word, row, written)
    if groups:
        raise InputError("a '{' is never closed")

    parts = []
    choices = row[-1].choices
    while choices:
        part, choices = choices
        parts.append(part)
    return " ".join(reversed(parts))


def _errors(reading: _Reading) -> int:
    return reading.errors


def _after(word: str, row: list[_Reading], written: list[str]) -> list[_Reading]:
    """One step of the edit distance."""
    after = [_Reading(row[0].errors + 1, row[0].choices)]
    for index, other in enumerate(written):
        matched = _Reading(row[index].errors + (word != other), row[index].choices)
        skipped = min(row[index + 1], after[index], key=_errors)
        after.append(min(matched, _Reading(skipped.errors + 1, skipped.choices), key=_errors))
    return after
