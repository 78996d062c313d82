"""Parquet files as Hugging Face's `datasets` writes them: each audio file's bytes lie in a cell."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from asr.audio.shards import read_member
from asr.core.errors import InputError, name_some
from asr.core.records import ByteRange, ParquetCell
from asr.data.listings import Listing
from asr.data.shards import SPEAKER_NAMES, TEXT_NAMES, find_shards, make_shard, splits_of
from asr.data.sources import Source

log = logging.getLogger(__name__)

ID_NAMES = ("id", "utterance_id", "utt_id", "audio_id", "segment_id")


def parquet(source: Path, split: str | None = None) -> Source:
    shards = defaultdict(list)
    files = find_shards(source, r".*\.parquet", "train-00000-of-00001.parquet")
    for path, name in splits_of(source, files, split).items():
        shards[name].append(make_shard(name, _list_file, path))
    if source.is_dir():
        _warn_of_missing(files)
    return Source({}, path=source, shards=shards)


def _warn_of_missing(files: list[Path]) -> None:
    """By the total in names such as `train-00000-of-00004.parquet`."""
    numbered = filter(None, (re.fullmatch(r"(.*)-\d{5}-of-(\d{5}).*", str(file)) for file in files))
    for (name, total), count in Counter(found.groups() for found in numbered).items():
        if count < int(total):
            log.warning("only %d of the %d files of %s are there", count, int(total), name)


def _list_file(listing: Listing, path: Path) -> None:
    if not path.is_file():
        raise InputError("it is not a plain file")
    try:
        file = pq.ParquetFile(path)
    except pa.ArrowException as error:
        raise InputError(f"it is damaged, truncated or not Parquet ({error})") from None
    with file:
        columns = _columns(file.schema_arrow)
        first = 0
        for group in range(file.num_row_groups):
            with listing.row(f"{path}, row group {group}"):
                try:
                    _list_row_group(listing, path, file, group, first, columns)
                except (pa.ArrowException, OSError) as error:
                    raise InputError(f"it is damaged ({error})") from None
            first += file.metadata.row_group(group).num_rows


def _columns(schema: pa.Schema) -> dict[str, str]:
    """The names of the audio and the text, and of the id and the speaker if it has them."""
    audio = [
        field.name for field in schema if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    ]
    if len(audio) != 1 and "audio" not in audio:
        raise InputError(f"it needs one column of audio, or one called 'audio'; it has {name_some(schema.names, 20)}")
    columns = {"audio": "audio" if "audio" in audio else audio[0]}
    by_lower_case = {name.lower(): name for name in schema.names}
    for role, names in {"text": TEXT_NAMES, "id": ID_NAMES, "speaker": SPEAKER_NAMES}.items():
        if found := [by_lower_case[name] for name in names if name in by_lower_case]:
            columns[role] = found[0]
    if "text" not in columns:
        raise InputError(f"it needs a column such as {', '.join(TEXT_NAMES)}; it has {name_some(schema.names, 20)}")
    return columns


def _list_row_group(
    listing: Listing, path: Path, file: pq.ParquetFile, group: int, first: int, columns: dict[str, str]
) -> None:
    """`first` is the number of its first row in the file."""
    rows = file.read_row_group(group, list(columns.values()), use_threads=False).to_pylist()
    cells = [row[columns["audio"]] or {} for row in rows]
    members = _places(path, file, group, columns["audio"], [cell.get("bytes") for cell in cells])
    for number, (row, cell, member) in enumerate(zip(rows, cells, members, strict=True), first):
        with listing.row(f"{path}, row {number}"):
            key = row.get(columns.get("id"))
            listing.add(
                audio=str(path) if member else cell.get("path") or "",  # a cell may only name a file
                text=row[columns["text"]],
                key=f"{path.stem}-{number}" if key in (None, "") else str(key),
                speaker=row.get(columns.get("speaker")),
                member=member,
            )


def _places(
    path: Path, file: pq.ParquetFile, group: int, column: str, cells: list[bytes | None]
) -> Iterator[ByteRange | ParquetCell | None]:
    """Without compression, a cell's bytes stand in the file as they are, and can be read with no others."""
    about = file.metadata.row_group(group)
    (chunk,) = (
        each for each in map(about.column, range(about.num_columns)) if each.path_in_schema == f"{column}.bytes"
    )
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    stored = b""
    if chunk.compression == "UNCOMPRESSED":
        stored = read_member(str(path), ByteRange(start, chunk.total_compressed_size))
    end = 0
    for row, cell in enumerate(cells):
        if not cell:
            yield None
        elif (place := stored.find(cell, end)) >= 0 or (place := stored.find(cell)) >= 0:  # a repeat is stored once
            end = max(end, place + len(cell))
            yield ByteRange(start + place, len(cell))
        else:
            yield ParquetCell(column, group, row)
