"""From a recording's words, some of which cannot be used, to utterances that begin and end in pauses."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from asr.core.records import Word
from asr.inference.hearing import HeardWindow
from asr.recordings.phrases import phrases, usual_lead

LONGEST_SECONDS = 20.0  # an utterance is cut to this length where it has a pause,
LIMIT_SECONDS = 40.0  # and left out if it is still longer than training takes by default
SHORTEST_SECONDS = 0.5
SHORTEST_GUESS = 1.0  # seconds; a model can seldom confirm less
SHORTEST_PART = 2.0  # seconds; a sentence's end parts an utterance only if it leaves this much on each side
LONG_PAUSE = 1.5  # seconds without words; no utterance spans more
MISSED_SPEECH = 1.0  # seconds of sound without a word may hold speech that the model passed over
BREATH = 0.4  # seconds; a longer sound between two pauses is kept out, for the same reason


class MarkedWord(NamedTuple):
    word: Word
    is_usable: bool = True
    ends_sentence: bool = False
    follows_omission: bool = False  # text before it was left out, so no utterance may run from there into it


class Clip(NamedTuple):
    """An utterance. Times are seconds of the recording."""

    start: float
    end: float
    text: str
    channel: int | None


class _Phrase(NamedTuple):
    start: float
    end: float
    pause_before: float
    words: Sequence[MarkedWord]
    is_usable: bool
    is_guess: bool


Confirm = Callable[[Sequence[Clip]], Iterable[bool]]  # whether each clip's audio holds just its text


def cut(windows: Sequence[HeardWindow], words: Sequence[MarkedWord], confirm: Confirm | None = None) -> list[Clip]:
    """The windows and words of one channel, in order. An unusable word costs the phrase that it is in.

    With `confirm`, that phrase is also cut at the short gaps nearest to the word, and its confirmed parts are kept.
    """
    channel = windows[0].channel if windows else None
    all_phrases = list(_phrases(windows, words, is_fenced=confirm is not None))
    if confirm:
        guesses = {place: phrase for place, phrase in enumerate(all_phrases) if phrase.is_guess and phrase.is_usable}
        verdicts = confirm([_clip([phrase], channel) for phrase in guesses.values()])
        for (place, phrase), verdict in zip(guesses.items(), verdicts, strict=True):
            all_phrases[place] = phrase._replace(is_usable=verdict)
    clips = []
    for run in _usable_runs(all_phrases):
        for sentence in _sentences(run):
            for part in _cut_to_length(sentence):
                if SHORTEST_SECONDS <= _seconds(part) <= LIMIT_SECONDS:
                    clips.append(_clip(part, channel))
    return clips


def _clip(part: Sequence[_Phrase], channel: int | None) -> Clip:
    text = " ".join(marked.word.word for phrase in part for marked in phrase.words)
    return Clip(round(part[0].start, 3), round(part[-1].end, 3), text, channel)


def _phrases(windows: Sequence[HeardWindow], words: Sequence[MarkedWord], is_fenced: bool) -> Iterator[_Phrase]:
    """Without those that are only a breath."""
    starts = [round(window.start, 3) for window in windows]
    by_window: list[list[MarkedWord]] = [[] for _ in windows]
    for marked in words:
        by_window[max(bisect_right(starts, marked.word.start) - 1, 0)].append(marked)
    lead = usual_lead(windows)
    sound_end = 0.0
    for window, own in zip(windows, by_window, strict=True):
        fenced = {place for place, marked in enumerate(own) if is_fenced and not marked.is_usable}
        for phrase in phrases(window, [marked.word for marked in own], lead, fenced):
            said = own[phrase.words.start : phrase.words.stop]
            if not said and phrase.longest_wordless <= BREATH:
                continue
            is_usable = (
                bool(said)
                and phrase.longest_wordless <= MISSED_SPEECH
                and not (phrase.is_guess and phrase.end - phrase.start < SHORTEST_GUESS)
                and all(marked.is_usable for marked in said)
                and not any(marked.follows_omission for marked in said[1:])
            )
            yield _Phrase(phrase.start, phrase.end, phrase.sound_start - sound_end, said, is_usable, phrase.is_guess)
            sound_end = phrase.sound_end


def _usable_runs(all_phrases: Sequence[_Phrase]) -> Iterator[list[_Phrase]]:
    run: list[_Phrase] = []
    for phrase in all_phrases:
        if run and (not phrase.is_usable or phrase.pause_before > LONG_PAUSE or phrase.words[0].follows_omission):
            yield run
            run = []
        if phrase.is_usable:
            run.append(phrase)
    if run:
        yield run


def _sentences(run: Sequence[_Phrase]) -> Iterator[Sequence[_Phrase]]:
    first = 0
    for place, (before, after) in enumerate(pairwise(run), 1):
        shorter_side = min(before.end - run[first].start, run[-1].end - after.start)
        if before.words[-1].ends_sentence and shorter_side >= SHORTEST_PART:
            yield run[first:place]
            first = place
    yield run[first:]


def _cut_to_length(whole: Sequence[_Phrase]) -> Iterator[Sequence[_Phrase]]:
    """Each cut is at the longest pause that leaves the part before it short enough, and if possible no short part."""
    first = 0
    while first < len(whole) - 1 and whole[-1].end - whole[first].start > LONGEST_SECONDS:
        start = whole[first].start
        last = first + 1
        while whole[last].end - start <= LONGEST_SECONDS:
            last += 1
        places = range(first + 1, last + 1)
        roomy = [p for p in places if min(whole[p - 1].end - start, whole[-1].end - whole[p].start) >= SHORTEST_PART]
        place = max(roomy or places, key=lambda place: whole[place].pause_before)
        yield whole[first:place]
        first = place
    yield whole[first:]


def _seconds(part: Sequence[_Phrase]) -> float:
    return part[-1].end - part[0].start
