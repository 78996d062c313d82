"""Check utterances against their audio, and make Lhotse cuts of the good ones."""

import math
import multiprocessing
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from lhotse import AudioSource, MonoCut, MultiCut, Recording, SupervisionSegment

from asr.audio.container import CUT_SHORT
from asr.audio.reading import AudioInfo, measure_audio
from asr.core.errors import InputError
from asr.core.progress_bar import progress_bar
from asr.core.records import Utterance
from asr.data.corpus import DIGEST
from asr.data.sources import Rejected, Source

Cut: TypeAlias = MonoCut | MultiCut

MIN_SECONDS = 0.02
SEGMENT_TOLERANCE = 0.5  # seconds by which a segment may pass the end of its recording
MANIFEST_ROUNDING, TABLE_ROUNDING = 0.01, 1.0  # seconds by which a whole file's stated duration may fall short
FILES_PER_PROCESS = 200


def make_cuts(source: Source) -> tuple[dict[str, list[Cut]], list[Rejected]]:
    """The cuts of each split that has any, and every row that was left out."""
    files = list(dict.fromkeys(utterance.audio for listed in source.splits.values() for utterance in listed))
    measured = dict(zip(files, _measure_all(files), strict=True))
    splits = {}
    rejected = list(source.rejected)
    for split, listed in source.splits.items():
        cuts: dict[str, Cut] = {}
        for utterance in listed:
            try:
                if utterance.id in cuts:
                    raise InputError("an earlier utterance has the same id")
                cuts[utterance.id] = _cut(utterance, measured[utterance.audio], source.durations_cut)
            except InputError as error:
                rejected.append(Rejected(split, utterance.id, str(error)))
        if cuts:
            splits[split] = list(cuts.values())
    return splits, rejected


def _measure_all(files: list[str]) -> Iterator[AudioInfo | InputError]:
    processes = min(len(files) // FILES_PER_PROCESS + 1, multiprocessing.cpu_count())
    with multiprocessing.Pool(processes) as pool:
        yield from progress_bar(pool.imap(_measure, files, 16), "checking audio", total=len(files), unit="file")


def _measure(path: str) -> AudioInfo | InputError:
    absolute = str(Path(path).absolute())
    if absolute != absolute.encode(errors="replace").decode():
        return InputError(f"the path {absolute!a} is not UTF-8, so a manifest cannot hold it")
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 (Path raises on a long name)
        return InputError(f"{path} is not a plain file")  # opening a pipe would wait for ever
    try:
        return measure_audio(path)
    except InputError as error:
        return error


def _cut(utterance: Utterance, info: AudioInfo | InputError, durations_cut: bool) -> Cut:
    if isinstance(info, InputError):
        raise info
    length = info.samples / max(info.rate, 1)  # an empty file may have no rate
    if utterance.start is None and 0 < utterance.duration < length - MANIFEST_ROUNDING:
        if durations_cut:
            utterance = utterance._replace(start=0.0)
        elif utterance.duration < length - TABLE_ROUNDING:
            raise InputError(
                f"its duration is {utterance.duration:g} s of the {length:g} s of {utterance.audio}; give it a start"
            )
    start, duration = _stretch(utterance, length, info.cut_short)

    channels = list(range(info.channels))
    wanted = [utterance.channel] if isinstance(utterance.channel, int) else list(utterance.channel or channels)
    if missing := set(wanted) - set(channels):
        raise InputError(f"{utterance.audio} has no channel {min(missing)}, counting from 0")
    channel = wanted[0] if len(wanted) == 1 else wanted

    audio = AudioSource("file", channels, str(Path(utterance.audio).absolute()))
    name = utterance.id if utterance.start is None else Path(utterance.audio).stem
    recording = Recording(name, [audio], info.rate, info.samples, length)
    text = " ".join(unicodedata.normalize("NFC", utterance.text).split())
    supervision = SupervisionSegment(utterance.id, name, 0.0, duration, channel, text, speaker=utterance.speaker)
    kind = MonoCut if len(wanted) == 1 else MultiCut
    return kind(
        utterance.id, start, duration, channel, [supervision], recording=recording, custom={DIGEST: info.digest}
    )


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
