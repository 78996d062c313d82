"""The two ways to take a group of jobs through the encoder and the search: window by window, or as live streams."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from asr.core.records import MIN_SAMPLES, SAMPLE_RATE, Word
from asr.decoding import Search
from asr.inference.chunks import FLUSH_SAMPLES, ChunkEncoder, Intake
from asr.inference.encoding import ClipEncoder, Progress
from asr.inference.jobs import Group, Job
from asr.inference.joining import Candidate
from asr.inference.segmenting import Span, Window, WindowLimits, phrase_spans, spans_around_skips, speech_spans
from asr.text.tokenizer import Tokenizer

SURE_CONFIDENCE = 0.8  # a window whose words all have this is not tried by the phrase
RECOVERY_TRIES = 3
RECOVERED_WORDS = 3  # a second hearing must find this many more; a word or two can be invented from any noise


class Listener(ABC):
    """One serves one call of a recogniser."""

    def __init__(self, search: Search, tokenizer: Tokenizer, frame_seconds: float) -> None:
        self.search = search
        self.tokenizer = tokenizer
        self.frame_seconds = frame_seconds

    @abstractmethod
    def cut(self, voice: Window) -> list[Window]:
        """The parts of one section's voice that the model is to hear."""

    @abstractmethod
    def hear_each(self, groups: Iterable[Group], turn: AbstractContextManager, progress: Progress) -> Iterator[Group]:
        """Recognise each group's windows, add the candidates to each job's joiner, and yield the group.

        `turn` is held while the model is in use.
        """

    def candidates(self, stream: Any, samples: int, count: int) -> list[Candidate]:
        """The best `count` different texts of a search that has heard that many samples. Times count from its start."""
        distinct: dict[tuple[str, ...], Candidate] = {}
        for hypothesis in self.search.results(stream):
            words = self.tokenizer.words(hypothesis.tokens, self.frame_seconds, samples / SAMPLE_RATE)
            distinct.setdefault(tuple(word.word for word in words), Candidate(words, hypothesis.scores))
            if len(distinct) == count:
                break
        return list(distinct.values())


class Heard(NamedTuple):
    job: Job
    window: Window
    candidates: list[Candidate]  # best first, with times from the window's start
    frames: Tensor  # [T, H], as the search read them

    @property
    def score(self) -> float:
        return self.candidates[0].scores.total

    @property
    def words(self) -> tuple[Word, ...]:
        return self.candidates[0].words


class _Encoded(NamedTuple):
    """Windows on their way through the model. A GPU may still be computing their frames."""

    windows: Sequence[tuple[Job, Window]]
    frames: list[Tensor]
    streams: list[Any]  # of the search


