"""Live recognition. A stream holds only what is still undecided, so its time and memory do not grow with its age."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, Token, Word
from asr.decoding.transducer import Beam, TransducerSearch
from asr.inference.chunks import ChunkEncoder
from asr.inference.inputs import as_samples
from asr.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Update:
    stable: tuple[Word, ...]  # new since the last read, and never taken back
    provisional: tuple[Word, ...]  # the best guess at what follows all stable words; it replaces the last guess
    endpoints: tuple[float, ...]  # the times at which, since the last read, a silence ended an utterance


class Streams:
    """What all streams of one recogniser share."""

    def __init__(self, encoder: ChunkEncoder, search: TransducerSearch, tokenizer: Tokenizer) -> None:
        self.encoder, self.search, self.tokenizer = encoder, search, tokenizer
        self.frame_seconds = encoder.chunk_ms / encoder.frames / 1000

    def advance(self, streams: Iterable["Stream"]) -> None:
        waiting = list(dict.fromkeys(streams))
        if any(stream.shared is not self for stream in waiting):
            raise InputError("a stream can advance only with the recogniser that started it")
        while waiting := [stream for stream in waiting if stream.intake.ready(self.encoder.features)]:
            self.search.advance([s.beam for s in waiting], self.encoder.step([s.intake for s in waiting]))
            for stream in waiting:
                stream.settle()


class Stream:
    def __init__(self, shared: Streams, beam: Beam, endpoint_ms: float | None) -> None:
        if endpoint_ms is not None and not endpoint_ms > 0:
            raise InputError(f"the silence that ends an utterance must be above 0 ms, got {endpoint_ms}")
        self.shared, self.intake, self.endpoint_ms = shared, shared.encoder.start(), endpoint_ms
        self.beam = beam
        self._word: tuple[Token, ...] = ()  # settled pieces of a word that may still grow
        self._stable: list[Word] = []
        self._endpoints: list[float] = []

    def feed(self, samples: np.ndarray | Tensor, last: bool = False) -> None:
        """Mono samples at 16 kHz, as floats or int16. They wait for `read`, or for the recogniser's `advance`."""
        self.intake.add(as_samples(samples), last)

    def read(self) -> Update:
        self.shared.advance([self])
        if self.intake.ended:
            self._close_utterance()
        rest = self._word + self.shared.search.results(self.beam)[0].tokens if any(self.beam.tokens) else self._word
        update = Update(tuple(self._stable), self._words(rest), tuple(self._endpoints))
        self._stable, self._endpoints = [], []
        return update

    def finish(self) -> Update:
        """End the audio. Everything left becomes stable."""
        if not self.intake.ended:
            self.feed(np.zeros(0, np.float32), last=True)
        return self.read()

    def settle(self) -> None:
        """After each chunk. A word is stable once the next has begun in every hypothesis, or at an endpoint."""
        if agreed := self.shared.search.settle(self.beam):
            tokens, starts = self._word + agreed, self.shared.tokenizer.starts_word
            last = next((i for i in range(len(tokens) - 1, len(self._word) - 1, -1) if starts[tokens[i].label]), 0)
            self._stable += self._words(tokens[:last])
            self._word = tokens[last:]
        if self.endpoint_ms and (newest := self.beam.tokens[0] or self._word):
            silence = (self.beam.received - newest[-1].end) * self.shared.frame_seconds
            if 1000 * silence >= self.endpoint_ms and self._close_utterance():
                self._endpoints.append(round(self.beam.received * self.shared.frame_seconds, 3))

    def _close_utterance(self) -> bool:
        words, self._word = self._words(self._word + self.shared.search.settle(self.beam, now=True)), ()
        self._stable += words
        return bool(words)

    def _words(self, tokens: Sequence[Token]) -> tuple[Word, ...]:
        seconds = self.intake.samples / SAMPLE_RATE
        return self.shared.tokenizer.words(tokens, self.shared.frame_seconds, seconds) if tokens else ()
