"""An export inside the sherpa-onnx package, given nothing but its file names. The package is optional."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from asr.audio.reading import Samples
from asr.core.records import SAMPLE_RATE
from asr.export.graphs import GRAPHS


def flush_samples(chunk_ms: int | None) -> int:
    """sherpa-onnx drops a stream's last, unfinished chunk, so audio must end in at least this much silence."""
    return SAMPLE_RATE * (chunk_ms + 300) // 1000 if chunk_ms else 0


def open_in_sherpa(folder: Path, streaming: bool, ctc: bool = False) -> Any:
    import sherpa_onnx

    files = {Path(name).stem: str(folder / name) for name in (*GRAPHS, "tokens.txt")}
    kind = sherpa_onnx.OnlineRecognizer if streaming else sherpa_onnx.OfflineRecognizer
    if ctc:
        return kind.from_nemo_ctc(model=files["encoder"], tokens=files["tokens"], num_threads=torch.get_num_threads())
    return kind.from_transducer(**files, model_type="", num_threads=torch.get_num_threads())


def sherpa_texts(recognizer: Any, clips: Sequence[Samples]) -> list[str]:
    streams = [recognizer.create_stream() for _ in clips]
    for stream, clip in zip(streams, clips, strict=True):
        stream.accept_waveform(SAMPLE_RATE, clip)
    if not hasattr(recognizer, "is_ready"):
        recognizer.decode_streams(streams)
        return [" ".join(stream.result.text.split()) for stream in streams]
    for stream in streams:
        stream.input_finished()
    while ready := [stream for stream in streams if recognizer.is_ready(stream)]:
        recognizer.decode_streams(ready)
    return [" ".join(recognizer.get_result(stream).split()) for stream in streams]
