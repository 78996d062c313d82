"""Timed words as SRT or WebVTT cues."""

import html
import re
from collections.abc import Iterator

from asr.core.records import Transcript
from asr.inference.formats.cues import cues


def as_srt(audio: str, transcript: Transcript) -> str:
    numbered = enumerate(_written(transcript, decimal_mark=","), start=1)
    text = "".join(f"{number}\n{cue}" for number, cue in numbered)
    return re.sub(r"&amp;(?!#?\w+;)", "&", text)  # SRT has no escapes, so an ampersand that starts none stays plain


def as_vtt(audio: str, transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(_written(transcript, decimal_mark="."))


def _written(transcript: Transcript, decimal_mark: str) -> Iterator[str]:
    def clock(seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"

    for cue in cues(transcript):
        text = html.escape("\n".join(cue.lines), quote=False)  # players read tags in both formats
        yield f"{clock(cue.start)} --> {clock(cue.end)}\n{text}\n\n"
