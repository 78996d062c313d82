"""A recording of any length as windows that are like the model's training utterances.

1. `sections` cuts the recording at quiet points, into pieces that fit in memory.
2. `speech_spans` leaves out each section's long pauses, and cuts what is still too long at its quietest points.
3. `phrase_spans` cuts a window again for a model of short utterances, which may be surer of the parts.
4. `spans_around_skips` cuts a window again if the model passed over part of it.

Each window is recognised as an utterance of its own. Overlap does harm: given a piece of the neighbouring sentence, or
its predictor state, Parakeet skips whole sentences.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asr.audio.pauses import (
    FRAME,
    SHORT_FRAME,
    emphasised_power,
    filler_noise,
    level_range,
    quietest_point,
    steady_frames,
)
from asr.audio.samples import Channels, Samples, decibels, frame_power, runs
from asr.audio.tones import is_only_tones
from asr.core.records import MIN_SAMPLES, SAMPLE_RATE, Word

SECTION_SECONDS = 60  # a section is between one and two times as long

SHORTEST_STEADY_FRAMES = 25  # a whole clip of 0.5 s that is steady holds no word
CLICK_FRAMES = 4  # a sound between two pauses that is shorter than 80 ms is no word

# Speech keeps a margin of the pause around it. The less it stands out, the more of it may be hidden there.
LEVEL_RANGES = (10.0, 20.0)  # dB
MARGINS = (2.0, 0.25)  # seconds, at those ranges

# A noise gate leaves some zeros around an utterance. Without them, Parakeet often adds a word at the end.
GATED_SHARE = 2 / 3  # an utterance keeps them if this much of it is sound

SHORTEST_SHARE = 0.2  # of the longest window: no cut for length leaves less

# A model whose training utterances were shorter than this has heard only one phrase at a time.
PHRASE_MODEL_SECONDS = 10.0
SHORTEST_PHRASE = SAMPLE_RATE * 6 // 10
PHRASE_GAP = SAMPLE_RATE * 3 // 10  # the quiet between two phrases lasts at least this long,
PHRASE_GAP_DB = 20  # and lies this far below their loud frames

SKIP_SECONDS = 2.0  # without a word, of which at least half must sound like speech
SPEECH_RANGE_DB = 25  # below the window's loud frames
WORD_SLACK = SAMPLE_RATE * 6 // 10  # how far a word's sound may lie from its time


class Span(NamedTuple):
    """From sample `start` up to sample `end`."""

    start: int
    end: int


class Window(NamedTuple):
    """Mono samples that the model hears at once. They begin at sample `start` of the recording."""

    samples: Samples
    start: int
    channel: int | None = None

    @property
    def end(self) -> int:
        return self.start + len(self.samples)

    def part(self, span: Span) -> "Window":
        """`span` counts from this window's start."""
        return Window(self.samples[span.start : span.end], self.start + span.start, self.channel)


@dataclass(frozen=True)
class WindowLimits:
    """All in seconds. The defaults suit a model that was trained on long utterances, such as Parakeet."""

    whole: float = 40.0  # speech up to this length is not cut
    longest: float = 20.0  # longer speech is cut into windows of at most this length
    pause: float = 1.0  # a steady stretch of this length is left out
    by_phrase: bool = False  # whether the windows of a longer recording are also tried phrase by phrase

    @classmethod
    def for_model(cls, utterance_seconds: float | None) -> "WindowLimits":
        """For a model whose training utterances were up to that long. None is unknown."""
        if utterance_seconds is None:
            return cls()
        seconds = max(utterance_seconds, 1.0)
        return cls(
            whole=min(1.25 * seconds, cls.whole),
            longest=min(seconds, cls.longest),
            by_phrase=seconds < PHRASE_MODEL_SECONDS,
        )


