"""Any audio that FFmpeg reads, as float32 samples in [-1, 1]."""

import hashlib
import io
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from asr.audio.channels import mix_down
from asr.audio.container import AudioFile, Gap, Track, open_track
from asr.audio.lhotse_cuts import load_cut
from asr.audio.plain import decode_plain
from asr.audio.samples import Channels, Samples
from asr.audio.shards import open_member, read_member
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, Channel, Utterance

log = logging.getLogger(__name__)

LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
LOUDEST = 1e10  # a float sample beyond this is damage, whatever scale its writer used
WILD_MARGIN = 160  # samples; the neighbours of such a sample may be noise that only looks plausible
FILE_PIECE = 4096  # samples; a WAV file's frames are so short that handling each one takes longer than decoding it
SILENCE_PIECE = 1 << 16  # samples of a gap that are made at a time


class AudioInfo(NamedTuple):
    rate: int
    channels: int
    samples: int
    cut_short: bool
    digest: str  # of its samples in 16 bits, so it is the same in any lossless format


class AudioFormat(NamedTuple):
    rate: int
    channels: int


def read_audio(
    path: str | PathLike[str],
    rate: int = SAMPLE_RATE,
    start: float = 0.0,
    duration: float | None = None,
    channel: Channel = None,
) -> Samples:
    """`duration` seconds of a file from `start`, at `rate`: one channel, or several or all of them mixed down.

    Damage raises `InputError`.
    """
    return join_and_mix(stream_channels(path, rate=rate, start=start, duration=duration, channel=channel))


def read_utterance(utterance: Utterance, rate: int = SAMPLE_RATE) -> Samples:
    """The utterance's samples, as one channel."""
    return join_and_mix(stream_utterance(utterance, rate))


def join_and_mix(pieces: Iterable[Channels]) -> Samples:
    """Consecutive pieces [channels, samples] as one mono clip."""
    pieces = list(pieces)
    if len(pieces) == 1:
        return mix_down(pieces[0])
    return mix_down(np.concatenate(pieces, axis=1)) if pieces else np.zeros(0, np.float32)


def stream_utterance(utterance: Utterance, rate: int = SAMPLE_RATE) -> Iterator[Channels]:
    """The utterance's stretch and channels of its audio, wherever that lies, as `stream_channels` gives them."""
    start = utterance.start or 0.0
    duration = None if utterance.start is None else utterance.duration
    member = utterance.member
    file: AudioFile = utterance.audio
    if utterance.cut:
        samples, own_rate = load_cut(utterance.cut, utterance.audio)
        samples = samples[:, round(start * own_rate) :][:, : None if duration is None else round(duration * own_rate)]
        yield from [samples] if own_rate == rate else resample([samples], own_rate, rate)
        return
    if member and duration is None and rate == SAMPLE_RATE and member.checksum is not None:
        data = read_member(utterance.audio, member)
        if (plain := decode_plain(data)) is not None:
            yield plain[None]
            return
        file = io.BytesIO(data)
    elif member:
        file = open_member(utterance.audio, member, whole=duration is None)
    yield from stream_channels(
        file, name=utterance.audio, rate=rate, start=start, duration=duration, channel=utterance.channel
    )


def stream_channels(
    file: AudioFile,
    *,
    name: str | None = None,
    rate: int = SAMPLE_RATE,
    start: float = 0.0,
    duration: float | None = None,
    channel: Channel = None,
    salvage: bool = False,
) -> Iterator[Channels]:
    """A path or an open file in short pieces [channels, samples] at `rate`. Gaps in the track are silence.

    The decoded length counts, not the header's. Damage raises `InputError`; with `salvage` it is silence too, and is
    named in a warning. `name` stands for the file in messages.
    """
    with open_track(file, name) as track:
        remaining = sys.maxsize if duration is None else round(duration * rate)
        is_finite = True
        for piece in _resampled(track, rate, start, salvage):
            if not np.abs(piece).max(initial=0) < LOUDEST:
                if not salvage:
                    raise InputError(f"cannot read {track.name}: some samples are not finite")
                piece = _without_wild_samples(piece)
                is_finite = False
            yield _chosen(piece, channel, track.name)[:, :remaining]
            remaining -= piece.shape[1]
            if remaining <= 0:
                return
        if not is_finite:
            log.warning("%s is damaged: some samples are not finite, and count as silence", track.name)
        if duration is None:
            track.report_losses()


def _without_wild_samples(piece: Channels) -> Channels:
    """Silence from a little before the first sample that cannot be sound to a little after the last."""
    wild = np.flatnonzero(~(np.abs(piece) < LOUDEST).all(0))
    mended = piece.copy()
    mended[:, max(wild[0] - WILD_MARGIN, 0) : wild[-1] + WILD_MARGIN] = 0
    return mended


def _chosen(piece: Channels, channel: Channel, name: str) -> Channels:
    if channel is None:
        return piece
    wanted = list(channel) if isinstance(channel, tuple) else [channel]
    if max(wanted) >= len(piece):
        raise InputError(f"{name} has no channel {max(wanted)}, counting from 0")
    return piece[wanted]


