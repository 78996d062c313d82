"""Any common audio file as mono float32 samples."""

import hashlib
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, Channel, Utterance

log = logging.getLogger(__name__)

Samples = NDArray[np.float32]

SUFFIXES = [
    f".{name}"
    for name in "wav flac mp3 m4a aac ogg oga opus webm wma aif aiff caf amr au sph mp4 mov mkv mka".split()  # noqa: SIM905
]
CUT_SHORT = "is truncated: it ends after {:.1f} s, before its header says"
PLACEHOLDER_BYTES = 0x7FF00000  # a program that writes to a pipe puts about 2 or 4 GB in the header
SEEK_MARGIN = 0.5  # seconds decoded before a segment, for lossy codecs to settle
OPEN_OPTIONS = {
    "protocol_whitelist": "none",  # or a playlist posing as audio could lead to other files and hosts
    "max_probe_packets": "1",  # searching a WAV file for another codec takes longer than reading it
}


class AudioInfo(NamedTuple):
    rate: int
    channels: int
    samples: int
    cut_short: bool
    digest: str  # of its samples in 16 bits, so it is the same in any lossless format


class AudioFormat(NamedTuple):
    rate: int
    channels: int


def audio_files(folder: Path) -> list[Path]:
    """Those under `folder`, by name, but for hidden ones."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    if files := sorted(p for p in found if not any(part.startswith(".") for part in p.relative_to(folder).parts)):
        return files
    raise InputError(f"{folder} holds no audio files ({' '.join(SUFFIXES)})")


def stream_audio(
    path: str | PathLike[str],
    rate: int = SAMPLE_RATE,
    start: float = 0.0,
    duration: float | None = None,
    channel: Channel = None,
) -> Iterator[Samples]:
    """Pieces in [-1, 1] at `rate`, of one channel or a mean. The decoded length counts, not the header's."""
    with _open(path) as container:
        left = sys.maxsize if duration is None else round(duration * rate)
        for piece in _decode(container, rate, start, channel):
            if not np.isfinite(piece).all():
                raise InputError(f"cannot read {path}: some samples are not finite")
            yield piece[:left]
            if (left := left - len(piece)) <= 0:
                return
        if duration is None and _is_cut_short(Path(path), container, seconds := start + (sys.maxsize - left) / rate):
            log.warning("%s %s", path, CUT_SHORT.format(seconds))


def stream_utterance(utterance: Utterance, speed: float = 1.0) -> Iterator[Samples]:
    """The utterance's samples, played `speed` times as fast."""
    start, duration = (0.0, None) if utterance.start is None else (utterance.start, utterance.duration)
    return stream_audio(utterance.audio, round(SAMPLE_RATE / speed), start, duration, utterance.channel)


