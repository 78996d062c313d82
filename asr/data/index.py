"""A split's utterances as columns in an Arrow file.

The file is mapped into memory, so opening it reads nothing, and all processes of a machine share one copy.
"""

import hashlib
import json
import mmap
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from asr.core.errors import InputError
from asr.core.records import ByteRange, ParquetCell, Utterance

BATCH_ROWS = 1 << 16
ROWS_PER_RELEASE = 256
SUMMARY = b"summary"  # its key in the schema's metadata

UTTERANCE_FIELDS = {
    "id": pa.large_string(),
    "audio": pa.large_string(),  # from the split's audio root
    "text": pa.large_string(),
    "duration": pa.float64(),
    "start": pa.float64(),
    "speaker": pa.large_string(),
    "channel": pa.list_(pa.int16()),
    "cut": pa.large_string(),
    # A `ByteRange` or a `ParquetCell`.
    "offset": pa.int64(),
    "size": pa.int64(),
    "column": pa.string(),
    "row_group": pa.int32(),
    "row": pa.int32(),
    "checksum": pa.uint32(),
}
SCHEMA = pa.schema(
    UTTERANCE_FIELDS
    | {
        "rate": pa.int32(),
        "channels": pa.int16(),
        "samples": pa.int64(),
        "digest": pa.uint64(),
        "digest_start": pa.float64(),
        "letters": pa.uint64(),  # a hash of `letters_of` the text
    }
)


class Row(NamedTuple):
    """An utterance, and what is known of its whole audio file."""

    utterance: Utterance
    rate: int
    channels: int
    samples: int
    digest: int | None  # names the recording by its samples; release 0.1 stored none
    digest_start: float  # the utterance's start in that recording, even if it has since been cut out


class Storage(IntEnum):
    """The later ones need more order in their reading."""

    FILES = 0
    SHARDS = 1
    COMPRESSED_SHARDS = 2


@dataclass(frozen=True)
class Summary:
    """What would take a pass over all rows to find out."""

    alphabet: str
    storage: Storage
    digest: str | None  # of the texts and of the audio that goes with each; format 1 stored none