class WindowListener(Listener):
    """Hears each stretch of speech whole, as an utterance of its own."""

    def __init__(self, encoder: ClipEncoder, search: Search, tokenizer: Tokenizer, frame_seconds: float) -> None:
        super().__init__(search, tokenizer, frame_seconds)
        self.encoder = encoder
        self.limits = WindowLimits.for_model(encoder.network.utterance_seconds)

    def cut(self, voice: Window) -> list[Window]:
        return [voice.part(span) for span in speech_spans(voice.samples, self.limits)]

    def hear_each(self, groups: Iterable[Group], turn: AbstractContextManager, progress: Progress) -> Iterator[Group]:
        for group, hearings in self.hearings_of_each(groups, turn, progress):
            for job, window, candidates, _ in hearings:
                job.joiner.add(placed(candidates, window.start, window.end, window.channel))
            yield group

    def hearings(self, group: Group) -> list[Heard]:
        """The group's windows in order, each whole or in the parts in which it was heard best."""
        return self._improved(self._recognise(group.each_window()))

    def hearings_of_each(
        self, groups: Iterable[Group], turn: AbstractContextManager, progress: Progress
    ) -> Iterator[tuple[Group, list[Heard]]]:
        """Each group with its `hearings`.

        Where groups are read ahead, a GPU encodes each while the host makes words of the one before and reads the next.
        """
        begun: deque[tuple[Group, _Encoded]] = deque()
        for group in groups:
            with turn:
                for _, earlier in begun:
                    self._search(earlier)
                encoded = self._encode(group.each_window(), group.in_seconds_of_recording(progress))
                begun.append((group, encoded))
                if not group.next_is_at_hand:
                    self._search(encoded)
            while len(begun) > int(group.next_is_at_hand):
                done, searched = begun.popleft()
                with turn:
                    hearings = self._improved(self._words(searched))
                yield done, hearings

    def _recognise(self, windows: Sequence[tuple[Job, Window]]) -> list[Heard]:
        encoded = self._encode(windows, progress=None)
        self._search(encoded)
        return self._words(encoded)

    def _encode(self, windows: Sequence[tuple[Job, Window]], progress: Progress) -> _Encoded:
        clips = [window.samples for _, window in windows]
        if self.encoder.network.is_causal:
            clips = [np.pad(clip, (0, FLUSH_SAMPLES)) for clip in clips]
        return _Encoded(windows, self.encoder(clips, progress), [self.search.start(job.fusion) for job, _ in windows])

    def _search(self, encoded: _Encoded) -> None:
        self.search.advance(encoded.streams, encoded.frames)

    def _words(self, searched: _Encoded) -> list[Heard]:
        return [
            Heard(job, window, self.candidates(stream, len(window.samples), job.joiner.nbest), frames)
            for (job, window), frames, stream in zip(*searched, strict=True)
        ]

    def _improved(self, hearings: list[Heard]) -> list[Heard]:
        if self.limits.by_phrase:
            hearings = self._by_phrase_where_likelier(hearings)
        return [part for parts in self._with_skips_recovered(hearings) for part in parts]

    def _in_parts(self, hearings: Sequence[Heard], spans: Sequence[Sequence[Span]]) -> list[list[Heard]]:
        """For each of `hearings`, a second hearing of its own `spans`. All are recognised together."""
        parts = [
            (heard.job, heard.window.part(span)) for heard, own in zip(hearings, spans, strict=True) for span in own
        ]
        second_hearings = iter(self._recognise(parts))
        return [list(islice(second_hearings, len(own))) for own in spans]

    def _by_phrase_where_likelier(self, hearings: Sequence[Heard]) -> list[Heard]:
        """A gap may part two utterances, or only two words of one. The model's own score tells which."""
        phrases = self._in_parts(hearings, [self._phrases_to_try(heard) for heard in hearings])
        chosen = []
        for heard, parts in zip(hearings, phrases, strict=True):
            is_likelier = parts and sum(part.score for part in parts) > heard.score
            chosen += parts if is_likelier else [heard]
        return chosen

    def _phrases_to_try(self, heard: Heard) -> list[Span]:
        is_one_utterance = heard.job.samples <= self.limits.whole * SAMPLE_RATE
        is_sure = all(word.confidence >= SURE_CONFIDENCE for word in heard.words)
        spans = [] if is_one_utterance or is_sure else phrase_spans(heard.window.samples)
        return spans if len(spans) > 1 else []

    def _with_skips_recovered(self, hearings: Sequence[Heard], tries: int = RECOVERY_TRIES) -> list[list[Heard]]:
        """Each window whole or, if the model passed over speech, in parts. It may pass over some of a part too."""
        if not (tries and hearings):
            return [[heard] for heard in hearings]
        split = self._in_parts(hearings, [spans_around_skips(heard.window.samples, heard.words) for heard in hearings])
        spoken = [parts if any(part.words for part in parts) else [] for parts in split]  # or else it is no speech
        recovered = iter(self._with_skips_recovered([part for parts in spoken for part in parts], tries - 1))
        chosen = []
        for heard, parts in zip(hearings, spoken, strict=True):
            pieces = [piece for own in islice(recovered, len(parts)) for piece in own]
            found = sum(len(piece.words) for piece in pieces)
            chosen.append(pieces if found >= len(heard.words) + RECOVERED_WORDS else [heard])
        return chosen


class Voice(Protocol):
    """One voice of a job as a stream."""

    @property
    def channel(self) -> int | None: ...

    @property
    def end(self) -> int:
        """The sample of the recording up to which it has been fed."""


