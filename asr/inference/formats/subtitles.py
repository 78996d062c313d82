"""Timed words as SRT or WebVTT cues."""

import html
import re
from collections.abc import Iterator, Sequence

from asr.core.records import Transcript, Word

LINE_CHARACTERS = 42
LONGEST_SECONDS, SHORTEST_SECONDS, PAUSE_SECONDS = 7.0, 1.0, 1.0
SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\bMr|\bMs|\bDr|\bSt)(?<!\bMrs)[.?!]\W*$")
CLAUSE_END = re.compile(r"[,;:]\W*$")


def as_srt(audio: str, transcript: Transcript) -> str:
    """SRT has no escapes of its own, so an ampersand that starts none stays as it is."""
    text = "".join(f"{number}\n{_cue(words, ',')}" for number, words in enumerate(_cues(transcript.words), 1))
    return re.sub(r"&amp;(?!#?\w+;)", "&", text)


def as_vtt(audio: str, transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(_cue(words, ".") for words in _cues(transcript.words))


def _cues(words: Sequence[Word]) -> Iterator[list[Word]]:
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
    readable = [(count, word) for count, word in enumerate(cue, 1) if word.end - cue[0].start >= SHORTEST_SECONDS]
    ends = (count for mark in (SENTENCE_END, CLAUSE_END) for count, word in readable[::-1] if mark.search(word.word))
    return next(ends, len(cue))


def _lines(cue: list[Word]) -> list[str]:
    """One line if that is enough, or else the two that are most alike in length."""
    text = " ".join(word.word for word in cue)
    spaces = [index for index, character in enumerate(text) if character == " "]
    if len(text) <= LINE_CHARACTERS or not spaces:
        return [text]
    middle = min(spaces, key=lambda index: abs(2 * index + 1 - len(text)))
    return [text[:middle], text[middle + 1 :]]


def _cue(words: list[Word], decimal_mark: str) -> str:
    def clock(seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"

    text = html.escape("\n".join(_lines(words)), quote=False)  # players read tags in both formats
    return f"{clock(words[0].start)} --> {clock(words[-1].end)}\n{text}\n\n"
