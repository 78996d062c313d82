"""Live recognition. A stream holds only what is still undecided, so its time and memory do not grow with its age."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from asr.audio.samples import Samples
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, Token, Word
from asr.decoding import Fusion
from asr.decoding.transducer import Beam, TransducerSearch
from asr.inference.chunks import ChunkEncoder
from asr.inference.inputs import as_samples
from asr.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Update:
    """What has changed in a stream since it was last read."""

    stable: tuple[Word, ...]  # new since the last read, and never taken back
    provisional: tuple[Word, ...]  # the best guess at what follows all stable words; it replaces the last guess
    endpoints: tuple[float, ...]  # the times at which, since the last read, a silence ended an utterance


class Streams(Protocol):
    """What all streams of one recogniser share. A thread holds `turn` while it uses any of it."""

    turn: AbstractContextManager
    chunk_ms: int  # of new audio in each step
    right_context_ms: float

    def start(self, fusion: Fusion | None, endpoint_ms: float | None) -> "Stream": ...

    def advance(self, streams: Sequence[Any]) -> None:
        """Recognise every whole chunk that these streams hold, one chunk of each at a time."""


class Stream(ABC):
    """One caller's live audio, from `Recognizer.stream`: `feed` it, `read` its words, and `finish` it."""

    def __init__(self, shared: Streams, endpoint_ms: float | None) -> None:
        if endpoint_ms is not None and not endpoint_ms > 0:
            raise InputError(f"the silence that ends an utterance must be above 0 ms, got {endpoint_ms}")
        self.shared = shared
        self.endpoint_ms = endpoint_ms
        self.has_ended = False
        self._stable: list[Word] = []
        self._endpoints: list[float] = []

    def feed(self, samples: np.ndarray | Tensor, last: bool = False) -> None:
        """Add mono samples at 16 kHz, as floats or int16. They wait for `read`, or for the recogniser's `advance`."""
        piece = as_samples(samples)
        with self.shared.turn:
            if self.has_ended:
                raise InputError("this stream has ended; start another")
            self.has_ended = last
            self._add(piece)

    def read(self) -> Update:
        """Recognise what has been fed, and return what is new."""
        with self.shared.turn:
            self.shared.advance([self])
            if self.has_ended:
                self._close_utterance()
            update = Update(tuple(self._stable), self._provisional(), tuple(self._endpoints))
            self._stable = []
            self._endpoints = []
        return update

    def finish(self) -> Update:
        """End the audio. Everything left becomes stable."""
        if not self.has_ended:
            self.feed(np.zeros(0, np.float32), last=True)
        return self.read()

    def _is_long_enough(self, silence_seconds: float) -> bool:
        """To end an utterance."""
        return self.endpoint_ms is not None and round(1000 * silence_seconds, 3) >= self.endpoint_ms

    @abstractmethod
    def _add(self, samples: Samples) -> None:
        """They are the last if the stream `has_ended`."""

    @abstractmethod
    def _provisional(self) -> tuple[Word, ...]: ...

    @abstractmethod
    def _close_utterance(self) -> object:
        """Make the provisional words stable."""


class ChunkStreams:
    """For a model that was trained to stream. Its encoder and its search go on from each chunk to the next."""

    def __init__(
        self, encoder: ChunkEncoder, search: TransducerSearch, tokenizer: Tokenizer, turn: AbstractContextManager
    ) -> None:
        self.encoder = encoder
        self.search = search
        self.tokenizer = tokenizer
        self.turn = turn
        self.chunk_ms = encoder.chunk_ms
        self.right_context_ms = encoder.right_context_ms
        self.frame_seconds = encoder.chunk_ms / encoder.frames / 1000

    def start(self, fusion: Fusion | None, endpoint_ms: float | None) -> "ChunkStream":
        return ChunkStream(self, self.search.start(fusion), endpoint_ms)

    def advance(self, streams: Sequence["ChunkStream"]) -> None:
        waiting = streams
        while waiting := [stream for stream in waiting if self.encoder.is_ready(stream.intake)]:
            chunks = self.encoder.step([stream.intake for stream in waiting])
            self.search.advance([stream.beam for stream in waiting], chunks)
            for stream in waiting:
                stream.settle()


class ChunkStream(Stream):
    shared: ChunkStreams

    def __init__(self, shared: ChunkStreams, beam: Beam, endpoint_ms: float | None) -> None:
        super().__init__(shared, endpoint_ms)
        self.intake = shared.encoder.start()
        self.beam = beam
        self._open_word: tuple[Token, ...] = ()  # settled pieces of a word that may still grow

    def _add(self, samples: Samples) -> None:
        self.intake.add(samples)
        if self.has_ended:
            self.intake.end()

    def _provisional(self) -> tuple[Word, ...]:
        unsettled = self.shared.search.results(self.beam)[0].tokens if any(self.beam.tokens) else ()
        return self._words(self._open_word + unsettled)

    def settle(self) -> None:
        """Called after each chunk. A word is stable once the next has begun in every hypothesis, or at an endpoint."""
        agreed = self.shared.search.settle(self.beam)
        if agreed:
            tokens = self._open_word + agreed
            starts_word = self.shared.tokenizer.starts_word
            last_start = max((index for index, token in enumerate(tokens) if starts_word[token.label]), default=0)
            self._stable += self._words(tokens[:last_start])
            self._open_word = tokens[last_start:]
        if self._is_at_endpoint() and self._close_utterance():
            self._endpoints.append(round(self._heard_seconds(), 3))

    def _heard_seconds(self) -> float:
        """Up to the last frame that the search has had, but not into the silence that follows the audio's end."""
        return min(self.beam.received * self.shared.frame_seconds, self.intake.samples / SAMPLE_RATE)

    def _is_at_endpoint(self) -> bool:
        newest = self.beam.tokens[0] or self._open_word
        if not (self.endpoint_ms and newest):
            return False
        return self._is_long_enough(self._heard_seconds() - newest[-1].end * self.shared.frame_seconds)

    def _close_utterance(self) -> bool:
        """Make the best hypothesis stable. Returns whether it had any words."""
        words = self._words(self._open_word + self.shared.search.settle(self.beam, now=True))
        self._open_word = ()
        self._stable += words
        return bool(words)

    def _words(self, tokens: Sequence[Token]) -> tuple[Word, ...]:
        if not tokens:
            return ()
        return self.shared.tokenizer.words(tokens, self.shared.frame_seconds, self.intake.samples / SAMPLE_RATE)
