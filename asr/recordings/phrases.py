"""A window as phrases: the stretches of sound between the pauses at which it may be cut."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asr.audio.pauses import SHORT_FRAME
from asr.audio.samples import decibels, runs
from asr.core.records import SAMPLE_RATE, Word
from asr.inference.hearing import HeardWindow

FRAME_SECONDS = SHORT_FRAME / SAMPLE_RATE
SMOOTHING_FRAMES = 5
PAUSE_DEPTH_DB = 25  # a pause lies this far below the loud frames,
NOISE_SHARE = 0.25  # or in noise, within this share of the way from the faint frames to the loud ones
SHORTEST_PAUSE = 0.12  # seconds; a stop such as "p" is silent for less
TIME_ERROR = 0.1  # seconds by which a word's time may miss its sound
MARGIN = 0.4  # seconds of a pause that a phrase keeps on each side


class Phrase(NamedTuple):
    """Times are seconds of the recording. `start` and `end` include the margins."""

    start: float
    end: float
    sound_start: float
    sound_end: float
    words: range  # places among the window's words
    longest_wordless: float  # seconds of its sound, before, between or after its words


def phrases(window: HeardWindow, words: Sequence[Word]) -> list[Phrase]:
    """`words` are those of the window, in order. A pause that could lie inside a word parts nothing."""
    quiet = _quiet_stretches(window)
    leading = quiet.pop(0) if quiet and quiet[0][0] == window.start else (window.start, window.start)
    is_quiet_at_the_end = quiet and quiet[-1][1] > window.end - 2 * FRAME_SECONDS
    trailing = (quiet.pop()[0], window.end) if is_quiet_at_the_end else (window.end, window.end)
    pauses = [leading]
    places = [0]
    for start, end in quiet:
        place = _words_before(start, end, words) if end - start >= SHORTEST_PAUSE else None
        if place is not None and place >= places[-1]:
            pauses.append((start, end))
            places.append(place)
    pauses.append(trailing)
    places.append(len(words))

    found = []
    for (before, after), (first, stop) in zip(pairwise(pauses), pairwise(places), strict=True):
        earliest = window.start if before is leading else (before[0] + before[1]) / 2
        latest = window.end if after is trailing else (after[0] + after[1]) / 2
        starts = [*(word.start for word in words[first:stop]), after[0]]
        ends = [before[1], *(word.end for word in words[first:stop])]
        found.append(
            Phrase(
                start=max(before[1] - MARGIN, earliest),
                end=min(after[0] + MARGIN, latest),
                sound_start=before[1],
                sound_end=after[0],
                words=range(first, stop),
                longest_wordless=max(start - end for end, start in zip(ends, starts, strict=True)),
            )
        )
    return found


def _quiet_stretches(window: HeardWindow) -> list[tuple[float, float]]:
    levels = decibels(np.convolve(window.power, np.ones(SMOOTHING_FRAMES, np.float32) / SMOOTHING_FRAMES, "same"))
    faint, loud = np.percentile(levels, [3, 95])
    threshold = max(loud - PAUSE_DEPTH_DB, faint + NOISE_SHARE * (loud - faint))
    return [
        (window.start + first * FRAME_SECONDS, window.start + last * FRAME_SECONDS)
        for first, last in runs(levels < threshold)
    ]


def _words_before(start: float, end: float, words: Sequence[Word]) -> int | None:
    """How many words come before that pause, or None if one of them could lie on either side, or on both."""
    count = 0
    for word in words:
        is_before = word.start < start + TIME_ERROR / 2 and word.written < end + TIME_ERROR / 2
        is_after = word.start > end - TIME_ERROR and word.start > start
        if is_before == is_after:
            return None
        count += is_before
    return count
