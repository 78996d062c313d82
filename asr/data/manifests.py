"""Other toolkits' manifests: NeMo's, Lhotse's and Kaldi's. A command in one is never run."""

import gzip
import json
import logging
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from asr.audio.lhotse_cuts import audio_sources, parse_cut, without_unused
from asr.core.errors import InputError, name_some
from asr.core.files import read_text, require_folder
from asr.core.records import ByteRange
from asr.data.columns import is_like_a_time_or_channel, seconds
from asr.data.listings import Listing, split_named
from asr.data.sources import Source

log = logging.getLogger(__name__)


def nemo(path: Path, split: str | None = None) -> Source:
    """JSON lines with `audio_filepath` and `text`. As in NeMo, a row is `duration` seconds from its `offset` or 0."""
    listing = Listing(path, split or split_named(path))
    fields = set[str]()
    for where, row in json_rows(path, listing):
        fields.update(row)
        with listing.row(where):
            listing.add(
                audio=row["audio_filepath"],
                text=row["text"],
                start=seconds(row.get("offset"), "offset"),
                duration=seconds(row.get("duration"), "duration") or None,
                speaker=row.get("speaker"),
            )
    if unused := sorted(filter(is_like_a_time_or_channel, fields - {"offset", "duration"})):
        log.warning("%s: fields that NeMo does not read either, and that are not used: %s", path, name_some(unused))
    return replace(listing.source(), durations_cut=True)


def lhotse(path: Path, split: str | None = None) -> Source:
    """A cut manifest, or a supervision manifest with its recordings beside it. Each supervision is an utterance."""
    listing = Listing(path, split or split_named(path))
    recordings = {}
    if "supervisions" in path.name:
        for where, recording in json_rows(path.with_name(path.name.replace("supervisions", "recordings")), listing):
            with listing.row(where):
                recordings[recording["id"]] = recording
    for where, row in json_rows(path, listing):
        with listing.row(where):
            if "supervisions" in row or "tracks" in row:
                add_cut(listing, where, row)
            else:
                with listing.row(f"{where} ({row['id']})"):
                    _add_supervision(listing, row, {"recording": recordings[row["recording_id"]]})
    return listing.source()


def add_cut(listing: Listing, where: str, cut: dict[str, Any], shard: tuple[Path, ByteRange] | None = None) -> None:
    """Each of its supervisions. `shard` is where the audio of a cut from Shar lies."""
    if "tracks" in cut:
        _add_mixed_cut(listing, cut)
        return
    if not cut["supervisions"]:
        raise InputError("it has no supervision")
    for supervision in cut["supervisions"]:
        with listing.row(f"{where} ({supervision['id']})"):
            _add_supervision(listing, supervision, cut, shard)


def _add_supervision(
    listing: Listing, supervision: dict[str, Any], cut: dict[str, Any], shard: tuple[Path, ByteRange] | None = None
) -> None:
    recording = cut["recording"]
    channel = cut["channel"] if isinstance(cut.get("channel"), int) else supervision.get("channel", 0)
    wanted = set(channel) if isinstance(channel, list) else {channel}
    source = next((source for source in recording["sources"] if wanted <= set(source["channels"])), None)
    start = seconds(round(float(cut.get("start", 0)) + float(supervision["start"]), 8), "start")
    duration = seconds(supervision["duration"], "duration")
    key = str(supervision["id"])
    # All audio is resampled when it is read, and that moves no times.
    is_transformed = any(step["name"] != "Resample" for step in recording.get("transforms") or ())
    if shard and (source is None or is_transformed):
        raise InputError(f"it is no plain stretch of its audio in {shard[0]}")
    if source is None or is_transformed or (source["type"] != "file" and not shard):
        stretch = {"id": key, "start": start, "duration": duration, "channel": channel, "recording": recording}
        kind = "MultiCut" if isinstance(channel, list) else "MonoCut"
        _add_for_lhotse(listing, key, supervision, stretch | {"supervisions": [], "type": kind})
        return
    within = tuple(sorted(map(source["channels"].index, wanted)))
    listing.add(
        audio=str(shard[0]) if shard else source["source"],
        text=supervision["text"],
        key=key,
        start=start,
        duration=duration,
        speaker=supervision.get("speaker"),
        channel=within if len(within) > 1 else within[0],
        member=shard[1] if shard else None,
    )


