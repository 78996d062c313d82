"""Audio in, transcripts out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asr import accelerate
from asr.core.devices import pick_device
from asr.core.errors import InputError
from asr.core.records import MIN_SAMPLES, SAMPLE_RATE, Hypothesis, Scores, Transcript, Word
from asr.decoding import Fusion
from asr.decoding.transducer import TransducerSearch
from asr.inference.chunks import ChunkEncoder, Intake
from asr.inference.encoding import ClipEncoder, Network, Progress
from asr.inference.inputs import Audio, each_input, pieces_of
from asr.inference.joining import Joiner
from asr.inference.options import Options, build_search
from asr.inference.streams import Stream, Streams
from asr.inference.windows import Window, cut_windows
from asr.lm.hotwords import Hotwords
from asr.models.frontend import HOP
from asr.settings.compose import compose, plain
from asr.store import is_exported, open_model
from asr.text.tokenizer import Tokenizer

GROUP_SECONDS, GROUP_CLIPS = 600, 256  # read, sorted by length and searched together
SPARSE_PIECES = 400

Phrases = Iterable[str] | None


@dataclass(eq=False)
class Job:
    """One input on its way through. A long one outlasts several groups."""

    fusion: Fusion | None
    joiner: Joiner
    live: tuple[Intake, Any] | None  # with chunk_ms, its encoder's and its search's state
    samples: int = 0
    ended: bool = False
    error: InputError | None = None


class Recognizer:
    def __init__(
        self, network: Network, tokenizer: Tokenizer, decoder: dict[str, Any], options: Options | None = None
    ) -> None:
        if decoder.get("max_symbols", 1) is None:
            # One label per frame suits long pieces on short frames. Others come in bursts; TDT predicts when to stay.
            sparse = tokenizer.size >= SPARSE_PIECES and not tokenizer.is_characters and network.subsampling == 4
            decoder = decoder | {"max_symbols": 1 if sparse and network.topology.kind != "tdt" else 10}
        self.network, self.tokenizer, self.decoder, self.options = network, tokenizer, decoder, options or Options()
        self.search, self.fusion = build_search(decoder, network, tokenizer)
        self.frame_seconds = HOP * network.subsampling / SAMPLE_RATE
        if not (isinstance(self.options.nbest, int) and 1 <= self.options.nbest <= self.search.width):
            raise InputError(f"nbest={self.options.nbest} must be from 1 to the decoder.beam of a beam search")
        if self.options.chunk_ms is not None and self.chunk_encoder and self.options.cache_dir:
            raise InputError("cache.dir keeps the frames of whole clips, so it cannot go with chunk_ms")
        self.encoder = ClipEncoder(network, self.search.reads_ctc, self.options.precision, self.options.cache_dir)

    @cached_property
    def chunk_encoder(self) -> ChunkEncoder:
        return ChunkEncoder(self.network, self.options.chunk_ms, self.search.reads_ctc, self.options.precision)

    @property
    def right_context_ms(self) -> float:
        """The most audio past a frame's end that a stream needs before it can score that frame."""
        return self.chunk_encoder.right_context_ms

    def stream(self, endpoint_ms: float | None = None, hotwords: Phrases = None) -> Stream:
        """A new live stream. With `endpoint_ms`, that long without a label ends an utterance."""
        return Stream(self._streams, self.search.start(self._fusion(hotwords)), endpoint_ms)

    def advance(self, streams: Iterable[Stream]) -> None:
        """Recognise what these streams have been fed, in batches. Their `read` then only collects it."""
        self._streams.advance(streams)

    @cached_property
    def _streams(self) -> Streams:
        encoder = self.chunk_encoder
        if not isinstance(self.search, TransducerSearch):
            raise InputError("live streams need a transducer, and decoder=greedy, modified_beam or beam")
        return Streams(encoder, self.search, self.tokenizer)

    def transcribe(self, audio: Audio | Iterable[Audio], hotwords: Phrases = None) -> list[Transcript]:
        """One transcript per input, in order. An input is a file, a folder's files, or mono samples at 16 kHz."""
        transcripts = []
        for result in self._run(each_input(audio), repeat(self._fusion(hotwords)), None):
            if isinstance(result, InputError):
                raise result
            transcripts.append(result)
        return transcripts

    def transcribe_each(
        self, inputs: Iterable[Audio], hotwords: Sequence[Phrases] | None = None, progress: Progress = None
    ) -> Iterator[Transcript | InputError]:
        """Yields results in order as they are ready. A bad input yields its error, and the others go on.

        `hotwords` holds one list for each input. `progress` is told the seconds of each stretch that is encoded.
        """
        if hotwords is not None and (count := len(inputs := list(inputs))) != len(hotwords):
            raise InputError(f"{count} inputs need as many lists of hotwords, got {len(hotwords)}")
        return self._run(inputs, map(self._fusion, hotwords or repeat(None)), progress)

    def _fusion(self, hotwords: Phrases) -> Fusion | None:
        if hotwords is None:
            return None
        if self.fusion is None:
            raise InputError("hotwords need a beam search: load the model with decoder=modified_beam")
        scorer = Hotwords(hotwords, self.tokenizer), self.decoder["hotword_weight"]
        return replace(self.fusion, scorers={**self.fusion.scorers, "hotwords": scorer})

    def _run(
        self, inputs: Iterable[Audio], fusions: Iterable[Fusion | None], progress: Progress
    ) -> Iterator[Transcript | InputError]:
        group: dict[Job, list[Window]] = {}
        held, chunked = 0, self.options.chunk_ms is not None
        for index, (item, fusion) in enumerate(zip(inputs, fusions, strict=False)):
            live = (self.chunk_encoder.start(), self.search.start(fusion)) if chunked else None
            job = Job(fusion, Joiner(self.options.nbest), live)
            for window in self._windows(job, item, index):
                group.setdefault(job, []).append(window)
                held += len(window.samples)
                if held >= GROUP_SECONDS * SAMPLE_RATE:
                    yield from self._advance(group, progress)
                    group, held = {}, 0
            job.ended = True
            group.setdefault(job, [])
            if len(group) >= GROUP_CLIPS:
                yield from self._advance(group, progress)
                group, held = {}, 0
        yield from self._advance(group, progress)

    def _windows(self, job: Job, item: Audio, index: int) -> Iterator[Window]:
        try:
            for window in cut_windows(pieces_of(item, index), HOP * self.network.subsampling):
                job.samples = window.end
                if job.samples >= MIN_SAMPLES:
                    yield window
        except InputError as error:
            job.error = error

    def _advance(self, group: dict[Job, list[Window]], progress: Progress) -> list[Transcript | InputError]:
        """Search through the group's windows, and return the results of the jobs that have ended."""
        (self._hear_windows if self.options.chunk_ms is None else self._hear_chunks)(group, progress)
        ended = (job for job in group if job.ended)
        return [job.error or job.joiner.transcript(job.samples / SAMPLE_RATE, self.search.merge) for job in ended]

    def _hear_windows(self, group: dict[Job, list[Window]], progress: Progress) -> None:
        windows = [(job, window) for job, own in group.items() for window in own]
        streams = [self.search.start(job.fusion) for job, _ in windows]
        self.search.advance(streams, self.encoder([window.samples for _, window in windows], progress))
        for (job, window), stream in zip(windows, streams, strict=True):
            job.joiner.add(self._distinct(self.search.results(stream), window.start, window.end))

    def _hear_chunks(self, group: dict[Job, list[Window]], progress: Progress) -> None:
        """As a live stream would: the encoder and the search run on across the windows."""
        jobs = {job.live[0]: (job, job.live[1]) for job in group if job.live}
        parts: dict[Intake, list[Tensor]] = {}
        for intake, (job, _) in jobs.items():
            for window in group[job]:
                intake.add(window.samples, window.last)
        while ready := [intake for intake in jobs if intake.ready(self.chunk_encoder.features)]:
            for intake, frames in zip(ready, self.chunk_encoder.step(ready), strict=True):
                parts.setdefault(intake, []).append(frames)
                if progress:
                    progress(len(frames) * self.frame_seconds)
        self.search.advance([jobs[intake][1] for intake in parts], list(map(torch.cat, parts.values())))
        for job, stream in jobs.values():
            if job.ended:
                job.joiner.add(self._distinct(self.search.results(stream), 0, job.samples))

    def _distinct(self, hypotheses: list[Hypothesis], start: int, end: int) -> list[tuple[Scores, Sequence[Word]]]:
        """The best few with different texts, for the audio between two sample positions."""
        distinct: dict[tuple[str, ...], tuple[Scores, Sequence[Word]]] = {}
        first = start // (HOP * self.network.subsampling)
        for tokens, scores in hypotheses:
            moved = [t._replace(start=t.start + first, end=t.end + first) for t in tokens] if first else tokens
            words = self.tokenizer.words(moved, self.frame_seconds, end / SAMPLE_RATE)
            distinct.setdefault(tuple(word.word for word in words), (scores, words))
            if len(distinct) == self.options.nbest:
                break
        return list(distinct.values())


def open_recognizer(model: Path, overrides: Sequence[str] = (), device: str | None = None) -> Recognizer:
    config = compose("decode", overrides)
    decoder, options = plain(config.decoder), Options(config.nbest, config.precision, config.chunk_ms, config.cache.dir)
    if not is_exported(model):
        stored = open_model(model)
        return Recognizer(
            accelerate.for_inference(stored.build().to(pick_device(device))), stored.tokenizer, decoder, options
        )
    from asr.store.exported import ExportedNetwork

    exported = ExportedNetwork(model)
    if options.precision != "float32":
        raise InputError(f"{model} is an exported folder, whose precision was fixed when it was written")
    if options.chunk_ms is None:  # a streaming export can only run by the chunk
        options = replace(options, chunk_ms=exported.chunk_ms)
    return Recognizer(exported, exported.tokenizer, decoder, options)
