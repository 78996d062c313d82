"""A transcript as one line of JSON."""

import json
from collections.abc import Iterable
from typing import Any

from asr.core.records import Transcript, Word


def as_json(audio: str, transcript: Transcript) -> str:
    return json.dumps({"audio": audio} | as_record(transcript), ensure_ascii=False) + "\n"


def as_record(transcript: Transcript) -> dict[str, Any]:
    """The text and the words, and the scores and the n-best list if it has them."""
    record: dict[str, Any] = {"text": transcript.text, "words": word_records(transcript.words)}
    if transcript.scores:
        scores = {"total": transcript.scores.total} | transcript.scores._asdict()
        record["scores"] = {name: round(score, 4) for name, score in scores.items()}
        record["merge"] = transcript.merge
    if transcript.nbest:
        record["nbest"] = [as_record(other) for other in transcript.nbest]
    return record


def word_records(words: Iterable[Word]) -> list[dict[str, Any]]:
    """Each word with its times and confidence, and its channel if it has one."""
    records = []
    for word in words:
        record = {"word": word.word, "start": word.start, "end": word.end, "confidence": word.confidence}
        if word.channel is not None:
            record["channel"] = word.channel
        records.append(record)
    return records
