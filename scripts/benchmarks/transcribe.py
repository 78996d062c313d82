"""Parakeet from waveforms to text, beside NeMo, transformers, sherpa-onnx and OpenVINO; then the streaming rows."""

import importlib.util
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import asr
from asr.audio.reading import Samples
from asr.core.devices import has_bfloat16
from asr.core.records import SAMPLE_RATE, Token
from asr.export.sherpa import open_in_sherpa, sherpa_texts
from asr.store import open_model
from benchmarks import streams
from benchmarks.measure import Bench, Row, peak_bytes
from benchmarks.subjects import KEPT, PARAKEET, command, speech

PEER_BATCH = 8
REST_SECONDS = 0.5
COLD_PEER = """
import sys, soundfile, transformers
name, audio = sys.argv[1], soundfile.read(sys.argv[2], dtype="float32")[0]
processor, model = transformers.AutoProcessor.from_pretrained(name), transformers.ParakeetForTDT.from_pretrained(name)
output = model.generate(**processor([audio], sampling_rate=16_000), return_dict_in_generate=True)
print(processor.batch_decode(output.sequences, skip_special_tokens=True)[0])
"""

Transcribe = Callable[[Sequence[Samples]], list[str]]


def run(bench: Bench) -> Iterator[Row]:
    paths, clips = speech(bench.audio)
    short = len(clips) // 4
    for precision, peer, package, make_peer in SIDES:
        case = f"transcribe, Parakeet, {precision}, {peer}"
        sets = [part for part in (clips, clips[short : short + 1]) if bench.wants(case, len(part))]
        if not sets or (precision == "bfloat16" and not has_bfloat16(bench.device)):
            continue
        if not importlib.util.find_spec(package):
            raise SystemExit(f"{peer} is not installed: run `make peers`, or choose other cases with --only")
        theirs = torch.autocast(bench.device.type, torch.bfloat16, precision == "bfloat16")(make_peer(bench.device))
        recognizer = asr.load(PARAKEET, [f"precision={precision}"], str(bench.device))
        theirs(clips[short : short + 2])
        for part in sets:
            works = partial(_ours, recognizer, part), partial(_in_batches, theirs, part)
            row = bench.compare(case, len(part), peer, *works, rest=REST_SECONDS)
            yield row | {"audio_seconds": sum(map(len, part)) / SAMPLE_RATE}
        del recognizer, theirs

    for precision in ("auto", "int8"):
        if bench.wants(case := f"transcribe, Parakeet, cold command, {precision}", 1):
            yield bench.row(case, 1, "transformers") | _cold_commands(paths[short], precision)
    yield from streams.run(bench)


def _cold_commands(audio: Path, precision: str) -> Row:
    commands = {
        "ours": command("transcribe", PARAKEET, audio, f"precision={precision}"),
        "peer": [sys.executable, "-c", COLD_PEER, PARAKEET, str(audio)],
    }
    row = {}
    for side, argv in commands.items():
        runs = [_launch(argv) for _ in range(3)]
        row[f"{side}_s"], row[f"{side}_mb"] = map(statistics.median, zip(*runs, strict=True))
    return row


def _ours(recognizer: Any, clips: Sequence[Samples]) -> list[str]:
    return [result.text for result in recognizer.transcribe(clips)]


def _in_batches(transcribe: Transcribe, clips: Sequence[Samples]) -> list[str] | None:
    texts = [text for first in range(0, len(clips), PEER_BATCH) for text in transcribe(clips[first:][:PEER_BATCH])]
    return texts or None


def _nemo(device: torch.device) -> Transcribe:
    from benchmarks.nemo_peer import NemoParakeet

    stored = open_model(Path(PARAKEET))
    model = NemoParakeet(stored.build().to(device), safetensors.torch.load_file(stored.source / "model.safetensors"))

    def text(labels: list[int]) -> str:
        return stored.tokenizer.text([Token(y, 0, 0, 0) for y in labels])

    return lambda clips: [text(labels) for labels in model(clips)]


def _transformers(device: torch.device) -> Transcribe:
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(PARAKEET)
    model = transformers.ParakeetForTDT.from_pretrained(PARAKEET).to(device)

    @torch.inference_mode()
    def transcribe(clips: Sequence[Samples]) -> list[str]:
        inputs = processor(list(clips), sampling_rate=SAMPLE_RATE).to(device)
        output = model.generate(**inputs, return_dict_in_generate=True)
        return [text.strip() for text in processor.batch_decode(output.sequences, skip_special_tokens=True)]

    return transcribe


def _sherpa(_: torch.device) -> Transcribe:
    """Our int8 export, given a clip at a time."""
    recognizer = open_in_sherpa(_export("parakeet_int8", "--int8"), streaming=False)
    return lambda clips: [text for clip in clips for text in sherpa_texts(recognizer, [clip])]


def _openvino(_: torch.device) -> Transcribe:
    """Our exported encoder alone, with no search and so no text, in bfloat16 where the processor has it."""
    import openvino

    graph = _export("parakeet") / "encoder.onnx"
    encoder = openvino.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()})
    frontend = open_model(Path(PARAKEET)).build().frontend

    def encode(clips: Sequence[Samples]) -> list[str]:
        for clip in clips:
            features, lengths = frontend(torch.from_numpy(clip)[None], torch.tensor([len(clip)]))
            encoder([features.mT.contiguous().numpy(), lengths.numpy()])
        return []

    return encode


def _export(name: str, *options: str) -> Path:
    if not (KEPT / name).exists():
        subprocess.run(command("export", PARAKEET, KEPT / name, *options), check=True, stdout=sys.stderr)
    return KEPT / name


SIDES = [  # our precision, the peer and its package
    ("float32", "NeMo", "nemo", _nemo),
    ("float32", "transformers", "transformers", _transformers),
    ("bfloat16", "NeMo", "nemo", _nemo),
    ("int8", "sherpa-onnx", "sherpa_onnx", _sherpa),
    ("int8", "OpenVINO", "openvino", _openvino),
]


def _launch(argv: list[str]) -> tuple[float, float]:
    """A new process's seconds and peak resident megabytes."""
    began = time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, peak_bytes(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{argv[:4]} failed")
    return time.perf_counter() - began, peak / 1e6
