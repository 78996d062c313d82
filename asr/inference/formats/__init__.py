"""A transcript as plain text, JSON, subtitles or CTM."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from asr.core.records import Transcript, Word
from asr.inference.formats.subtitles import as_srt, as_vtt


def word_records(words: Iterable[Word]) -> list[dict[str, Any]]:
    return [{"word": w.word, "start": w.start, "end": w.end, "confidence": w.confidence} for w in words]


def as_record(transcript: Transcript) -> dict[str, Any]:
    record: dict[str, Any] = {"text": transcript.text, "words": word_records(transcript.words)}
    if scores := transcript.scores:
        parts = {"total": scores.total} | scores._asdict()
        record |= {"scores": {name: round(part, 4) for name, part in parts.items()}, "merge": transcript.merge}
    return record | ({"nbest": list(map(as_record, transcript.nbest))} if transcript.nbest else {})


def as_json(audio: str, transcript: Transcript) -> str:
    return json.dumps({"audio": audio} | as_record(transcript), ensure_ascii=False) + "\n"


def as_ctm(audio: str, transcript: Transcript) -> str:
    name = "_".join((Path(audio).stem if Path(audio).is_file() else audio).split())  # or else it is an utterance id
    return "".join(
        f"{name} 1 {w.start:.2f} {w.end - w.start:.2f} {w.word} {w.confidence:.2f}\n" for w in transcript.words
    )


FORMATS: dict[str, Callable[[str, Transcript], str]] = {
    "text": lambda audio, transcript: transcript.text + "\n",
    "json": as_json,
    "srt": as_srt,
    "vtt": as_vtt,
    "ctm": as_ctm,
}
