"""Timed words as SRT or WebVTT cues."""

import html
import re
from collections.abc import Iterator, Sequence

from asr.core.records import Transcript, Word
from asr.inference.formats.text import channel_mark

LINE_CHARACTERS = 42
LONGEST_SECONDS = 7.0
SHORTEST_SECONDS = 1.0  # in which a cue can be read
PAUSE_SECONDS = 1.0  # no cue spans a longer one
SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\bMr|\bMs|\bDr|\bSt)(?<!\bMrs)[.?!]\W*$")
CLAUSE_END = re.compile(r"[,;:]\W*$")


def as_srt(audio: str, transcript: Transcript) -> str:
    cues = enumerate(_cues(transcript.words), start=1)
    text = "".join(f"{number}\n{_written(cue, decimal_mark=',')}" for number, cue in cues)
    return re.sub(r"&amp;(?!#?\w+;)", "&", text)  # SRT has no escapes, so an ampersand that starts none stays plain


def as_vtt(audio: str, transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(_written(cue, decimal_mark=".") for cue in _cues(transcript.words))


def _cues(words: Sequence[Word]) -> list[list[Word]]:
    """The words of each cue, in the order of their starts. Cues of different channels may overlap."""
    cues: list[list[Word]] = []
    for channel in dict.fromkeys(word.channel for word in words):
        cues += _cues_of_one_channel([word for word in words if word.channel == channel])
    return sorted(cues, key=lambda cue: cue[0].start)


def _cues_of_one_channel(words: Sequence[Word]) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        if cue and word.start - cue[-1].end > PAUSE_SECONDS:
            yield cue
            cue = []
        while cue and not _fits([*cue, word]):
            count = _best_end(cue)
            yield cue[:count]
            cue = cue[count:]
        cue.append(word)
    if cue:
        yield cue


def _fits(cue: list[Word]) -> bool:
    return cue[-1].end - cue[0].start <= LONGEST_SECONDS and max(map(len, _lines(cue))) <= LINE_CHARACTERS


def _best_end(cue: list[Word]) -> int:
    """How many words a full cue keeps: up to its last sentence, or else clause, if that leaves time to read them."""
    for ending in (SENTENCE_END, CLAUSE_END):
        for count in range(len(cue), 0, -1):
            last = cue[count - 1]
            if last.end - cue[0].start >= SHORTEST_SECONDS and ending.search(last.word):
                return count
    return len(cue)


def _lines(cue: list[Word]) -> list[str]:
    """One line if that is enough, or else the two that are most alike in length."""
    mark = channel_mark(cue[0].channel)
    text = mark + " ".join(word.word for word in cue)
    spaces = [index for index in range(len(mark), len(text)) if text[index] == " "]
    if len(text) <= LINE_CHARACTERS or not spaces:
        return [text]
    middle = min(spaces, key=lambda index: abs(2 * index + 1 - len(text)))
    return [text[:middle], text[middle + 1 :]]


def _written(cue: list[Word], decimal_mark: str) -> str:
    def clock(seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"

    text = html.escape("\n".join(_lines(cue)), quote=False)  # players read tags in both formats
    return f"{clock(cue[0].start)} --> {clock(cue[-1].end)}\n{text}\n\n"