Live = TypeVar("Live", bound=Voice)


class LiveListener(Listener, Generic[Live]):
    """Hears everything, pauses included, with a stream for each voice."""

    def __init__(self, search: Search, tokenizer: Tokenizer, frame_seconds: float) -> None:
        super().__init__(search, tokenizer, frame_seconds)
        self._live: dict[Job, list[Live]] = defaultdict(list)

    def cut(self, voice: Window) -> list[Window]:
        return [voice] if len(voice.samples) >= MIN_SAMPLES else []

    def hear_each(self, groups: Iterable[Group], turn: AbstractContextManager, progress: Progress) -> Iterator[Group]:
        for group in groups:
            with turn:
                self.hear(group, group.in_seconds_of_recording(progress))
            yield group

    @abstractmethod
    def hear(self, group: Group, progress: Progress) -> None:
        """Feed the group's windows to their streams, and add what those have finished to each job's joiner."""

    @abstractmethod
    def _start(self, job: Job, window: Window) -> Live:
        """A stream that begins where `window` does."""

    def _stream_for(self, job: Job, window: Window) -> Live:
        """The one that `window` continues, or else a new one."""
        for live in self._live[job]:
            if live.channel == window.channel and live.end == window.start:
                return live
        self._live[job].append(self._start(job, window))
        return self._live[job][-1]


@dataclass(eq=False)
class _ChunkVoice:
    """One voice of a job as a stream."""

    intake: Intake
    search_state: Any
    start: int  # in samples of the recording
    channel: int | None

    @property
    def end(self) -> int:
        return self.start + self.intake.samples


class ChunkListener(LiveListener[_ChunkVoice]):
    """Hears everything, by the chunk, as a live stream would: the encoder and the search run on to the end."""

    def __init__(self, encoder: ChunkEncoder, search: Search, tokenizer: Tokenizer, frame_seconds: float) -> None:
        super().__init__(search, tokenizer, frame_seconds)
        self.encoder = encoder

    def _start(self, job: Job, window: Window) -> _ChunkVoice:
        return _ChunkVoice(self.encoder.start(), self.search.start(job.fusion), window.start, window.channel)

    def hear(self, group: Group, progress: Progress) -> None:
        for job, windows in group.windows.items():
            for window in windows:
                self._stream_for(job, window).intake.add(window.samples)
        for job in group.ended:
            for live in self._live[job]:
                live.intake.end()
        self._advance([live for job in group.windows for live in self._live[job]], progress)
        for job in group.ended:
            for live in self._live.pop(job):
                candidates = self.candidates(live.search_state, live.intake.samples, job.joiner.nbest)
                job.joiner.add(placed(candidates, live.start, live.end, live.channel))

    def _advance(self, streams: Sequence[_ChunkVoice], progress: Progress) -> None:
        """Encode all the chunks that are ready, and then search through them in one call."""
        chunks: dict[_ChunkVoice, list[Tensor]] = {}
        while ready := [live for live in streams if self.encoder.is_ready(live.intake)]:
            for live, frames in zip(ready, self.encoder.step([live.intake for live in ready]), strict=True):
                chunks.setdefault(live, []).append(frames)
                if progress:
                    progress(len(frames) * self.frame_seconds)
        self.search.advance([live.search_state for live in chunks], [torch.cat(own) for own in chunks.values()])


def placed(candidates: list[Candidate], start: int, end: int, channel: int | None) -> list[Candidate]:
    """The candidates of the audio between two samples of a recording, with that recording's times and channel."""
    if start == 0 and channel is None:
        return candidates

    def in_recording(seconds: float) -> float:
        return min(round(start / SAMPLE_RATE + seconds, 3), end / SAMPLE_RATE)

    moved = []
    for candidate in candidates:
        words = tuple(
            replace(
                word,
                start=in_recording(word.start),
                end=in_recording(word.end),
                written=in_recording(word.written),
                channel=channel,
            )
            for word in candidate.words
        )
        moved.append(Candidate(words, candidate.scores))
    return moved
