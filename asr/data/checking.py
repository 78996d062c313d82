"""Check utterances against their audio."""

import hashlib
import io
import math
import os
import unicodedata
import zlib
from collections.abc import Iterable
from pathlib import Path

from asr.audio.container import CUT_SHORT
from asr.audio.lhotse_cuts import load_cut
from asr.audio.reading import AudioInfo, measure_audio
from asr.audio.shards import read_member
from asr.core.errors import InputError
from asr.core.records import Channel, Utterance
from asr.data.index import Row

MIN_SECONDS = 0.02
SEGMENT_TOLERANCE = 0.5  # seconds by which a segment may pass the end of its recording
MANIFEST_ROUNDING, TABLE_ROUNDING = 0.01, 1.0  # seconds by which a whole file's stated duration may fall short


def recording_of(utterance: Utterance) -> tuple[object, ...]:
    """The same for all segments of one recording."""
    return utterance.audio, utterance.member, utterance.cut


def check(utterances: Iterable[Utterance], durations_cut: bool) -> Iterable[Row | InputError]:
    """A row for each utterance, or why it cannot be used. Each recording is decoded once, in full."""
    measured: dict[object, tuple[AudioInfo, int | None] | InputError] = {}
    for utterance in utterances:
        recording = recording_of(utterance)
        if recording not in measured:
            try:
                measured[recording] = _measure(utterance)
            except InputError as error:
                measured[recording] = error
        found = measured[recording]
        try:
            yield found if isinstance(found, InputError) else _row(utterance, *found, durations_cut)
        except InputError as error:
            yield error


def _measure(utterance: Utterance) -> tuple[AudioInfo, int | None]:
    """Also the checksum of a file within a shard."""
    path = utterance.audio
    absolute = str(Path(path).absolute())
    if absolute != absolute.encode(errors="replace").decode():
        raise InputError(f"the path {absolute!a} is not UTF-8, so a manifest cannot hold it")
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 (Path raises on a long name)
        raise InputError(f"{path} is not a plain file")  # opening a pipe would wait for ever
    if utterance.cut:
        samples, rate = load_cut(utterance.cut, path)
        digest = hashlib.sha256(samples.tobytes()).hexdigest()[:16]
        return AudioInfo(rate, len(samples), samples.shape[1], cut_short=False, digest=digest), None
    if utterance.member:
        data = read_member(path, utterance.member)
        return measure_audio(io.BytesIO(data), f"its audio in {path}"), zlib.crc32(data)
    return measure_audio(path), None


def _row(utterance: Utterance, info: AudioInfo, checksum: int | None, durations_cut: bool) -> Row:
    length = info.samples / max(info.rate, 1)  # an empty file may have no rate
    if utterance.start is None and 0 < utterance.duration < length - MANIFEST_ROUNDING:
        if durations_cut:
            utterance = utterance._replace(start=0.0)
        elif utterance.duration < length - TABLE_ROUNDING:
            raise InputError(
                f"its duration is {utterance.duration:g} s of the {length:g} s of {utterance.audio}; give it a start"
            )
    start, duration = _stretch(utterance, length, info.cut_short)
    is_whole = start == 0 and round(duration * info.rate) == info.samples
    checked = utterance._replace(
        audio=str(Path(utterance.audio).absolute()),
        text=" ".join(unicodedata.normalize("NFC", utterance.text).split()),
        duration=duration,
        start=None if is_whole else start,
        channel=_channel(utterance, info.channels),
        member=utterance.member and utterance.member._replace(checksum=checksum),
    )
    return Row(checked, info.rate, info.channels, info.samples, digest=int(info.digest, 16), digest_start=start)


def _channel(utterance: Utterance, count: int) -> Channel:
    channels = list(range(count))
    wanted = [utterance.channel] if isinstance(utterance.channel, int) else list(utterance.channel or channels)
    if missing := set(wanted) - set(channels):
        raise InputError(f"{utterance.audio} has no channel {min(missing)}, counting from 0")
    if len(wanted) == 1:
        return wanted[0]
    return None if wanted == channels else tuple(wanted)


def _stretch(utterance: Utterance, length: float, cut_short: bool) -> tuple[float, float]:
    """Its start and duration within a recording of `length` seconds."""
    start = 0.0
    duration = length
    if cut_short and (utterance.start is None or utterance.start + utterance.duration > length):
        raise InputError(f"{utterance.audio} {CUT_SHORT.format(length)}")
    if utterance.start is not None:
        start = utterance.start
        duration = min(utterance.duration, length - utterance.start)
        if not 0 <= start <= length or math.inf > utterance.duration > duration + SEGMENT_TOLERANCE:
            raise InputError(
                f"{utterance.duration:g} s from {start:g} s lie outside the {length:g} s of {utterance.audio}"
            )
    if not duration >= MIN_SECONDS:
        raise InputError(f"{utterance.audio} gives {max(duration, 0):g} s of audio")
    return start, duration
