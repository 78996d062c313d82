"""Which words share a subtitle, where its line breaks, and how long it stays on screen.

Every break has a cost, which is least between sentences and greatest inside a phrase. The cues are those with the least
cost in all.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from asr.core.records import Transcript, Word
from asr.inference.formats.text import channel_mark
from asr.inference.phrasing import break_cost

LINE_CHARACTERS = 42
LONGEST_SECONDS = 7.0
SHORTEST_SECONDS = 1.0  # in which a cue can be read,
READING_SPEED = 15  # and the characters that can be read in a second
PAUSE_SECONDS = 1.0  # no cue spans a longer one

# On the scale of `break_cost`
CUE_COST = 1.5  # so that there are no more cues than need be
PAUSE_GAIN = 6.0  # for each second of a pause at the break
LINE_SHARE = 0.6  # a line break matters less than the end of a cue
UNEVEN_COST = 2.0  # if one line is a whole line longer than the other
BURIED_SENTENCE_COST = 2.0  # for a sentence that ends within a cue
HURRY_COST = 8.0  # for each second by which a cue falls short of `SHORTEST_SECONDS`


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def cues(transcript: Transcript) -> list[Cue]:
    """In the order of their starts. Cues of different channels may overlap."""
    found: list[Cue] = []
    for channel in dict.fromkeys(word.channel for word in transcript.words):
        words = [word for word in transcript.words if word.channel == channel]
        found += _Layout(words, transcript.seconds).cues()
    return sorted(found, key=lambda cue: cue.start)


class _Choice(NamedTuple):
    """The best cues for the words before some place."""

    cost: float
    first: int  # the first word of the last cue
    second_line: int | None  # the word with which that begins, if the cue has one


class _Layout:
    """One channel's words. A cue is the words from `first` up to `stop`."""

    def __init__(self, words: Sequence[Word], seconds: float) -> None:
        self.words = words
        self.mark = channel_mark(words[0].channel)
        self.columns = list(accumulate((len(word.word) + 1 for word in words), initial=0))
        # These have an entry for the place before each word, and for the end.
        self.pauses = [0.0, *(max(after.start - word.end, 0) for word, after in pairwise(words)), 0.0]
        self.starts = [*(word.start for word in words), max(seconds, words[-1].end)]
        written = [0.0, *(break_cost(word.word, after.word) for word, after in pairwise(words)), 0.0]
        self.sentence_ends = list(accumulate(cost == 0 for cost in written))
        self.break_costs = [max(cost - PAUSE_GAIN * pause, 0) for cost, pause in zip(written, self.pauses, strict=True)]

    def cues(self) -> Iterator[Cue]:
        best = [_Choice(0.0, 0, None)]
        for stop in range(1, len(self.words) + 1):
            best.append(self._best_before(stop, best))
        stop = len(self.words)
        backwards = []
        while stop:
            backwards.append(self._cue(best[stop].first, best[stop].second_line, stop))
            stop = best[stop].first
        return reversed(backwards)

    def _best_before(self, stop: int, best: Sequence[_Choice]) -> _Choice:
        """One word is always a cue, however long it is."""
        choice = _Choice(math.inf, stop - 1, None)
        for first in range(stop - 1, -1, -1):
            is_one_word = first == stop - 1
            if not (is_one_word or self._may_fit(first, stop)):
                break
            cost = best[first].cost + self._cue_cost(first, stop)
            if cost >= choice.cost:
                continue
            second_line = None
            if not is_one_word and len(self.mark) + self._width(first, stop) > LINE_CHARACTERS:
                line_cost, second_line = self._line_break(first, stop)
                cost += line_cost
            if cost < choice.cost:
                choice = _Choice(cost, first, second_line)
        return choice

    def _width(self, first: int, stop: int) -> int:
        return self.columns[stop] - self.columns[first] - 1

    def _may_fit(self, first: int, stop: int) -> bool:
        return (
            self.pauses[first + 1] <= PAUSE_SECONDS
            and self._width(first, stop) <= 2 * LINE_CHARACTERS + 1
            and self.words[stop - 1].end - self.starts[first] <= LONGEST_SECONDS
        )

    def _cue_cost(self, first: int, stop: int) -> float:
        buried = self.sentence_ends[stop - 1] - self.sentence_ends[first]
        hurry = max(SHORTEST_SECONDS - (self.starts[stop] - self.starts[first]), 0)
        return CUE_COST + self.break_costs[stop] + BURIED_SENTENCE_COST * buried + HURRY_COST * hurry

    def _line_break(self, first: int, stop: int) -> tuple[float, int | None]:
        """Its cost, which is infinite if the words fit no two lines, and the word that follows it."""
        best: tuple[float, int | None] = math.inf, None
        for place in range(first + 1, stop):
            upper = len(self.mark) + self._width(first, place)
            lower = self._width(place, stop)
            if upper > LINE_CHARACTERS:
                break
            cost = LINE_SHARE * self.break_costs[place] + UNEVEN_COST * abs(upper - lower) / LINE_CHARACTERS
            if lower <= LINE_CHARACTERS and cost < best[0]:
                best = cost, place
        return best

    def _cue(self, first: int, second_line: int | None, stop: int) -> Cue:
        """It stays after its last word for as long as reading takes, but not into the next cue."""
        edges = [first, stop] if second_line is None else [first, second_line, stop]
        lines = [" ".join(word.word for word in self.words[start:end]) for start, end in pairwise(edges)]
        lines[0] = self.mark + lines[0]
        start = self.starts[first]
        reading = min(max(sum(map(len, lines)) / READING_SPEED, SHORTEST_SECONDS), LONGEST_SECONDS)
        end = max(self.words[stop - 1].end, start + reading)
        if self.starts[stop] > start:
            end = min(end, self.starts[stop])
        return Cue(start, end, lines)
