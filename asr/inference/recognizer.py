"""Audio in, transcripts out."""

import copy
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any

from asr import accelerate
from asr.audio.reading import check_rate
from asr.core.devices import pick_device
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, Transcript
from asr.decoding import Fusion
from asr.decoding.transducer import TransducerSearch
from asr.inference.buffers import BufferListener, BufferStreams
from asr.inference.chunks import ChunkEncoder
from asr.inference.encoding import ClipEncoder, Network, Progress
from asr.inference.hearing import HeardWindow, Hearing
from asr.inference.inputs import Audio, each_input, mixed, read_input
from asr.inference.jobs import Job, in_groups
from asr.inference.joining import Joiner
from asr.inference.listeners import ChunkListener, Listener, WindowListener
from asr.inference.options import Options, build_search
from asr.inference.streams import ChunkStreams, Stream, Streams
from asr.lm.hotwords import Hotwords
from asr.models.frontend import HOP
from asr.settings.compose import compose, plain
from asr.store import is_exported, open_model
from asr.text.tokenizer import Tokenizer

SPARSE_PIECES = 400

Phrases = Iterable[str] | None


class Recognizer:
    """A model with its search, as `asr.load` returns it.

    Threads may share one. They read their audio side by side, and take turns at the model.
    """

    def __init__(
        self, network: Network, tokenizer: Tokenizer, decoder: dict[str, Any], options: Options | None = None
    ) -> None:
        """`decoder` is a file of conf/decoder, as plain values."""
        self.network = network
        self.tokenizer = tokenizer
        self.options = (options or Options()).for_device(network.device)
        self.decoder = decoder
        if decoder.get("max_symbols", 1) is None:
            self.decoder = decoder | {"max_symbols": _usual_max_symbols(network, tokenizer)}
        self.search, self.fusion = build_search(self.decoder, network, tokenizer, self.options.language)
        self.frame_seconds = HOP * network.subsampling / SAMPLE_RATE
        self._check_nbest(self.options.nbest)
        self.encoder = ClipEncoder(network, self.search.reads_ctc, self.options.precision, self.options.cache_dir)
        self._turn = threading.RLock()  # the encoders and the search all keep caches
        if self.options.chunk_ms is not None:
            self._listener()  # which checks it
            if self.options.cache_dir:
                raise InputError("cache.dir keeps the frames of whole clips, so it cannot go with chunk_ms")

    def transcribe(
        self,
        audio: Audio | Iterable[Audio],
        hotwords: Phrases = None,
        *,
        sample_rate: int = SAMPLE_RATE,
        nbest: int | None = None,
    ) -> list[Transcript]:
        """One transcript for each input, in order. A bad input raises `InputError`.

        An input is a path, a file's bytes, a file that is open in binary mode, or an array of floats or int16 at
        `sample_rate`, shaped [samples] or [samples, channels]. A folder stands for the audio files under it.
        `hotwords` and `nbest` need a beam search, and hold for this call only.
        """
        fusions = repeat(self._fusion(hotwords))
        transcripts = []
        jobs = self._jobs(each_input(audio), fusions, sample_rate, nbest)
        for result in self._run(jobs, is_list=isinstance(audio, Sequence | PathLike), progress=None):
            if isinstance(result, InputError):
                raise result
            transcripts.append(result)
        return transcripts

    def transcribe_each(
        self,
        inputs: Iterable[Audio],
        hotwords: Sequence[Phrases] | None = None,
        progress: Progress = None,
        *,
        sample_rate: int = SAMPLE_RATE,
        nbest: int | None = None,
    ) -> Iterator[Transcript | InputError]:
        """As `transcribe`, but yields the results as they are ready. A bad input yields its error, and the rest go on.

        `hotwords` holds one list for each input. `progress` is called with the seconds of audio newly done.
        """
        if hotwords is not None:
            inputs = list(inputs)
            if len(inputs) != len(hotwords):
                raise InputError(f"{len(inputs)} inputs need as many lists of hotwords, got {len(hotwords)}")
        fusions = map(self._fusion, hotwords or repeat(None))
        return self._run(self._jobs(inputs, fusions, sample_rate, nbest), isinstance(inputs, Sequence), progress)

    def hear(
        self, inputs: Iterable[Audio], progress: Progress = None, *, for_alignment: bool = False
    ) -> Iterator[Hearing | InputError]:
        """As `transcribe_each`, with what aligning and cutting need to know of each window.

        `for_alignment` mixes the channels, and keeps the encoder's frames.
        """
        if self.options.chunk_ms is not None:
            raise InputError("this needs whole clips to be heard, so it takes neither chunk_ms nor a streaming export")
        listener = self._window_listener()
        jobs = self._jobs(inputs, repeat(None), SAMPLE_RATE, nbest=1)
        if for_alignment:
            jobs = (replace(job, pieces=mixed(job.pieces)) for job in jobs)
        windows: dict[Job, list[HeardWindow]] = defaultdict(list)
        groups = in_groups(jobs, listener.cut, self.network.device.type == "cpu", isinstance(inputs, Sequence))
        for group, hearings in listener.hearings_of_each(groups, self._turn, progress):
            for heard in hearings:
                windows[heard.job].append(HeardWindow.of(heard, keep_frames=for_alignment))
            for job in group.ended:
                hearing = Hearing(windows.pop(job, []), job.samples / SAMPLE_RATE)
                yield job.error or hearing

    def stream(self, endpoint_ms: float | None = None, hotwords: Phrases = None) -> Stream:
        """A new live stream. With `endpoint_ms`, that long without a label ends an utterance."""
        fusion = self._fusion(hotwords)
        with self._turn:
            return self._streams.start(fusion, endpoint_ms)

    def advance(self, streams: Iterable[Stream]) -> None:
        """Recognise what these streams have been fed, in batches. Their `read` then only collects it."""
        distinct = list(dict.fromkeys(streams))
        with self._turn:
            if any(stream.shared is not self._streams for stream in distinct):
                raise InputError("a stream can advance only with the recogniser that started it")
            self._streams.advance(distinct)

    def with_weights(self, weights: Mapping[str, float]) -> "Recognizer":
        """The same recogniser with other fusion weights, such as ``{"lm_weight": 0.2}``. Nothing is loaded again."""
        other = copy.copy(self)
        other.decoder = {**self.decoder, **weights}
        other.search, other.fusion = build_search(
            other.decoder, self.network, self.tokenizer, self.options.language, earlier=self.fusion
        )
        vars(other).pop("_streams", None)  # they hold the earlier search
        return other

    @property
    def right_context_ms(self) -> float:
        """The most audio past a frame's end that a stream needs before it can decide on that frame."""
        return self._streams.right_context_ms

    @cached_property
    def chunk_encoder(self) -> ChunkEncoder:
        """Raises `InputError` for a model that was not trained to stream."""
        return ChunkEncoder(self.network, self.options.chunk_ms, self.search.reads_ctc, self.options.precision)

    @cached_property
    def _streams(self) -> Streams:
        if not self.network.chunks:
            return self._buffers()
        if not isinstance(self.search, TransducerSearch):
            raise InputError("live streams need a transducer, and decoder=greedy, modified_beam or beam")
        return ChunkStreams(self.chunk_encoder, self.search, self.tokenizer, self._turn)

    def _buffers(self) -> BufferStreams:
        return BufferStreams(self._window_listener(), self.options.chunk_ms, self._turn)

    def _check_nbest(self, nbest: int) -> None:
        if not (isinstance(nbest, int) and 1 <= nbest <= self.search.width):
            raise InputError(f"nbest={nbest} must be from 1 to the decoder.beam of a beam search")

    def _fusion(self, hotwords: Phrases) -> Fusion | None:
        """The search's scorers with these hotwords in place of its own. None leaves them as they are."""
        if hotwords is None:
            return None
        if self.fusion is None:
            raise InputError("hotwords need a beam search: load the model with decoder=modified_beam")
        scorer = Hotwords(hotwords, self.tokenizer), self.decoder["hotword_weight"]
        return replace(self.fusion, scorers={**self.fusion.scorers, "hotwords": scorer})

    def _jobs(
        self, inputs: Iterable[Audio], fusions: Iterable[Fusion | None], sample_rate: int, nbest: int | None
    ) -> Iterator[Job]:
        """The settings are checked at once. The inputs are taken only as they are needed."""
        count = self.options.nbest if nbest is None else nbest
        self._check_nbest(count)
        check_rate(sample_rate)
        return (
            Job(read_input(item, f"input {index}", sample_rate), fusion, Joiner(count))
            for index, (item, fusion) in enumerate(zip(inputs, fusions, strict=False))
        )

    def _run(self, jobs: Iterable[Job], is_list: bool, progress: Progress) -> Iterator[Transcript | InputError]:
        listener = self._listener()
        groups = in_groups(jobs, listener.cut, self.network.device.type == "cpu", is_list)
        for group in listener.hear_each(groups, self._turn, progress):
            for job in group.ended:
                yield job.error or job.joiner.transcript(job.samples / SAMPLE_RATE, self.search.merge)

    def _listener(self) -> Listener:
        if self.options.chunk_ms is None:
            return self._window_listener()
        if not self.network.chunks:
            return BufferListener(self._buffers())
        return ChunkListener(self.chunk_encoder, self.search, self.tokenizer, self.frame_seconds)

    def _window_listener(self) -> WindowListener:
        return WindowListener(self.encoder, self.search, self.tokenizer, self.frame_seconds)