def stream_pcm(source: BinaryIO, rate: int) -> Iterator[Samples]:
    """Raw mono 16-bit little-endian samples at `rate`, as they arrive."""
    if not 1000 <= rate <= 768_000:
        raise InputError(f"a sample rate of {rate} Hz is not plausible")
    resampler = av.AudioResampler(format="flt", layout="mono", rate=SAMPLE_RATE, threads=1)
    while len(data := source.read(rate // 50 * 2)) > 1:
        frame = av.AudioFrame.from_ndarray(np.frombuffer(data, "<i2", len(data) // 2)[None], layout="mono")
        frame.sample_rate = rate
        yield from (piece.to_ndarray()[0] for piece in resampler.resample(frame))
    yield from (piece.to_ndarray()[0] for piece in resampler.resample(None))


def joined(pieces: Iterable[Samples]) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *pieces])


def read_audio(path: str | PathLike[str], *arguments: Any, **options: Any) -> Samples:
    """All that `stream_audio` yields."""
    return joined(stream_audio(path, *arguments, **options))


def read_utterance(utterance: Utterance, speed: float = 1.0) -> Samples:
    return joined(stream_utterance(utterance, speed))


def measure_audio(path: str | PathLike[str]) -> AudioInfo:
    """Decodes the whole file, in constant memory, so that damage anywhere in it is found."""
    with _open(path) as container:
        stream = container.streams.audio[0]
        samples, digest = 0, hashlib.sha256()
        converter = av.AudioResampler(format="s16", threads=1)
        for frame in chain(container.decode(stream), [None]):
            for piece in converter.resample(frame):
                samples += piece.samples
                digest.update(memoryview(piece.planes[0])[: 2 * piece.samples * piece.layout.nb_channels])
        rate, channels = stream.codec_context.sample_rate, stream.codec_context.channels
        cut_short = _is_cut_short(Path(path), container, samples / max(rate, 1))
        return AudioInfo(rate, channels, samples, cut_short, digest.hexdigest()[:16])


def stated_format(path: str | PathLike[str]) -> AudioFormat:
    with _open(path) as container:
        codec = container.streams.audio[0].codec_context
        return AudioFormat(codec.sample_rate, codec.channels)


def stated_seconds(path: str | PathLike[str]) -> float:
    """The header's length, for a progress bar. It is 0 for a bad file, and for a pipe, which can be read only once."""
    with suppress(InputError, OSError):
        if Path(path).is_file():
            with _open(path) as container:
                return (container.duration or 0) / av.time_base
    return 0.0


def _is_cut_short(path: Path, container: av.container.InputContainer, seconds: float) -> bool:
    """Only a length that the file states counts. FFmpeg estimates the others, and corrects a WAV file's."""
    kind, stream = container.format.name.partition(",")[0], container.streams.audio[0]
    if kind == "wav" and path.is_file():
        with path.open("rb") as file:
            return path.stat().st_size + 1024 < int.from_bytes(file.read(8)[4:], "little") < PLACEHOLDER_BYTES
    if kind == "matroska":  # only the whole has a length, and a video may outlast its sound
        return len(container.streams) == 1 and (container.duration or 0) / av.time_base > seconds + 1
    is_stated = kind in ("flac", "mov", "aiff", "au") or (kind == "mp3" and bool(stream.start_time))  # a LAME tag
    return is_stated and (stream.duration or 0) * (stream.time_base or 0) > seconds + 0.5


@contextmanager
def _open(path: str | PathLike[str]) -> Iterator[av.container.InputContainer]:
    try:
        with Path(path).open("rb") as file, av.open(file, "r", options=OPEN_OPTIONS) as container:
            if not container.streams.audio:
                raise InputError(f"cannot read {path}: it has no audio")
            yield container
    except av.InvalidDataError:
        raise InputError(f"cannot read {path}: it is damaged, truncated or not audio") from None
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError:
        raise
    except ValueError:  # from the resampler
        raise InputError(f"cannot read {path}: its rate or channels change part of the way through") from None


def _decode(container: av.container.InputContainer, rate: int, start: float, channel: Channel) -> Iterator[Samples]:
    stream = container.streams.audio[0]
    origin = float((stream.start_time or 0) * (stream.time_base or 0))
    if seeks := start > SEEK_MARGIN:
        container.seek(int((origin + start - SEEK_MARGIN) * av.time_base))
    # With threads of its own, a resampler that is collected in a forked worker would wait for them for ever.
    resampler = av.AudioResampler(format="fltp", rate=rate, threads=1)
    early = round(start * rate)  # samples still to drop
    for frame in chain(container.decode(stream), [None]):
        if seeks and frame:
            early, seeks = max(round((start + origin - (frame.time or 0.0)) * rate), 0), False
        for piece in resampler.resample(frame):
            channels = piece.to_ndarray()
            if channel is not None:
                wanted = list(channel) if isinstance(channel, tuple) else [channel]
                if max(wanted) >= len(channels):
                    raise InputError(f"{container.name} has no channel {max(wanted)}, counting from 0")
                channels = channels[wanted]
            yield (channels.mean(0) if len(channels) > 1 else channels[0])[early:]
            early = max(early - piece.samples, 0)
