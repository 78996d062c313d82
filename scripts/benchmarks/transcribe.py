"""From waveforms to text with Parakeet, beside NeMo, transformers and sherpa-onnx; then the streaming rows."""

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
COLD_PEER = """
import sys, soundfile, transformers
name, audio = sys.argv[1], soundfile.read(sys.argv[2], dtype="float32")[0]
processor, model = transformers.AutoProcessor.from_pretrained(name), transformers.ParakeetForTDT.from_pretrained(name)
output = model.generate(**processor([audio], sampling_rate=16_000), return_dict_in_generate=True)
print(processor.batch_decode(output.sequences, skip_special_tokens=True)[0])
"""

Transcribe = Callable[[Sequence[Samples]], list[str]]


def run(bench: Bench) -> Iterator[Row]:
    if not all(map(importlib.util.find_spec, ("nemo", "sherpa_onnx"))):
        raise SystemExit("the transcribe suite needs NeMo and sherpa-onnx: run `make peers`")
    paths, clips = speech(bench.audio)
    short = len(clips) // 4
    export = KEPT / "parakeet_int8"
    sides: dict[tuple[str, str], tuple[Any, Callable[[torch.device], Transcribe]]] = {
        ("float32", "NeMo"): (PARAKEET, _nemo),
        ("float32", "transformers"): (PARAKEET, _transformers),
        ("bfloat16", "NeMo"): (PARAKEET, _nemo),
        ("int8", "sherpa-onnx"): (export, lambda _: partial(sherpa_texts, open_in_sherpa(export, streaming=False))),
    }
    for (precision, peer), (model, make_peer) in sides.items():
        case = f"transcribe, Parakeet, {precision}"
        sets = [part for part in (clips, clips[short : short + 1]) if bench.wants(case, len(part))]
        if not sets or (precision == "bfloat16" and not has_bfloat16(bench.device)):
            continue
        if model == export and not export.exists():
            subprocess.run(command("export", PARAKEET, export, "--int8"), check=True, stdout=sys.stderr)
        recognizer = asr.load(model, ["precision=bfloat16"] * (precision == "bfloat16"), str(bench.device))
        theirs = torch.autocast(bench.device.type, torch.bfloat16, precision == "bfloat16")(make_peer(bench.device))
        theirs(clips[short : short + 2])
        for part in sets:
            works = partial(_ours, recognizer, part), partial(_in_batches, theirs, part)
            yield bench.compare(case, len(part), peer, *works) | {"audio_seconds": sum(map(len, part)) / SAMPLE_RATE}
        del recognizer, theirs

    if bench.wants(case := "transcribe, Parakeet, cold command", 1):
        row = bench.row(case, 1, "transformers")
        peer_command = [sys.executable, "-c", COLD_PEER, PARAKEET, str(paths[short])]
        for side, argv in (("ours", command("transcribe", PARAKEET, paths[short])), ("peer", peer_command)):
            runs = [_launch(argv) for _ in range(3)]
            row[f"{side}_s"], row[f"{side}_mb"] = map(statistics.median, zip(*runs, strict=True))
        yield row
    yield from streams.run(bench)


def _ours(recognizer: Any, clips: Sequence[Samples]) -> list[str]:
    return [result.text for result in recognizer.transcribe(clips)]


def _in_batches(transcribe: Transcribe, clips: Sequence[Samples]) -> list[str]:
    return [text for first in range(0, len(clips), PEER_BATCH) for text in transcribe(clips[first:][:PEER_BATCH])]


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
