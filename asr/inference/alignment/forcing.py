"""Where the text and the recognition differ: how much less likely the model finds the text, and when it would write it.

Only the frames between the neighbouring words are needed. Those short stretches are the band.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from asr.core.records import Token, Word
from asr.inference.alignment.anchors import Gap
from asr.inference.alignment.lattices import Lattices, Stretch
from asr.inference.hearing import Hearing
from asr.inference.recognizer import Recognizer

HISTORY_WORDS = 3  # that the predictor reads before a stretch
TRAILING_FRAMES = 3  # after its last word, in which the model may still write that word's punctuation
BATCH_NODES = 50_000
MAX_NODES = 1_000_000  # of one stretch: more than 40 s of speech in characters
MARKS_AT_THE_ENDS = re.compile(r"^\W+|\W+$")
MARKS_AT_THE_END = re.compile(r"\W*$")


class Forced(NamedTuple):
    loss: float  # nats by which the text is less likely than what the model wrote
    words: tuple[Word, ...]


class _Trial(NamedTuple):
    """One gap, with a word on each side, spelt in both ways."""

    gap: Gap
    first_frame: int
    as_heard: Stretch
    as_written: Stretch
    labels_before: int  # those of the word before the gap
    spellings: list[list[int]]  # of the text's words


class Forcer:
    """Tries the words of `text` on the frames of one recording."""

    def __init__(self, recognizer: Recognizer, hearing: Hearing, text: Sequence[str]) -> None:
        self.network = recognizer.network
        self.tokenizer = recognizer.tokenizer
        self.frame_seconds = recognizer.frame_seconds
        self.text = text
        self.fit_case = str.lower if self.tokenizer.needs_lower_case(text) else str
        self.heard = hearing.words
        self.windows = hearing.windows
        self.frames = [window.frames for window in self.windows if window.frames is not None]
        # Frames are numbered through all windows, as if those were laid end to end.
        self.first_frames = np.cumsum([0, *map(len, self.frames)])
        self.window_of_word = [index for index, window in enumerate(self.windows) for _ in window.words]

    def force(self, gaps: Sequence[Gap]) -> dict[Gap, Forced]:
        """A gap is left out if the model cannot spell its text, or fit it into its frames."""
        trials = sorted(filter(None, map(self._trial, gaps)), key=lambda trial: len(trial.as_written.labels))
        forced = {}
        for batch in _batches(trials):
            stretches = [trial.as_written for trial in batch] + [trial.as_heard for trial in batch]
            lattices = Lattices(self.network, stretches)
            scores = lattices.log_likelihoods()
            for index, trial in enumerate(batch):
                path = lattices.best_path(index)
                if path is not None:
                    words = self._words(trial, lattices.tokens(index, path))
                    as_heard = scores[len(batch) + index]
                    loss = as_heard - scores[index] if math.isfinite(as_heard) else math.inf
                    forced[trial.gap] = Forced(loss, words)
        return forced

    def _trial(self, gap: Gap) -> _Trial | None:
        spellings = self.tokenizer.encode(self._in_the_models_style(gap))
        written = [label for spelling in spellings for label in spelling]
        if self.tokenizer.unknown in written or not all(spellings):
            return None
        first = max(gap.heard.start - 1, 0)
        before = self._labels(first, gap.heard.start)
        after = self._labels(gap.heard.stop, gap.heard.stop + 1)
        places = self._frames_around(gap.heard)
        if not 0 < len(places) * (len(before) + len(written) + len(after) + 1) <= MAX_NODES:
            return None
        frames = self._take(places)
        history = self._labels(self._history_start(first), first)
        return _Trial(
            gap=gap,
            first_frame=places.start,
            as_heard=Stretch(frames, before + self._labels(gap.heard.start, gap.heard.stop) + after, history),
            as_written=Stretch(frames, before + written + after, history),
            labels_before=len(before),
            spellings=spellings,
        )

    def _in_the_models_style(self, gap: Gap) -> list[str]:
        """The gap's text with the capital and the punctuation that the model wrote there, so that only words count."""
        words = [self.fit_case(MARKS_AT_THE_ENDS.sub("", self.text[place])) or self.text[place] for place in gap.text]
        if words and gap.heard:
            if self.heard[gap.heard[0]].word[0].isupper():
                words[0] = words[0][0].upper() + words[0][1:]
            words[-1] += MARKS_AT_THE_END.findall(self.heard[gap.heard[-1]].word)[0]
        return words

    def _labels(self, first: int, last: int) -> list[int]:
        """Of the heard words from `first` up to `last`."""
        return self.tokenizer.encode([" ".join(word.word for word in self.heard[first:last])])[0]

    def _history_start(self, place: int) -> int:
        """The predictor started afresh in each window."""
        start = max(place - HISTORY_WORDS, 0)
        while start < place and self.window_of_word[start] != self.window_of_word[place]:
            start += 1
        return start

    def _frames_around(self, heard: range) -> range:
        """From the start of the word before to the end of the word after."""
        start = self._frame(heard.start - 1, self.heard[heard.start - 1].start) if heard.start else 0
        stop = int(self.first_frames[-1])
        if heard.stop + 1 < len(self.heard):
            word_end = self._frame(heard.stop, self.heard[heard.stop].end)
            next_start = self._frame(heard.stop + 1, self.heard[heard.stop + 1].start)
            stop = min(max(next_start, word_end), word_end + TRAILING_FRAMES, stop)
        return range(start, stop)

    def _frame(self, place: int, seconds: float) -> int:
        """The frame at that time, in the window of the heard word at `place`."""
        window = self.window_of_word[place]
        return int(self.first_frames[window]) + round((seconds - self.windows[window].start) / self.frame_seconds)

    def _window_of_frame(self, frame: int) -> int:
        return int(np.searchsorted(self.first_frames, frame, "right")) - 1

    def _take(self, places: range) -> torch.Tensor:
        parts = []
        for window in range(self._window_of_frame(places.start), self._window_of_frame(places[-1]) + 1):
            offset = int(self.first_frames[window])
            parts.append(self.frames[window][max(places.start - offset, 0) : places.stop - offset])
        return torch.cat(parts)

    def _words(self, trial: _Trial, tokens: Sequence[Token]) -> tuple[Word, ...]:
        """They start no later than the word after the gap, whose time is that of the recognition."""
        gap = trial.gap
        latest = self.heard[gap.heard.stop].start if gap.heard.stop < len(self.heard) else math.inf
        remaining = iter(tokens[trial.labels_before :])
        words = []
        for place, spelling in zip(gap.text, trial.spellings, strict=True):
            in_frames = self.tokenizer.word(self.text[place], list(islice(remaining, len(spelling))), 1, math.inf)
            start = self._seconds(trial.first_frame + int(in_frames.start))
            end = self._seconds(trial.first_frame + int(in_frames.end) - 1, at_its_end=True)
            written = self._seconds(trial.first_frame + int(in_frames.written) - 1, at_its_end=True)
            words.append(Word(in_frames.word, min(start, latest), end, in_frames.confidence, written))
        return tuple(words)

    def _seconds(self, frame: int, at_its_end: bool = False) -> float:
        index = self._window_of_frame(frame)
        window = self.windows[index]
        frames = frame - int(self.first_frames[index]) + at_its_end
        return min(round(window.start + frames * self.frame_seconds, 3), window.end)


def _batches(trials: Sequence[_Trial]) -> Iterator[list[_Trial]]:
    batch: list[_Trial] = []
    nodes = 0
    for trial in trials:
        batch.append(trial)
        nodes += trial.as_heard.nodes + trial.as_written.nodes
        if nodes >= BATCH_NODES:
            yield batch
            batch = []
            nodes = 0
    if batch:
        yield batch
