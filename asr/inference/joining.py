"""From the hypotheses of a recording's windows to its one transcript."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import chain
from typing import NamedTuple

from asr.core.records import Scores, Transcript, Word

TURN_PAUSE_SECONDS = 1.0  # within a turn, a speaker's words are not interleaved with another's


class Candidate(NamedTuple):
    """One hypothesis for a window, as words."""

    words: tuple[Word, ...]
    scores: Scores


class _Choice(NamedTuple):
    """One candidate's words from each window so far, and the sum of their scores."""

    parts: tuple[tuple[Word, ...], ...]
    scores: Scores

    def then(self, candidate: Candidate) -> "_Choice":
        scores = Scores(*map(sum, zip(self.scores, candidate.scores, strict=True)))
        return _Choice((*self.parts, candidate.words), scores)


class Joiner:
    """Keeps the `nbest` likeliest ways to choose one candidate from each window."""

    def __init__(self, nbest: int) -> None:
        self.nbest = nbest
        self._choices = [_Choice((), Scores())]
        self._has_scores = True

    def add(self, candidates: Sequence[Candidate]) -> None:
        """The next window's candidates, with the recording's times."""
        longer = (choice.then(candidate) for choice in self._choices for candidate in candidates)
        self._choices = nlargest(self.nbest, longer, key=lambda choice: choice.scores.total)

    def add_words(self, words: Iterable[Word]) -> None:
        """Words that come from many searches, so that the transcript has no score."""
        self.add([Candidate(tuple(words), Scores())])
        self._has_scores = False

    def transcript(self, seconds: float, merge: str) -> Transcript:
        """The best choice. If more than one was asked for, its `nbest` holds those with distinct texts."""
        distinct: dict[str, Transcript] = {}
        for choice in self._choices:
            words = _in_reading_order(chain(*choice.parts))
            text = " ".join(word.word for word in words)
            if not self._has_scores:
                return Transcript(text, words, seconds)
            distinct.setdefault(text, Transcript(text, words, seconds, choice.scores, merge))
        nbest = tuple(distinct.values())
        return replace(nbest[0], nbest=nbest) if self.nbest > 1 else nbest[0]


def _in_reading_order(words: Iterable[Word]) -> tuple[Word, ...]:
    """Turn by turn, if several channels have words. Otherwise as they are, with no channel marked."""
    words = tuple(words)
    channels = {word.channel for word in words}
    if channels <= {None}:
        return words
    if len(channels - {None}) == 1:
        return tuple(replace(word, channel=None) for word in sorted(words, key=lambda word: word.start))
    turns: list[list[Word]] = []
    latest_turn: dict[int | None, list[Word]] = {}
    for word in sorted(words, key=lambda word: word.start):
        turn = latest_turn.get(word.channel)
        if turn is None or word.start - turn[-1].end > TURN_PAUSE_SECONDS:
            turn = latest_turn[word.channel] = []
            turns.append(turn)
        turn.append(word)
    return tuple(chain(*turns))
