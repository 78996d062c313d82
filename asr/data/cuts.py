"""Lhotse's cut manifests, as plain JSON. That is several times faster than building Lhotse's objects."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from asr.core.errors import InputError
from asr.core.records import Channel, Utterance
from asr.data.index import Row

DIGEST = "samples_digest"  # a cut's custom field


def as_cut(row: Row) -> dict[str, Any]:
    """A cut with one supervision. If its audio lies in a shard, its recording is Shar's placeholder."""
    utterance = row.utterance
    channels = list(range(row.channels))
    channel = channels if utterance.channel is None else utterance.channel
    name = utterance.id if utterance.start is None else Path(utterance.audio).stem
    source = {"type": "shar", "source": ""} if utterance.member else {"type": "file", "source": utterance.audio}
    supervision = {
        "id": utterance.id,
        "recording_id": name,
        "start": 0.0,
        "duration": utterance.duration,
        "channel": channel,
        "text": utterance.text,
    }
    if utterance.speaker is not None:
        supervision["speaker"] = utterance.speaker
    recording = {
        "id": name,
        "sources": [source | {"channels": channels}],
        "sampling_rate": row.rate,
        "num_samples": row.samples,
        "duration": row.samples / row.rate,
        "channel_ids": channels,
    }
    return {
        "id": utterance.id,
        "start": utterance.start or 0.0,
        "duration": utterance.duration,
        "channel": channel,
        "supervisions": [supervision],
        "recording": recording,
        "custom": {DIGEST: f"{row.digest:016x}"},
        "type": "MonoCut" if isinstance(channel, int) else "MultiCut",
    }


def write_cuts(path: Path, rows: Iterable[Row]) -> None:
    with path.open("wb") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        for row in rows:
            packed.write(json.dumps(as_cut(row), ensure_ascii=False).encode() + b"\n")


def read_cuts(path: Path) -> Iterator[Row]:
    """A split of format 1."""
    try:
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            yield from map(_row, map(json.loads, lines))
    except (EOFError, gzip.BadGzipFile, zlib.error, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}); delete it and run `asr prepare` again") from None


def _row(cut: dict[str, Any]) -> Row:
    recording = cut["recording"]
    supervision = cut["supervisions"][0]
    start = None if cut["start"] == 0 and cut["duration"] == recording["duration"] else cut["start"]
    audio = recording["sources"][0]
    channel: Channel = cut["channel"]
    if cut["type"] != "MonoCut":
        channel = None if cut["channel"] == audio["channels"] else tuple(cut["channel"])
    speaker = supervision.get("speaker")
    digest = cut.get("custom", {}).get(DIGEST)
    return Row(
        Utterance(cut["id"], audio["source"], supervision["text"], cut["duration"], start, speaker, channel),
        rate=recording["sampling_rate"],
        channels=len(audio["channels"]),
        samples=recording["num_samples"],
        digest=int(digest, 16) if digest else None,
        digest_start=cut["start"],
    )
