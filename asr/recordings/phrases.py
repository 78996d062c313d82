"""A window as phrases: the stretches of sound between the pauses at which it may be cut."""

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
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
SHORTEST_PAUSE = 0.2  # seconds; in a shorter one, word times are too rough to say which words come before
SHORTEST_GAP = 0.03  # a cut in a shorter pause, down to this, is only a guess
CLEAR_PAUSE = 0.3  # no word holds one as long
SHORTEST_WORD = 0.05
LONGEST_LEAD = 0.5
TIME_ERROR = 0.15  # seconds by which a word's time may miss its sound, once the lead is allowed for
MARGIN = 0.4  # seconds of a pause that a phrase keeps on each side


class Phrase(NamedTuple):
    """Times are seconds of the recording. `start` and `end` include the margins."""

    start: float
    end: float
    sound_start: float
    sound_end: float
    words: range  # places among the window's words
    longest_wordless: float  # seconds of its sound, before, between or after its words
    is_guess: bool  # whether it begins or ends in a gap that is too short for a pause


class _Pause(NamedTuple):
    start: float
    end: float
    words_before: int
    is_guess: bool = False


def usual_lead(windows: Sequence[HeardWindow]) -> float:
    """By how many seconds the model writes a word before its sound begins. Words after clear pauses show it."""
    leads = []
    for window in windows:
        for start, end in _quiet_stretches(window):
            if end - start >= CLEAR_PAUSE:
                following = next((word for word in window.words if word.start >= (start + end) / 2 - TIME_ERROR), None)
                if following and abs(end - following.start) <= LONGEST_LEAD:
                    leads.append(end - following.start)
    return float(np.median(leads)) if leads else 0.0


def phrases(window: HeardWindow, words: Sequence[Word], lead: float, fenced: Collection[int] = ()) -> list[Phrase]:
    """`words` are those of the window, in order. `lead` is from `usual_lead`.

    The words at the places `fenced` are also parted from the others at the nearest short gap on each side.
    """
    pauses = _pauses(window, [word.start + lead for word in words])
    fences = set()
    for before, after in pairwise(pauses):
        if any(place in fenced for place in range(before.words_before, after.words_before)):
            fences |= {before, after}
    pauses = [pause for pause in pauses if not pause.is_guess or pause in fences]

    found = []
    for before, after in pairwise(pauses):
        earliest = window.start if before is pauses[0] else (before.start + before.end) / 2
        latest = window.end if after is pauses[-1] else (after.start + after.end) / 2
        own = words[before.words_before : after.words_before]
        starts = [*(word.start for word in own), after.start]
        ends = [before.end, *(word.end for word in own)]
        found.append(
            Phrase(
                start=max(before.end - MARGIN, earliest),
                end=min(after.start + MARGIN, latest),
                sound_start=before.end,
                sound_end=after.start,
                words=range(before.words_before, after.words_before),
                longest_wordless=max(start - end for end, start in zip(ends, starts, strict=True)),
                is_guess=before.is_guess or after.is_guess,
            )
        )
    return found


def _pauses(window: HeardWindow, onsets: Sequence[float]) -> list[_Pause]:
    """The first and the last are at the window's edges, and may be empty."""
    quiet = _quiet_stretches(window)
    sound_start = quiet.pop(0)[1] if quiet and quiet[0][0] == window.start else window.start
    is_quiet_at_the_end = quiet and quiet[-1][1] > window.end - 2 * FRAME_SECONDS
    sound_end = quiet.pop()[0] if is_quiet_at_the_end else window.end
    pauses = [_Pause(window.start, sound_start, 0)]
    for start, end in quiet:
        place = _words_before(start, end, onsets) if end - start >= SHORTEST_GAP else None
        if place is not None:
            pauses.append(_Pause(start, end, place, is_guess=end - start < SHORTEST_PAUSE))
    return [*pauses, _Pause(sound_end, window.end, len(onsets))]


def _quiet_stretches(window: HeardWindow) -> list[tuple[float, float]]:
    smoothed = np.convolve(window.power, np.ones(SMOOTHING_FRAMES) / SMOOTHING_FRAMES, "same")
    levels = decibels(smoothed.astype(np.float32))
    faint, loud = np.percentile(levels, [3, 95])
    threshold = max(loud - PAUSE_DEPTH_DB, faint + NOISE_SHARE * (loud - faint))
    return [
        (window.start + first * FRAME_SECONDS, window.start + last * FRAME_SECONDS)
        for first, last in runs(levels < threshold)
    ]


def _words_before(start: float, end: float, onsets: Sequence[float]) -> int | None:
    """How many words come before that pause. None if one could lie on either side, or the pause could lie in one."""
    count = bisect_left(onsets, start - SHORTEST_WORD)
    next_onset = onsets[count] if count < len(onsets) else math.inf
    if next_onset < end - TIME_ERROR:
        return None
    return count if next_onset <= end + TIME_ERROR or end - start >= CLEAR_PAUSE else None