def open_recognizer(model: Path, overrides: Sequence[str] = (), device: str | None = None) -> Recognizer:
    """Open any stored model, with conf/decode.yaml and these `overrides` as its settings."""
    config = compose("decode", overrides)
    decoder = plain(config.decoder)
    options = Options(
        nbest=config.nbest,
        precision=config.precision,
        chunk_ms=config.chunk_ms,
        cache_dir=config.cache.dir,
        language=config.language,
    )
    if not is_exported(model):
        stored = open_model(model)
        tokenizer = stored.tokenizer
        network = stored.build().to(pick_device(device))
        del stored  # it holds the float weights, which int8 gives up
        options = options.for_device(network.device, sum(weight.numel() for weight in network.encoder.parameters()))
        accelerate.for_inference(network, in_int8=options.precision == "int8")
        return Recognizer(network, tokenizer, decoder, options)

    from asr.store.exported import ExportedNetwork  # it loads ONNX Runtime

    exported = ExportedNetwork(model)
    if options.precision not in ("auto", "float32"):
        raise InputError(f"{model} is an exported folder, whose precision was fixed when it was written")
    if options.chunk_ms is None:  # a streaming export can only run by the chunk
        options = replace(options, chunk_ms=exported.chunk_ms)
    return Recognizer(exported, exported.tokenizer, decoder, options)


def _usual_max_symbols(network: Network, tokenizer: Tokenizer) -> int:
    """One label per frame suits long pieces on short frames. Others come in bursts, and TDT predicts when to stay."""
    is_sparse = tokenizer.size >= SPARSE_PIECES and not tokenizer.is_characters and network.subsampling == 4
    return 1 if is_sparse and network.topology.kind != "tdt" else 10