class Index:
    """`root` is the folder at which its audio paths start. It ends in a separator."""

    def __init__(self, table: pa.Table, root: str, summary: Summary) -> None:
        self.root = root
        self.summary = summary
        self._table = table
        self._batches = table.select(list(UTTERANCE_FIELDS)).to_batches()
        self._first_rows = np.cumsum([0, *map(len, self._batches)])
        self._path: Path | None = None
        self._mapping: mmap.mmap | None = None
        self._taken = 0

    @classmethod
    def open(cls, path: Path, root: str) -> "Index":
        try:
            with path.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            reader = pa.ipc.open_file(pa.py_buffer(mapping))
            batches = []
            for number in range(reader.num_record_batches):
                batches.append(reader.get_batch(number))
                _release(mapping)
            fields = json.loads(reader.schema.metadata[SUMMARY])
            summary = Summary(**fields | {"storage": Storage(fields["storage"])})
            index = cls(pa.Table.from_batches(batches, reader.schema), root, summary)
            index._table.validate(full=len(index) <= BATCH_ROWS)
        except (pa.ArrowException, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}); delete it and run `asr prepare` again") from None
        index._path = path.absolute()
        index._mapping = mapping
        return index

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is not forked maps the file again."""
        return (Index.open, (self._path, self.root)) if self._path else (Index, (self._table, self.root, self.summary))

    def __len__(self) -> int:
        return self._table.num_rows

    def __iter__(self) -> Iterator[Utterance]:
        for batch in self.scan(UTTERANCE_FIELDS):
            yield from self.utterances_in(batch)

    def scan(self, columns: Iterable[str] = SCHEMA.names) -> Iterator[pa.RecordBatch]:
        """These columns of all rows, a batch at a time."""
        for batch in self._table.select(list(columns)).to_batches():
            yield batch
            _release(self._mapping)

    def take(self, rows: NDArray[np.integer]) -> list[Utterance]:
        numbers = np.searchsorted(self._first_rows, rows, "right") - 1
        places = list(zip(numbers.tolist(), (rows - self._first_rows[numbers]).tolist(), strict=True))
        utterances = []
        for first in range(0, len(places), ROWS_PER_RELEASE):
            pieces = [self._batches[number].slice(row, 1) for number, row in places[first : first + ROWS_PER_RELEASE]]
            utterances += self.utterances_in(pa.Table.from_batches(pieces).combine_chunks())
            self._taken += len(pieces)
            if self._taken >= ROWS_PER_RELEASE:
                self._taken = 0
                _release(self._mapping)
        return utterances

    def texts(self, first: int, count: int) -> list[str]:
        texts = self._table["text"].slice(first, count).to_pylist()
        _release(self._mapping)
        return texts

    def utterances_in(self, batch: pa.RecordBatch | pa.Table) -> list[Utterance]:
        columns = [batch[name].to_pylist() for name in UTTERANCE_FIELDS]
        utterances = []
        for key, audio, text, duration, start, speaker, channels, cut, *place in zip(*columns, strict=True):
            channel = channels and (channels[0] if len(channels) == 1 else tuple(channels))
            member = _member(*place)
            utterances.append(Utterance(key, self.root + audio, text, duration, start, speaker, channel, member, cut))
        return utterances

    def rows_in(self, batch: pa.RecordBatch) -> list[Row]:
        columns = [batch[name].to_pylist() for name in Row._fields[1:]]
        return list(map(Row, self.utterances_in(batch), *columns))


def as_batch(rows: Sequence[Row]) -> pa.RecordBatch:
    """Its audio paths are still whole."""
    utterances = [row.utterance for row in rows]
    columns: dict[str, list[Any]] = {}
    for name in ("id", "audio", "text", "duration", "start", "speaker", "cut"):
        columns[name] = [getattr(utterance, name) for utterance in utterances]
    for name in {*ByteRange._fields, *ParquetCell._fields}:
        columns[name] = [getattr(utterance.member, name, None) for utterance in utterances]
    for name in Row._fields[1:]:
        columns[name] = [getattr(row, name) for row in rows]
    columns["channel"] = [[each.channel] if isinstance(each.channel, int) else each.channel for each in utterances]
    columns["letters"] = [short_hash(letters_of(utterance.text)) for utterance in utterances]
    return pa.RecordBatch.from_pydict(columns, SCHEMA)


def write_index(path: Path, batches: Iterable[pa.RecordBatch], summary: Summary) -> None:
    """Small `batches` are joined, since opening the file takes time for each."""
    with (
        path.open("wb") as file,
        pa.ipc.new_file(file, SCHEMA.with_metadata({SUMMARY: json.dumps(asdict(summary))})) as writer,
    ):
        waiting = []
        rows = 0
        for batch in batches:
            waiting.append(batch)
            rows += len(batch)
            if rows >= BATCH_ROWS:
                writer.write_table(pa.Table.from_batches(waiting).combine_chunks())
                waiting = []
                rows = 0
        if rows:
            writer.write_table(pa.Table.from_batches(waiting).combine_chunks())


def common_folder(paths: Iterable[str]) -> str:
    """With a separator at its end. It is empty for paths on different drives."""
    shared = os.path.commonprefix(list(paths))  # noqa: RUF071 (`commonpath` would rewrite the paths)
    return shared[: max(shared.rfind(os.sep), shared.rfind("/")) + 1]


def below(root: str, batch: pa.RecordBatch) -> pa.RecordBatch:
    """`batch` with its audio paths starting at `root`."""
    import pyarrow.compute as pc

    paths = pc.utf8_slice_codeunits(batch["audio"], len(root))
    return batch.set_column(SCHEMA.get_field_index("audio"), "audio", paths)


def letters_of(text: str) -> str:
    """What two transcripts of the same words have in common."""
    return re.sub(r"[\W_]+", "", text.casefold())


def short_hash(text: str) -> int:
    """64 bits."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big")


def _member(
    offset: int | None, size: int, column: str | None, row_group: int, row: int, checksum: int
) -> ByteRange | ParquetCell | None:
    if column is not None:
        return ParquetCell(column, row_group, row, checksum)
    return None if offset is None else ByteRange(offset, size, checksum)


def _release(mapping: mmap.mmap | None) -> None:
    """Pages that were read stay in the system's cache, but no longer count towards this process's memory."""
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
