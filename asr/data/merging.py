"""Join a split's checked parts into its index. Rows from shards pass through a part at a time."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asr.data.index import BATCH_ROWS, SCHEMA, Storage, Summary, below, common_folder, write_index
from asr.data.parts import Part


class Merged(NamedTuple):
    seconds: float
    root: str  # the folder that holds all of the audio
    is_plain: bool  # whether every utterance is a stretch of a loose file


def merge(parts: Sequence[Part], path: Path, in_listed_order: bool) -> Merged:
    """Write the index to `path`. Unless it is to be `in_listed_order`, it has the order of the parts."""
    alphabet = set[str]().union(*(part.report()[1] for part in parts))
    id_hashes = []
    extreme_paths = []
    contents = hashlib.sha256()
    seconds = 0.0
    storage = Storage.FILES
    has_cuts = False
    for batch in _batches(parts, in_listed_order):
        id_hashes.append(batch["id_hash"].to_numpy().copy())
        extreme_paths += pc.min_max(batch["audio"]).as_py().values()
        contents.update(batch["contents_hash"].to_numpy().tobytes())
        seconds += float(batch["duration"].to_numpy().sum())
        storage = max(storage, _storage(batch))
        has_cuts |= batch["cut"].null_count < len(batch)
    root = common_folder(extreme_paths)
    is_repeat = _repeats(np.concatenate(id_hashes))

    def finished() -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in _batches(parts, in_listed_order):
            yield below(root, _with_distinct_ids(batch.select(SCHEMA.names), first, is_repeat))
            first += len(batch)

    write_index(path, finished(), Summary("".join(sorted(alphabet)), storage, contents.hexdigest()[:16]))
    return Merged(seconds, root, is_plain=storage is Storage.FILES and not has_cuts)


def _batches(parts: Sequence[Part], in_listed_order: bool) -> Iterator[pa.RecordBatch]:
    batches = (batch.replace_schema_metadata(None) for batch in map(Part.rows, parts) if len(batch))
    if in_listed_order:
        return iter(pa.Table.from_batches(list(batches)).sort_by("line").to_batches(BATCH_ROWS))
    return batches


def _storage(batch: pa.RecordBatch) -> Storage:
    if batch["row_group"].null_count < len(batch):
        return Storage.COMPRESSED_SHARDS
    return Storage.SHARDS if batch["offset"].null_count < len(batch) else Storage.FILES


def _repeats(hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which have occurred before."""
    order = np.argsort(hashes, kind="stable")
    hashes.sort()
    is_repeat = np.zeros(len(hashes), bool)
    is_repeat[order[1:][hashes[1:] == hashes[:-1]]] = True
    return is_repeat


def _with_distinct_ids(batch: pa.RecordBatch, first: int, is_repeat: NDArray[np.bool_]) -> pa.RecordBatch:
    """Shards often number their own rows, or name them after the sentence. A repeated id gets its row's number."""
    repeats = np.flatnonzero(is_repeat[first : first + len(batch)]).tolist()
    if not repeats:
        return batch
    ids = batch["id"].to_pylist()
    for row in repeats:
        ids[row] += f"~{first + row}"
    return batch.set_column(SCHEMA.get_field_index("id"), "id", pa.array(ids, SCHEMA.field("id").type))
