"""What users hand over as audio: files, folders, arrays and prepared utterances."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asr.audio.reading import Samples, audio_files, stream_audio, stream_utterance
from asr.core.errors import InputError
from asr.core.records import Utterance

Audio = str | PathLike[str] | np.ndarray | Tensor | Utterance


def each_input(audio: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """One input or several, with each folder replaced by the audio files under it."""
    items: Iterable = [audio] if isinstance(audio, str | PathLike | Utterance | np.ndarray | Tensor) else audio
    for item in items:
        yield from audio_files(Path(item)) if isinstance(item, str | PathLike) and Path(item).is_dir() else [item]


def pieces_of(item: Audio, index: int = 0) -> Iterator[Samples]:
    if isinstance(item, Utterance):
        yield from stream_utterance(item)
    elif isinstance(item, str | PathLike):
        yield from stream_audio(item)
    else:
        yield as_samples(item, f"input {index}")


def as_samples(item: np.ndarray | Tensor, name: str = "the input") -> Samples:
    """A copy, since the caller may use its buffer again."""
    if isinstance(item, Tensor):
        item = (item.float() if item.dtype == torch.bfloat16 else item).numpy(force=True)
    given = np.asarray(item).squeeze()
    if given.ndim > 1:
        raise InputError(f"{name} has shape {list(given.shape)}; give mono samples, or a list of clips")
    if given.dtype == np.int16:
        return given.reshape(-1) / np.float32(32768)
    if given.dtype.kind != "f" or not np.isfinite(given).all():
        raise InputError(f"{name} must hold finite floats in [-1, 1], or int16; it is {given.dtype}")
    return given.astype(np.float32).reshape(-1)
