"""The words of a transcript file: plain text, or the cues of SRT or WebVTT."""

import html
import io
import re
from pathlib import Path

import av

from asr.core.errors import InputError
from asr.core.files import read_text

SUFFIXES = (".txt", ".srt", ".vtt")
TIMES = re.compile(r"^\s*[\d:]+[.,]\d+\s*-->", re.MULTILINE)
MARKUP = re.compile(r"</?[A-Za-z\d][^<>\n]*>|\{\\[^{}\n]*\}|\[channel \d+\]")


def read_transcript(path: Path) -> str:
    """Subtitles lose their markup and their times, which are seldom exact."""
    text = read_text(path)
    is_vtt = text.lstrip().startswith("WEBVTT")
    if not (is_vtt or TIMES.search(text)):
        return text
    lines: list[str] = []
    for cue in _cues(text.lstrip(), "webvtt" if is_vtt else "srt", path):
        own = [line.strip() for line in html.unescape(MARKUP.sub("", cue)).splitlines() if line.strip()]
        is_rolled_up = len(own) > 1 and lines[-1:] == own[:1]  # live captions show each line again, above the next
        lines += own[is_rolled_up:]
    return "\n".join(lines)


def _cues(text: str, kind: str, path: Path) -> list[str]:
    try:
        with av.open(io.BytesIO(text.encode()), "r", format=kind) as subtitles:
            cues = [bytes(packet).decode() for packet in subtitles.demux() if packet.size]
    except av.FFmpegError as error:
        raise InputError(f"cannot read the subtitles in {path}: {error.strerror}") from None
    if not cues and TIMES.search(text):
        raise InputError(f"{path} has the times of subtitles, but is neither SRT nor WebVTT")
    return cues
