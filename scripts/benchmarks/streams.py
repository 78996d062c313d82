"""Live streams beside sherpa-onnx on the same weights. A tick feeds every stream one chunk and reads its text."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

import asr
from asr.audio.reading import Samples
from asr.core.records import SAMPLE_RATE
from asr.export.sherpa import open_in_sherpa
from asr.settings.compose import compose, plain
from asr.store import StoredModel
from asr.store.model_folder import build_network, save_folder
from asr.text.tokenizer import Tokenizer
from benchmarks.measure import Bench, Row
from benchmarks.subjects import KEPT, command, demo

CHUNK_MS = 320
SETTLING, TICKS = 16, 15  # the first fill the left context
STREAMS = {"demo model": (1, 512), "80 M untrained": (1, 64)}


def run(bench: Bench) -> Iterator[Row]:
    for name, counts in STREAMS.items():
        for size in (size for size in counts if bench.wants(f"stream, {name}", size)):
            folder, clips = demo("streaming RNN-T")
            model, export = (folder / "run", folder / "export") if name == "demo model" else _untrained(bench)
            recognizer = asr.load(model, ["precision=float32"], str(bench.device))
            sherpa = open_in_sherpa(export, streaming=True)
            audio = np.concatenate(clips)
            ours = partial(_ours, recognizer, [recognizer.stream() for _ in range(size)], _ticks(audio, size))
            theirs = partial(_sherpa, sherpa, [sherpa.create_stream() for _ in range(size)], _ticks(audio, size))
            row = bench.compare_steady(f"stream, {name}", size, "sherpa-onnx", ours, theirs, SETTLING, TICKS)
            held = {f"{side}_streams": int(size * CHUNK_MS / 1000 / row[f"{side}_s"]) for side in ("ours", "peer")}
            yield row | held | {"audio_seconds": size * CHUNK_MS / 1000}


def _ticks(audio: Samples, streams: int) -> Iterator[list[Samples]]:
    """Each stream hears another stretch of the audio."""
    size = SAMPLE_RATE * CHUNK_MS // 1000
    chunks = audio[: len(audio) // size * size].reshape(-1, size)
    return ([chunks[(tick + 37 * stream) % len(chunks)] for stream in range(streams)] for tick in count())


def _ours(recognizer: Any, streams: list[Any], ticks: Iterator[list[Samples]]) -> None:
    for stream, samples in zip(streams, next(ticks), strict=True):
        stream.feed(samples)
    recognizer.advance(streams)
    for stream in streams:
        stream.read()


def _sherpa(recognizer: Any, streams: list[Any], ticks: Iterator[list[Samples]]) -> None:
    for stream, samples in zip(streams, next(ticks), strict=True):
        stream.accept_waveform(SAMPLE_RATE, samples)
    while ready := [stream for stream in streams if recognizer.is_ready(stream)]:
        recognizer.decode_streams(ready)
    for stream in streams:
        recognizer.get_result(stream)


def _untrained(bench: Bench) -> tuple[Path, Path]:
    """The 960 h streaming preset with random weights. It writes only blanks, so this times the encoder."""
    model, export = KEPT / "untrained/model", KEPT / "untrained/export"
    if not model.exists():
        config = plain(compose("train", ["experiment=librispeech_960_streaming", "data.dir=DATA", "run.dir=RUN"]).model)
        tokenizer = Tokenizer.train(bench.texts, "unigram", 500)
        network: Any = build_network(config, tokenizer.size)
        with torch.no_grad():
            network.joint.output.bias[-1] = 100
        save_folder(StoredModel(config, tokenizer, network.state_dict(), model), model)
    if not export.exists():
        subprocess.run(command("export", model, export), check=True, stdout=sys.stderr)
    return model, export
