"""Live recognition with a model that was not trained to stream.

After each chunk, the last few seconds are recognised afresh, as a short recording would be. A word is stable once
enough audio has followed it. No search goes on from one buffer to the next: a model may write the same word on another
frame each time, so that such a search would lose it or write it twice.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from asr.audio.pauses import quietest_point
from asr.audio.samples import Samples
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, Scores, Word
from asr.decoding import Fusion
from asr.inference.chunks import MAX_CHUNK_MS
from asr.inference.encoding import Progress
from asr.inference.jobs import Group, Job
from asr.inference.joining import Candidate, Joiner
from asr.inference.listeners import LiveListener, WindowListener, placed
from asr.inference.phrasing import letters
from asr.inference.segmenting import Window
from asr.inference.streams import Stream

USUAL_CHUNK_MS = 1000
MIN_CHUNK_MS = 100
RIGHT_SECONDS = 1.1  # of audio after a word's end make it stable,
SURE_RIGHT_SECONDS = 0.8  # or this much,
SURE_CONFIDENCE = 0.9  # if it has this confidence
LEFT_SECONDS = 5.0  # at most, before the chunk and its right context. At least half as much is kept
KEPT_PAUSE = SAMPLE_RATE  # of a long pause, so that it is still known for one
DRIFT_SECONDS = 0.5  # by which a word's time may differ from one buffer to the next
COMPARED_WORDS = 3


class BufferStreams:
    """What the buffers of one recogniser share."""

    def __init__(self, listener: WindowListener, chunk_ms: int | None, turn: AbstractContextManager) -> None:
        self.chunk_ms = USUAL_CHUNK_MS if chunk_ms is None else chunk_ms
        if not (isinstance(self.chunk_ms, int) and MIN_CHUNK_MS <= self.chunk_ms <= MAX_CHUNK_MS):
            raise InputError(f"chunk_ms must be from {MIN_CHUNK_MS} to {MAX_CHUNK_MS:,} for this model, got {chunk_ms}")
        self.listener = listener
        self.turn = turn
        self.right_context_ms = self.chunk_ms + 1000 * RIGHT_SECONDS
        # In samples
        self.chunk = SAMPLE_RATE * self.chunk_ms // 1000
        self.longest = self.chunk + round(SAMPLE_RATE * (LEFT_SECONDS + RIGHT_SECONDS))  # that a buffer may be
        self.leeway = round(SAMPLE_RATE * LEFT_SECONDS / 2)  # in which a quiet point is sought for its start

    def start(self, fusion: Fusion | None, endpoint_ms: float | None) -> "BufferStream":
        return BufferStream(self, fusion, endpoint_ms)

    def advance(self, streams: Sequence["BufferStream"], progress: Progress = None) -> None:
        waiting = streams
        while waiting := [stream for stream in waiting if stream.next_chunk()]:
            if progress:
                progress(sum(stream.next_chunk() for stream in waiting) / SAMPLE_RATE)
            group = Group({stream.job: stream.take_windows() for stream in waiting})
            words: dict[Job, list[Word]] = {job: [] for job in group.windows}
            for job, window, candidates, _ in self.listener.hearings(group):
                words[job] += placed(candidates, window.start, window.end, None)[0].words
            for stream in waiting:
                stream.settle(words[stream.job])


class BufferStream(Stream):
    """Places in the audio are samples from the start of the stream."""

    shared: BufferStreams

    def __init__(self, shared: BufferStreams, fusion: Fusion | None, endpoint_ms: float | None) -> None:
        super().__init__(shared, endpoint_ms)
        self.job = Job((), fusion, Joiner(1))
        self.received = 0
        self._pieces: list[Samples] = []  # the audio from `_start` on
        self._start = 0
        self._end = 0  # of the last buffer
        self._last_stable: list[Word] = []
        self._unsettled: list[Word] = []
        self._is_in_utterance = False

    def next_chunk(self) -> int:
        """Its samples: a whole chunk, fewer at the end, or 0 until all of it is there."""
        waiting = self.received - self._end
        return min(waiting, self.shared.chunk) if self.has_ended or waiting >= self.shared.chunk else 0

    def take_windows(self) -> list[Window]:
        """Move the buffer on by a chunk, and return the speech in it that may still hold new words."""
        self._pieces = self._pieces if len(self._pieces) == 1 else [np.concatenate(self._pieces)]
        heard_to = self._end
        self._end += self.next_chunk()
        windows = self._drop_finished(self._windows(), heard_to)
        too_many = self._end - self._start - self.shared.longest
        # A model often fails on the bare end of a sentence, so speech that has just ended is heard in full.
        if too_many > (self.shared.chunk if self._ends_before_pauses(windows) else 0):
            start = self._start + quietest_point(self._pieces[0], too_many, too_many + self.shared.leeway)
            if self._unsettled and self._unsettled[0].start * SAMPLE_RATE < start:
                # A "word" as long as the buffer is a sentence in a script without spaces. It cannot be taken up again.
                self._close_utterance()
                start = heard_to
            self._drop_before(start)
            windows = self._windows()
        self.job.samples = self._end - self._start
        return windows

    def settle(self, words: Sequence[Word]) -> None:
        """Take what was heard in the buffer."""
        new = words[first_new_word(self._last_stable, words) :]
        now = self._end / SAMPLE_RATE
        self._unsettled = list(new)
        self._make_stable(next((place for place, word in enumerate(new) if not _is_settled(word, now)), len(new)))
        self._is_in_utterance |= bool(new)
        newest = self._unsettled or self._last_stable
        if self._is_in_utterance and newest and self._is_long_enough(now - newest[-1].end):
            self._close_utterance()
            self._endpoints.append(round(now, 3))
            self._is_in_utterance = False

    def _windows(self) -> list[Window]:
        return self.shared.listener.cut(Window(self._pieces[0][: self._end - self._start], self._start))

    def _drop_finished(self, windows: list[Window], heard_to: int) -> list[Window]:
        """Speech that the last buffer held whole would be heard no better, and is no context after a pause."""
        if finished := [end for end in self._ends_before_pauses(windows) if end <= heard_to]:
            windows = [window for window in windows if window.start >= finished[-1]]
            self._make_stable(sum(word.start * SAMPLE_RATE < finished[-1] for word in self._unsettled))
            self._drop_before(finished[-1])
        self._drop_before(min(windows[0].start if windows else self._end, heard_to - KEPT_PAUSE))
        return windows

    def _drop_before(self, start: int) -> None:
        if start > self._start:
            self._pieces = [self._pieces[0][start - self._start :]]
            self._start = start

    def _ends_before_pauses(self, windows: Sequence[Window]) -> list[int]:
        next_starts = [*(window.start for window in windows[1:]), self._end]
        return [window.end for window, start in zip(windows, next_starts, strict=False) if window.end < start]

    def _make_stable(self, count: int) -> None:
        """The first `count` provisional words. Their starts never go back."""
        words = self._unsettled[:count]
        self._unsettled = self._unsettled[count:]
        for word in words:
            start = max(word.start, self._last_stable[-1].start) if self._last_stable else word.start
            self._stable.append(replace(word, start=start, end=max(word.end, start)))
            self._last_stable = [*self._last_stable, self._stable[-1]][-COMPARED_WORDS:]

    def _add(self, samples: Samples) -> None:
        if len(samples):
            self._pieces.append(samples)
            self.received += len(samples)

    def _provisional(self) -> tuple[Word, ...]:
        return tuple(self._unsettled)

    def _close_utterance(self) -> None:
        self._make_stable(len(self._unsettled))


def _is_settled(word: Word, now: float) -> bool:
    return now - word.end >= (SURE_RIGHT_SECONDS if word.confidence >= SURE_CONFIDENCE else RIGHT_SECONDS)


def first_new_word(stable: Sequence[Word], heard: Sequence[Word]) -> int:
    """The place in `heard` of the first word that follows the last `stable` ones, which an earlier buffer gave.

    It follows their letters where those were heard again at about that time. Otherwise the times decide.
    """
    if not stable:
        return 0
    last = stable[-1]
    backwards = "".join(letters(word.word) for word in stable)[::-1]
    agreements = {}
    for place, word in enumerate(heard):
        drift = min(abs(word.start - last.start), abs(word.end - last.end))
        if drift <= DRIFT_SECONDS:
            shared = Prefix.similarity(backwards, "".join(letters(own.word) for own in heard[: place + 1])[::-1])
            if shared >= max(len(letters(last.word)), len(letters(word.word))):
                agreements[place] = shared, -drift
    if agreements:
        return max(agreements, key=agreements.__getitem__) + 1
    return next((place for place, word in enumerate(heard) if word.start + word.end > 2 * last.end), len(heard))


class _BufferVoice(NamedTuple):
    """One voice of a job as a stream."""

    stream: BufferStream
    start: int  # in samples of the recording
    channel: int | None

    @property
    def end(self) -> int:
        return self.start + self.stream.received


class BufferListener(LiveListener[_BufferVoice]):
    """Hears recordings as live streams would, so that `asr decode` can say what streaming costs."""

    def __init__(self, streams: BufferStreams) -> None:
        inner = streams.listener
        super().__init__(inner.search, inner.tokenizer, inner.frame_seconds)
        self.streams = streams

    def _start(self, job: Job, window: Window) -> _BufferVoice:
        return _BufferVoice(self.streams.start(job.fusion, None), window.start, window.channel)

    def hear(self, group: Group, progress: Progress) -> None:
        for job, windows in group.windows.items():
            for window in windows:
                self._stream_for(job, window).stream.feed(window.samples)
        for job in group.ended:
            for live in self._live[job]:
                live.stream.feed(np.zeros(0, np.float32), last=True)
        self.streams.advance([live.stream for job in group.windows for live in self._live[job]], progress)
        for job in group.ended:
            for live in self._live.pop(job):
                said = Candidate(live.stream.finish().stable, Scores())
                job.joiner.add_words(placed([said], live.start, live.end, live.channel)[0].words)
