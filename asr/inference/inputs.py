"""What users hand over as audio: files, folders, bytes, open files, arrays and prepared utterances."""

import io
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from asr.audio.channels import Downmixer
from asr.audio.folders import audio_files
from asr.audio.reading import resample, stream_channels, stream_utterance
from asr.audio.samples import Channels, Samples
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, Utterance

Audio = str | PathLike[str] | bytes | bytearray | memoryview | BinaryIO | np.ndarray | Tensor | Utterance

MOST_CHANNELS = 8  # of an array


def each_input(audio: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """One input or several, with each folder replaced by the audio files under it."""
    is_one = isinstance(audio, str | PathLike | bytes | bytearray | memoryview | np.ndarray | Tensor | Utterance)
    items: Any = [audio] if is_one or hasattr(audio, "read") else audio
    for item in items:
        if isinstance(item, str | PathLike) and Path(item).is_dir():
            yield from audio_files(Path(item))
        else:
            yield item


def read_input(item: Audio, name: str = "the input", sample_rate: int = SAMPLE_RATE) -> Iterator[Channels]:
    """Any input as pieces [channels, samples] at 16 kHz. `name` is for messages; `sample_rate` is that of an array.

    Damage in a file is named and passed over. A prepared utterance is read as training reads it: as one channel, and
    damage is an error.
    """
    if isinstance(item, Utterance):
        yield from mixed(stream_utterance(item))
    elif isinstance(item, str | PathLike):
        yield from stream_channels(item, salvage=True)
    elif isinstance(item, bytes | bytearray | memoryview):
        yield from stream_channels(io.BytesIO(item), name=name, salvage=True)
    elif isinstance(item, io.TextIOBase) or getattr(item, "closed", False):
        raise InputError(f"{name} must be a file that is open in binary mode, as by open(path, 'rb')")
    elif hasattr(item, "read"):
        yield from stream_channels(item, name=name, salvage=True)  # type: ignore[arg-type]
    elif sample_rate == SAMPLE_RATE:
        yield _as_channels(item, name)
    else:
        yield from resample([_as_channels(item, name)], sample_rate)


def mixed(pieces: Iterable[Channels]) -> Iterator[Channels]:
    """The same pieces with one channel."""
    return (piece[None] for piece in map(Downmixer(), pieces))


def as_samples(array: np.ndarray | Tensor, name: str = "the input") -> Samples:
    """Mono floats or int16 as a float32 copy."""
    channels = _as_channels(array, name)
    if len(channels) > 1:
        raise InputError(f"{name} has {len(channels)} channels; give mono samples")
    return channels[0]


def _as_channels(array: np.ndarray | Tensor, name: str) -> Channels:
    """[samples] or [samples, channels] as [channels, samples]. It is a copy, since the caller may reuse its buffer."""
    if isinstance(array, Tensor):
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    given = np.atleast_1d(np.asarray(array).squeeze())
    if given.ndim > 2 or (given.ndim == 2 and not 0 < given.shape[1] <= MOST_CHANNELS):
        raise InputError(
            f"{name} has shape {list(given.shape)}; give [samples], [samples, channels] or a list of clips"
        )
    if given.dtype != np.int16 and (given.dtype.kind != "f" or not np.isfinite(given).all()):
        raise InputError(f"{name} must hold finite floats in [-1, 1], or int16; it is {given.dtype}")
    channels = np.atleast_2d(given.T).astype(np.float32, order="C")
    if given.dtype == np.int16:
        channels /= 32768
    return channels