def sections(pieces: Iterable[Channels]) -> Iterator[Channels]:
    """The same audio in sections of bounded length, which meet at quiet points. The pieces' sizes do not matter."""
    shortest = SECTION_SECONDS * SAMPLE_RATE
    longest = 2 * shortest
    held: list[Channels] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += piece.shape[1]
        if size > longest:
            audio = _joined(held)
            while audio.shape[1] > longest:
                cut = quietest_point(audio[:, :longest], shortest, longest - shortest // 6)
                yield audio[:, :cut]
                audio = audio[:, cut:]
            held = [audio]
            size = audio.shape[1]
    if size:
        yield _joined(held)


def _joined(pieces: Sequence[Channels]) -> Channels:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)


def speech_spans(samples: Samples, limits: WindowLimits) -> list[Span]:
    """The parts of `samples` that may hold speech, in order. An ordinary utterance is one span, from end to end."""
    spans = []
    for sound in _sounds(samples, limits.pause):
        if is_only_tones(samples[sound.start : sound.end]):
            continue
        is_short = sound.end - sound.start <= limits.whole * SAMPLE_RATE
        spans += [sound] if is_short else cut_to_length(samples, sound, limits.longest)
    trimmed = _trimmed(samples, spans)
    is_one_utterance = spans == [Span(0, len(samples))]
    if is_one_utterance and trimmed and trimmed[0].end - trimmed[0].start >= GATED_SHARE * len(samples):
        return spans
    return trimmed


def tiling_spans(samples: Samples, limits: WindowLimits, frame: int) -> list[Span]:
    """Spans that cover all of `samples` and meet at multiples of `frame`: those with speech, and the pauses between."""
    edges = [0]
    offset = 0
    for (section,) in sections([samples[None]]):
        speech = speech_spans(section, limits)
        for start, end in pairwise([0, *chain(*speech), len(section)]):
            parts = (
                [Span(start, end)]
                if (start, end) in speech
                else cut_to_length(section, Span(start, end), limits.longest)
            )
            for part in parts:
                edge = round((offset + part.end) / frame) * frame
                if edges[-1] + MIN_SAMPLES <= edge <= len(samples) - MIN_SAMPLES:
                    edges.append(edge)
        offset += len(section)
    return [Span(start, end) for start, end in pairwise([*edges, len(samples)])]


def cut_to_length(samples: Samples, span: Span, seconds: float) -> list[Span]:
    """`span` cut at its quietest point, again and again, until no part is longer than `seconds`."""
    if span.end - span.start <= seconds * SAMPLE_RATE:
        return [span]
    shortest = round(SHORTEST_SHARE * seconds * SAMPLE_RATE)
    cut = quietest_point(samples, span.start + shortest, span.end - shortest)
    before = cut_to_length(samples, Span(span.start, cut), seconds)
    return before + cut_to_length(samples, Span(cut, span.end), seconds)


def phrase_spans(samples: Samples) -> list[Span]:
    """A window cut at each clear gap in its speech."""
    return _trimmed(samples, _phrases(samples, Span(0, len(samples))))