def stream_pcm(source: BinaryIO, rate: int) -> Iterator[Samples]:
    """Raw mono 16-bit little-endian samples at `rate`, as they arrive, at 16 kHz."""
    check_rate(rate)

    def arriving() -> Iterator[Channels]:
        while len(data := source.read(rate // 50 * 2)) > 1:
            yield np.frombuffer(data, "<i2", len(data) // 2)[None] / np.float32(32768)

    return (piece[0] for piece in resample(arriving(), rate))


def resample(pieces: Iterable[Channels], rate: int, new_rate: int = SAMPLE_RATE) -> Iterator[Channels]:
    """Consecutive pieces [channels, samples] at `rate`, as pieces at `new_rate`."""
    converter = _Converter(new_rate)
    for piece in pieces:
        if not piece.size:  # FFmpeg has no empty frames
            continue
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(piece), "fltp", f"{len(piece)}c")
        frame.sample_rate = rate
        yield from converter.convert(frame)
    yield from converter.convert(None)


def check_rate(rate: int) -> None:
    if not (isinstance(rate, int | np.integer) and LOWEST_RATE <= rate <= HIGHEST_RATE):
        raise InputError(f"a sample rate of {rate} Hz is not plausible; give a whole number such as 16000 or 44100")


def measure_audio(file: AudioFile, name: str | None = None) -> AudioInfo:
    """Decodes the whole file, in constant memory, so that damage anywhere in it raises `InputError`."""
    with open_track(file, name) as track:
        converter = av.AudioResampler(format="s16", threads=1)
        digest = hashlib.sha256()
        samples = 0
        gap_seconds = 0.0
        for frame in chain(_of_one_format(track, track.frames()), [None]):
            if isinstance(frame, Gap):
                gap_seconds += frame.seconds
                continue
            for piece in converter.resample(frame):
                samples += piece.samples
                digest.update(memoryview(piece.planes[0])[: 2 * piece.samples * piece.layout.nb_channels])
        codec = track.stream.codec_context
        return AudioInfo(
            rate=codec.sample_rate,
            channels=codec.channels,
            samples=samples + round(gap_seconds * codec.sample_rate),
            cut_short=track.is_cut_short(samples / max(codec.sample_rate, 1)),
            digest=digest.hexdigest()[:16],
        )


def stated_format(path: str | PathLike[str]) -> AudioFormat:
    """The rate and the number of channels in the file's header."""
    with open_track(path) as track:
        codec = track.stream.codec_context
        return AudioFormat(codec.sample_rate, codec.channels)


def stated_seconds(path: str | PathLike[str]) -> float:
    """The header's length, for a progress bar. It is 0 for a bad file, and for a pipe, which can be read only once."""
    with suppress(InputError, OSError):
        if Path(path).is_file():
            with open_track(path) as track:
                return track.stated_seconds
    return 0.0


def _resampled(track: Track, rate: int, start: float, salvage: bool) -> Iterator[Channels]:
    """The track from `start`, as pieces at `rate`."""
    frames = track.frames(start, salvage)
    converter = _Converter(rate, FILE_PIECE)
    early = 0  # samples that lie before `start` and are still to drop
    for frame in chain(frames if salvage else _of_one_format(track, frames), [None]):
        if isinstance(frame, Gap):
            silence = round(frame.seconds * rate) - early
            converter.add_silence(max(silence, 0))
            early = max(-silence, 0)
            continue
        for piece in converter.convert(frame):
            yield piece[:, early:]
            early = max(early - piece.shape[1], 0)


def _of_one_format(track: Track, frames: Iterable[av.AudioFrame | Gap]) -> Iterator[av.AudioFrame | Gap]:
    first_format = None
    for frame in frames:
        if not isinstance(frame, Gap):
            first_format = first_format or _format_of(frame)
            if _format_of(frame) != first_format:
                raise InputError(f"cannot read {track.name}: its rate or channels change part of the way through")
        yield frame


def _format_of(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


class _Converter:
    """Turns frames of any format into float pieces at one rate, all with the channels of the first frame."""

    def __init__(self, rate: int, piece_size: int = 0) -> None:
        """With a `piece_size`, samples are held back until there are that many."""
        self._rate = rate
        self._piece_size = piece_size
        self._layout: av.AudioLayout | None = None
        self._resampler: av.AudioResampler | None = None
        self._format: tuple[int, str, str] | None = None  # the only one that the resampler takes
        self._silence = 0

    def add_silence(self, samples: int) -> None:
        """Put that many zeros before the next frame."""
        self._silence += samples

    def convert(self, frame: av.AudioFrame | None) -> Iterator[Channels]:
        """The samples that are ready after this frame. None ends the audio."""
        if frame is None or self._silence or _format_of(frame) != self._format:
            yield from self._resample(None)  # it holds a few samples back
            if frame is None:
                return
            self._layout = self._layout or frame.layout
            self._format = _format_of(frame)
            # With threads of its own, a resampler that is collected in a forked worker would wait for them for ever.
            self._resampler = av.AudioResampler("fltp", self._layout, self._rate, self._piece_size, threads=1)
            while self._silence:
                size = min(self._silence, SILENCE_PIECE)
                self._silence -= size
                yield np.zeros((self._layout.nb_channels, size), np.float32)
        yield from self._resample(frame)

    def _resample(self, frame: av.AudioFrame | None) -> list[Channels]:
        if self._resampler is None:
            return []
        return [np.asarray(piece.to_ndarray(), np.float32) for piece in self._resampler.resample(frame)]