def _add_mixed_cut(listing: Listing, fields: dict[str, Any]) -> None:
    """A mix keeps the ids of its tracks' supervisions, so its utterances are named after the mix."""
    list(audio_sources(without_unused(fields)))  # refuses a command before Lhotse sees it
    try:
        pieces = list(parse_cut(fields).trim_to_supervisions(keep_overlapping=False))
    except Exception as error:  # Lhotse raises errors of every kind, assertions among them
        raise InputError(f"Lhotse cannot cut it to its supervisions: {error}") from None
    if not pieces:
        raise InputError("it has no supervision")
    for number, piece in enumerate(pieces):
        key = str(fields["id"]) if len(pieces) == 1 else f"{fields['id']}-{number}"
        _add_for_lhotse(listing, key, piece.supervisions[0].to_dict(), piece.drop_supervisions().to_dict())


def _add_for_lhotse(listing: Listing, key: str, supervision: dict[str, Any], cut: dict[str, Any]) -> None:
    """An utterance whose samples Lhotse computes whenever it is read."""
    cut = without_unused(cut)
    files = [source["source"] for source in audio_sources(cut)]
    if not files:
        raise InputError("it has no recording")
    listing.add(files[0], supervision["text"], key, speaker=supervision.get("speaker"), cut=json.dumps(cut))


def kaldi(folder: Path, split: str | None = None) -> Source:
    """A data directory: `wav.scp` and `text`, and `segments` and `utt2spk` if it has them."""
    listing = Listing(require_folder(folder), split or split_named(folder))

    def read(name: str, required: bool = False) -> dict[str, str]:
        entries: dict[str, str] = {}
        for where, line in _lines(folder / name, _text(folder / name)) if required or (folder / name).exists() else ():
            key, *rest = line.split(maxsplit=1)
            with listing.row(where):
                if key in entries:
                    raise InputError(f"id '{key}' appears twice")
                entries[key] = "".join(rest).strip()
        return entries

    files = read("wav.scp", True)
    texts = read("text", True)
    segments = read("segments")
    speakers = read("utt2spk")
    for key in texts | (segments or files):
        with listing.row(key):
            if key not in texts or key not in (segments or files):
                raise InputError(
                    f"it is missing from {'text' if key not in texts else 'segments' if segments else 'wav.scp'}"
                )
            recording = key
            start = None
            duration = None
            if segments:
                if len(fields := segments[key].split()) != 3:
                    raise InputError("its line in segments must be: id recording start end")
                recording = fields[0]
                start = seconds(fields[1], "start")
                if not re.fullmatch(r"-1(\.0*)?", fields[2]):  # which means the recording's end
                    duration = (seconds(fields[2], "end") or 0.0) - (start or 0.0)
            if recording not in files:
                raise InputError(f"its recording '{recording}' is missing from wav.scp")
            listing.add(_scp_file(files[recording]), texts[key], key, start, duration, speakers.get(key))
    return listing.source()


def _scp_file(entry: str) -> str:
    """Kaldi's recipes decode FLAC through a pipe, which changes nothing. Any other command might."""
    if decoding := re.fullmatch(r"flac(?: -[cds]+)+ (\S+) *\|", entry):
        return decoding[1]
    if entry.endswith("|"):
        raise InputError(f"wav.scp gives a command, which is not run: {entry}")
    return entry


def _text(path: Path) -> str:
    try:
        return gzip.decompress(path.read_bytes()).decode("utf-8-sig") if path.suffix == ".gz" else read_text(path)
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _lines(path: Path, text: str) -> Iterator[tuple[str, str]]:
    """(file and line number, line) for each line that is not empty."""
    return ((f"{path}, line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def json_rows(path: Path, listing: Listing) -> Iterator[tuple[str, dict[str, Any]]]:
    """(place, object) for a file of one JSON object a line, or of one array of them. `listing` rejects the rest."""
    text = _text(path)
    is_array = bool(re.match(r"\s*\[", text))
    if is_array:
        try:
            items = ((f"{path}, item {number}", item) for number, item in enumerate(parse_json(text), 1))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    for where, item in items if is_array else _lines(path, text):
        with listing.row(where):
            row = item if is_array else parse_json(item)
            if not isinstance(row, dict):
                raise InputError("it is not one JSON object")
            yield where, row


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not one JSON value ({error})") from None
