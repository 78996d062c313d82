"""The times of a known text's words, in a recording of any length.

1. The recording is recognised as `transcribe` does it.
2. Where the text agrees with what was heard, its words take the times of the recognition (`anchors`, `comparison`).
3. Each short gap between is aligned on its own small lattice, which also says how likely the text is (`forcing`).
4. What the model does not believe is marked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch

from asr.core.errors import InputError
from asr.core.records import MIN_SAMPLES, SAMPLE_RATE, Transcript, Word
from asr.inference.alignment.anchors import SMALL_GAP, Gap
from asr.inference.alignment.comparison import Comparison, say_the_same
from asr.inference.alignment.forcing import Forced, Forcer
from asr.inference.encoding import Progress
from asr.inference.hearing import Hearing
from asr.inference.inputs import Audio
from asr.inference.phrasing import letters
from asr.inference.recognizer import Recognizer

WIDEST_FORCED = 12  # words; in a wider gap, the model and the text are speaking of different things
WIDEST_ONE_SIDED = 3  # the most words that the model is taken to have missed, or made up
BELIEVED_LOSS = 10.0  # nats: the text is right if it is at most this much less likely than what the model wrote,
OMISSION_LOSS = 6.0  # or this much if it only lacks words, since a model finds it easier to pass over a word
TIMED_LOSS = 8.0  # nats for each word: with more, a wide gap's text gets no times

# match: the text was spoken. unspoken: text without speech. untranscribed: speech without text. different: both.
Kind = Literal["match", "unspoken", "untranscribed", "different"]


class Passage(NamedTuple):
    """Consecutive words of the text, of the recognition, or of both."""

    kind: Kind
    text: str
    words: tuple[Word, ...]  # of the text, if they have times
    heard: tuple[Word, ...]
    start: float  # of an unspoken passage: the pause in which it stands
    end: float

    @property
    def heard_text(self) -> str:
        return " ".join(word.word for word in self.heard)


class Alignment(NamedTuple):
    passages: list[Passage]
    seconds: float

    @property
    def transcript(self) -> Transcript:
        """The whole text, and those of its words that have times."""
        text = " ".join(passage.text for passage in self.passages if passage.text)
        return Transcript(text, tuple(word for passage in self.passages for word in passage.words), self.seconds)

    @property
    def mismatches(self) -> list[Passage]:
        return [passage for passage in self.passages if passage.kind != "match"]


def align(recognizer: Recognizer, audio: Audio, text: str, progress: Progress = None) -> Alignment:
    """`progress` is called with the seconds of audio newly heard."""
    (hearing,) = recognizer.hear([audio], progress, for_alignment=True)
    if isinstance(hearing, InputError):
        raise hearing
    return align_hearing(recognizer, hearing, text)


@torch.inference_mode()
def align_hearing(recognizer: Recognizer, hearing: Hearing, text: str, is_exact: bool = False) -> Alignment:
    """Words keep the spelling that they have in `text`. One that `is_exact` is believed wherever it can be fitted."""
    if hearing.seconds * SAMPLE_RATE < MIN_SAMPLES:
        raise InputError(f"{hearing.seconds:g} s of audio are too short to align")
    comparison = Comparison(text, hearing.words)
    gaps = comparison.gaps()
    agreed = {gap for gap in gaps if _is_only_spelt_differently(comparison, gap)}
    forced = {}
    if not recognizer.search.reads_ctc:  # such frames cannot go to a joint
        doubts = [gap for gap in gaps if gap not in agreed and (is_exact or _could_be_misheard(gap))]
        forced = Forcer(recognizer, hearing, comparison.text).force(doubts)

    passages = []
    for gap, is_gap in _with_matches_between(gaps, comparison):
        heard = comparison.heard_in(gap)
        if not is_gap or gap in agreed:
            kind: Kind = "match"
            words = _at_the_times_of(heard, comparison.text_of(gap).split())
        else:
            kind, words = _verdict(comparison, gap, forced.get(gap), is_exact)
        start, end = _extent(hearing, comparison.heard, gap.heard)
        passages.append(Passage(kind, comparison.text_of(gap), words, heard, start, end))
    return Alignment(passages, hearing.seconds)


def _is_only_spelt_differently(comparison: Comparison, gap: Gap) -> bool:
    if gap.size > WIDEST_FORCED or not gap.heard:
        return False
    return say_the_same(comparison.text_of(gap), " ".join(word.word for word in comparison.heard_in(gap)))


def _could_be_misheard(gap: Gap) -> bool:
    return gap.size <= WIDEST_FORCED and abs(len(gap.text) - len(gap.heard)) <= WIDEST_ONE_SIDED


def _with_matches_between(gaps: Sequence[Gap], comparison: Comparison) -> Iterator[tuple[Gap, bool]]:
    """All places of both sides in order, and whether they are one of the gaps."""
    text = heard = 0
    for gap in gaps:
        if gap.text.start > text:
            yield Gap(range(text, gap.text.start), range(heard, gap.heard.start)), False
        yield gap, True
        text = gap.text.stop
        heard = gap.heard.stop
    if text < len(comparison.text):
        yield Gap(range(text, len(comparison.text)), range(heard, len(comparison.heard))), False


def _verdict(comparison: Comparison, gap: Gap, forced: Forced | None, is_exact: bool) -> tuple[Kind, tuple[Word, ...]]:
    """Also the gap's words, if they are to have times."""
    if forced and (is_exact or forced.loss <= (BELIEVED_LOSS if gap.text else OMISSION_LOSS)):
        return "match", forced.words
    if not gap.heard:
        return "unspoken", ()
    if not gap.text:
        return "untranscribed", ()
    if forced and (gap.size <= SMALL_GAP or forced.loss <= TIMED_LOSS * gap.size):
        return "different", forced.words
    if not forced and len(gap.text) <= SMALL_GAP and gap.size <= WIDEST_FORCED:  # such as a number
        words = _at_the_times_of(comparison.heard_in(gap), comparison.text_of(gap).split())
        return "different", tuple(replace(word, confidence=0.0) for word in words)
    return "different", ()


def _at_the_times_of(heard: Sequence[Word], text: Sequence[str]) -> tuple[Word, ...]:
    """Word for word if there are as many. Otherwise the time is shared out by the letters."""
    if len(heard) == len(text):
        return tuple(
            Word(word, other.start, other.end, other.confidence, other.written)
            for word, other in zip(text, heard, strict=True)
        )
    if not text:
        return ()
    shares = np.cumsum([0, *(len(letters(word)) for word in text)])
    times = np.interp(shares, [0, shares[-1]], [heard[0].start, heard[-1].end]).round(3).tolist()
    confidence = min(word.confidence for word in heard)
    return tuple(
        Word(word, start, end, confidence, min(end, heard[-1].written))
        for word, start, end in zip(text, times, times[1:], strict=False)
    )


def _extent(hearing: Hearing, heard: Sequence[Word], places: range) -> tuple[float, float]:
    if places:
        return heard[places[0]].start, heard[places[-1]].end
    start = heard[places.start - 1].end if places.start else 0.0
    end = heard[places.start].start if places.start < len(heard) else hearing.seconds
    return min(start, end), end