def _phrases(samples: Samples, span: Span) -> list[Span]:
    """`span` cut at its quietest point, again and again, while that is a clear gap in the speech."""
    if span.end - span.start < 2 * SHORTEST_PHRASE + PHRASE_GAP:
        return [span]
    cut = quietest_point(samples, span.start + SHORTEST_PHRASE, span.end - SHORTEST_PHRASE)
    loud = np.percentile(decibels(frame_power(samples[span.start : span.end], FRAME)), 90)
    gap = samples[cut - PHRASE_GAP // 2 : cut + PHRASE_GAP // 2]
    if decibels(frame_power(gap, FRAME)).max() > loud - PHRASE_GAP_DB:
        return [span]
    return _phrases(samples, Span(span.start, cut)) + _phrases(samples, Span(cut, span.end))


def _sounds(samples: Samples, pause_seconds: float) -> Iterator[Span]:
    """What is left of `samples` without filler noise and without long pauses."""
    power = emphasised_power(samples)
    edges = [0, *chain(*filler_noise(samples, power)), len(power)]
    for first, last in zip(edges[::2], edges[1::2], strict=True):
        offset = first * SHORT_FRAME
        part = samples[offset : last * SHORT_FRAME if last < len(power) else None]
        for start, end in _between_pauses(part, power[first:last], pause_seconds):
            yield Span(offset + start, offset + end)


def _between_pauses(samples: Samples, power: NDArray[np.float32], pause_seconds: float) -> list[Span]:
    """Each stretch of sound, with its margins. Stretches whose margins meet are one."""
    frames = len(samples) // FRAME
    pause_frames = min(round(pause_seconds * SAMPLE_RATE / FRAME), max(frames, SHORTEST_STEADY_FRAMES))
    is_pause = steady_frames(samples, power, pause_frames)
    if not is_pause.any():
        return [Span(0, len(samples))]
    is_kept = np.zeros(frames, bool)
    for first, last in runs(~is_pause):
        if last - first >= CLICK_FRAMES:
            with_background = samples[max(first - CLICK_FRAMES, 0) * FRAME : (last + CLICK_FRAMES) * FRAME]
            margin = round(np.interp(level_range(with_background), LEVEL_RANGES, MARGINS) * SAMPLE_RATE / FRAME)
            is_kept[max(first - margin, 0) : last + margin] = True
    return [Span(first * FRAME, last * FRAME if last < frames else len(samples)) for first, last in runs(is_kept)]


def _trimmed(samples: Samples, spans: Iterable[Span]) -> list[Span]:
    """The spans without digital silence at their ends, but for those that are then too short to hear."""
    trimmed = (_without_digital_silence(samples, span) for span in spans)
    return [span for span in trimmed if span.end - span.start >= MIN_SAMPLES]


def _without_digital_silence(samples: Samples, span: Span) -> Span:
    """No microphone gives exact zeros, and their features are far from any other's. A few of them are left alone."""
    clip = samples[span.start : span.end]
    if np.count_nonzero(clip[:MIN_SAMPLES]) and np.count_nonzero(clip[-MIN_SAMPLES:]):
        return span
    sounding = np.flatnonzero(clip)
    if not len(sounding):
        return Span(span.start, span.start)
    return Span(span.start + int(sounding[0]), span.start + int(sounding[-1]) + 1)


def spans_around_skips(samples: Samples, words: Sequence[Word]) -> list[Span]:
    """If the model wrote `words` for a window but nothing for a long, loud stretch, the window cut around that stretch.

    Otherwise nothing. A model can pass over a whole sentence, most often when another speaker says it. A window with
    no words at all is cut in two.
    """
    ends = [0, *(round(word.end * SAMPLE_RATE) for word in words)]
    starts = [*(round(word.start * SAMPLE_RATE) for word in words), len(samples)]
    wordless = [
        Span(*edges) for edges in zip(ends, starts, strict=True) if edges[1] - edges[0] > SKIP_SECONDS * SAMPLE_RATE
    ]
    if not wordless:
        return []
    levels = decibels(frame_power(samples, FRAME))
    is_loud = levels > np.percentile(levels, 95) - SPEECH_RANGE_DB
    cuts = []
    for start, end in wordless:
        if is_loud[start // FRAME : end // FRAME].sum() * FRAME < SKIP_SECONDS / 2 * SAMPLE_RATE:
            continue
        if not words:
            cuts.append(quietest_point(samples, end // 4, end - end // 4))
        if start > 0:
            cuts.append(quietest_point(samples, start, start + WORD_SLACK))
        if end < len(samples):
            cuts.append(quietest_point(samples, end - WORD_SLACK, end))
    if not cuts:
        return []
    return _trimmed(samples, [Span(*edges) for edges in pairwise([0, *cuts, len(samples)])])
