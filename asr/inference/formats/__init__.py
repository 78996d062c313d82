"""A transcript as plain text, JSON, subtitles or CTM."""

from collections.abc import Callable

from asr.core.records import Transcript
from asr.inference.formats.ctm import as_ctm
from asr.inference.formats.json_lines import as_json, as_record, word_records
from asr.inference.formats.subtitles import as_srt, as_vtt
from asr.inference.formats.text import as_text

__all__ = ["FORMATS", "as_record", "word_records"]

# Each takes the audio's name and its transcript, and returns whole lines.
FORMATS: dict[str, Callable[[str, Transcript], str]] = {
    "text": as_text,
    "json": as_json,
    "srt": as_srt,
    "vtt": as_vtt,
    "ctm": as_ctm,
}
