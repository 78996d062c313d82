"""The compiled part of `Hotwords`: how the end of a hypothesis stands to the phrases, one character at a time."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numba import njit

from asr.core.kernels import helper
from asr.lm.lexicon import NEWLINE, ROOT, build_tree, child
from asr.lm.tables import MISSING
from asr.lm.words import SPACE, Record, Texts

MAX_CHARACTERS = 200  # of a phrase

# A match is the last words of a hypothesis, from the first at which a phrase can start.
MATCH = np.dtype(
    [
        ("node", "i4"),  # those words in the tree; MISSING inside a word that can start no phrase
        ("length", "i4"),  # in characters
        ("earned", "u1", MAX_CHARACTERS),  # 1 for each character that a whole phrase has already been paid for
    ]
)


class Phrases(NamedTuple):
    characters: np.ndarray  # of all phrases in order, each with a newline after it
    starts: np.ndarray  # of each phrase among them
    tree: np.ndarray

    @classmethod
    def of(cls, phrases: Collection[str]) -> "Phrases":
        characters = code_points("\n".join([*sorted(phrases), ""]))
        starts = np.r_[0, np.flatnonzero(characters == NEWLINE) + 1]
        return cls(characters, starts, build_tree(characters, starts[:-1], np.zeros(len(phrases))))


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.int32)


@helper
def step_one(phrases: Phrases, matches: np.ndarray, text: np.ndarray, heard: bool) -> tuple[int, int]:
    """Move the one of `matches` on by `text`. Returns its points and its new promise."""
    points = _read(phrases, matches[0], text, heard)
    return points, _promise(phrases, matches[0])


@helper
def step_all(
    phrases: Phrases,
    texts: Texts,
    matches: np.ndarray,
    labels: np.ndarray,
    heard: np.ndarray,
    points: np.ndarray,
    promises: np.ndarray,
    after: np.ndarray,
) -> None:
    """Fills the last three arrays."""
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            label = labels[row, column]
            if label >= 0:
                after[row, column] = matches[row]
                text = texts.codes[texts.starts[label] : texts.starts[label + 1]]
                points[row, column] = _read(phrases, after[row, column], text, heard[row])
                promises[row, column] = _promise(phrases, after[row, column])


@helper
def _read(phrases: Phrases, match: Record, text: np.ndarray, heard: bool) -> int:
    """Move `match` on by `text`. Returns the points of the phrases that end in it."""
    points = 0
    for character in text:
        if match.node == MISSING:
            match.node = ROOT if character == SPACE else MISSING  # the next word may start a phrase
        elif not _starts_a_word(_text(phrases, match), match.length):
            if character == SPACE:
                points += _pay(phrases, match)
            _extend(phrases, match, character)
        elif character != SPACE and heard:
            _extend(phrases, match, character)
        elif character != SPACE:
            _forget(match, match.length)
            match.node = MISSING
    return points


@helper
def _extend(phrases: Phrases, match: Record, character: int) -> None:
    """Add `character`, and drop words from the front until a phrase starts with what is left."""
    text = _text(phrases, match)
    for first in range(len(text) + 1):
        if _starts_a_word(text, first):
            node = child(phrases.tree, _find(phrases, text[first:]) if first else match.node, character)
            if node != MISSING:
                _forget(match, first)
                match.node = node
                match.length += 1
                return
    _forget(match, len(text))
    match.node = ROOT if character == SPACE else MISSING


@helper
def _pay(phrases: Phrases, match: Record) -> int:
    """Mark the longest phrase that ends where the match does as earned. Returns how many characters that adds."""
    text = _text(phrases, match)
    for first in range(len(text)):
        node = _find(phrases, text[first:]) if _starts_a_word(text, first) else MISSING
        if node != MISSING and phrases.tree[node].unit != MISSING:
            points = _unearned(match, first, len(text))
            for place in range(first, len(text)):
                match.earned[place] = 1
            return points
    return 0


@helper
def _promise(phrases: Phrases, match: Record) -> int:
    if not match.length:
        return 0
    ends_in_space = _text(phrases, match)[-1] == SPACE
    return _unearned(match, 0, match.length - ends_in_space)


@helper
def _unearned(match: Record, first: int, stop: int) -> int:
    count = 0
    for place in range(first, stop):
        count += not match.earned[place]
    return count


@helper
def _forget(match: Record, count: int) -> None:
    """Drop the first `count` characters."""
    for place in range(match.length):
        match.earned[place] = match.earned[place + count] if place + count < match.length else 0
    match.length -= count


@njit(inline="always")  # a helper cannot return an array
def _text(phrases: Phrases, match: Record) -> np.ndarray:
    start = phrases.starts[phrases.tree[match.node].first_unit]
    return phrases.characters[start : start + match.length]


@helper
def _starts_a_word(text: np.ndarray, place: int) -> bool:
    return place == 0 or text[place - 1] == SPACE


@helper
def _find(phrases: Phrases, text: np.ndarray) -> int:
    node = ROOT
    for character in text:
        node = child(phrases.tree, node, character)
    return node
