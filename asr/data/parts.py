"""A source is checked in parts, on every core. Each finished part is saved, so a killed job does not repeat it."""

import json
import logging
import multiprocessing
import os
import random
import signal
import tarfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import soundfile

from asr.audio.shards import close_shards
from asr.core.errors import InputError
from asr.core.files import atomic
from asr.core.ownership import text_digest
from asr.core.progress_bar import progress_bar
from asr.core.records import Utterance
from asr.data.checking import check, recording_of
from asr.data.cuts import write_cuts
from asr.data.index import SCHEMA, Row, as_batch, short_hash
from asr.data.packing import add_to_shard, shard_names
from asr.data.sources import Rejected, Shard, Source

log = logging.getLogger(__name__)

PART_ROWS = 128  # of loose files
PART_BYTES = 20 << 20  # so that a few long recordings use every core too
MOST_FILES_SIZED = 20_000
PACKED_ROWS = 1000
REPORT = b"report"  # its key in a part's metadata


class Task(NamedTuple):
    """One part's work: a `shard`, or else some loose `utterances` by their place in the source."""

    split: str
    number: int
    shard: Shard | None
    utterances: dict[int, Utterance]
    durations_cut: bool
    pack_into: Path | None  # the prepared folder


class Part(NamedTuple):
    """A finished task. Its file has the index's columns, and each row's `line`, `id_hash` and `contents_hash`."""

    path: Path

    @property
    def archive(self) -> Path:
        return self.path.with_suffix(".tar")

    @property
    def cuts(self) -> Path:
        return self.path.with_suffix(".gz")

    def rows(self) -> pa.RecordBatch:
        return pa.ipc.open_file(pa.memory_map(str(self.path))).get_batch(0)

    def report(self) -> tuple[list[Rejected], str]:
        """The rows that were left out, and the alphabet of the others."""
        report = json.loads(self.rows().schema.metadata[REPORT])
        return [Rejected(*fields) for fields in report["rejected"]], report["alphabet"]


def divide(source: Source, pack_into: Path | None) -> tuple[list[Task], list[Rejected]]:
    """The tasks, and the rows that are left out because their id is taken."""
    tasks = []
    rejected = []
    for split in source.names:
        ids = set()
        recordings: dict[object, dict[int, Utterance]] = defaultdict(dict)
        for line, utterance in enumerate(source.splits.get(split, ())):
            if utterance.id in ids:
                rejected.append(Rejected(split, utterance.id, "an earlier utterance has the same id"))
            else:
                ids.add(utterance.id)
                recordings[recording_of(utterance)][line] = utterance
        work: list[tuple[Shard | None, dict[int, Utterance]]] = [(shard, {}) for shard in source.shards.get(split, ())]
        work += [(None, group) for group in _groups(list(recordings.values()), is_packed=pack_into is not None)]
        tasks += [Task(split, number, *each, source.durations_cut, pack_into) for number, each in enumerate(work)]
    return tasks, rejected


def _groups(recordings: list[dict[int, Utterance]], is_packed: bool) -> Iterator[dict[int, Utterance]]:
    """A recording's segments stay together, so that it is decoded once."""
    if is_packed:  # a corpus lists its speakers one after another, and a shard should have many
        random.Random(0).shuffle(recordings)
    group: dict[int, Utterance] = {}
    size = 0
    for recording in recordings:
        group |= recording
        if not is_packed and len(recordings) <= MOST_FILES_SIZED:
            with suppress(OSError):
                size += Path(next(iter(recording.values())).audio).stat().st_size
        if len(group) >= (PACKED_ROWS if is_packed else PART_ROWS) or size >= PART_BYTES:
            yield group
            group = {}
            size = 0
    if group:
        yield group


def run_tasks(tasks: Sequence[Task], folder: Path) -> list[Part]:
    """A part in `folder` for each task. Those that are there already are kept, if their input has not changed."""
    cores = _cores()
    if any(folder.glob("*.arrow")):
        log.info("continuing from the parts that are already checked")
    if min(cores, len(tasks)) < 2:
        return list(
            progress_bar((_run(task, folder) for task in tasks), "checking audio", total=len(tasks), unit="part")
        )
    pool = ProcessPoolExecutor(min(cores, len(tasks)), initializer=_end_with_the_parent)
    try:
        parts = pool.map(_run, tasks, [folder] * len(tasks))
        return list(progress_bar(parts, "checking audio", total=len(tasks), unit="part"))
    except BrokenExecutor:
        raise InputError("a worker was killed, perhaps for want of memory; run the same command to continue") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    """Those that a scheduler has given this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _end_with_the_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    threading.Thread(target=watch, daemon=True).start()


def _run(task: Task, folder: Path) -> Part:
    part = Part(folder / f"{_identity(task)}.arrow")
    if part.path.exists() and (not task.pack_into or (part.archive.exists() and part.cuts.exists())):
        return part
    close_shards()
    utterances = task.utterances
    rejected = []
    if task.shard:
        listed = task.shard.read()
        utterances = dict(enumerate(listed.splits.get(task.split, ())))
        rejected = listed.rejected
    rows: dict[int, Row] = {}
    for (line, utterance), row in zip(utterances.items(), check(utterances.values(), task.durations_cut), strict=True):
        if isinstance(row, InputError):
            rejected.append(Rejected(task.split, utterance.id, str(row)))
        else:
            rows[line] = row
    if task.pack_into:
        rows = _pack(task, rows, part, task.pack_into, rejected)
    close_shards()
    _save(part, rows, rejected)
    return part


def _identity(task: Task) -> str:
    files = task.shard.files if task.shard else {Path(utterance.audio) for utterance in task.utterances.values()}
    states = []
    for file in sorted(files):
        with suppress(OSError):
            state = file.stat()
            states.append((file.absolute(), state.st_size, state.st_mtime_ns))
    return text_digest([SCHEMA.names, task._replace(shard=None), *states])


def _pack(task: Task, rows: dict[int, Row], part: Part, folder: Path, rejected: list[Rejected]) -> dict[int, Row]:
    final_path = folder / shard_names(task.split, task.number)[0]
    packed = {}
    with atomic(part.archive) as scratch, tarfile.open(scratch, "w") as archive:
        for line, row in rows.items():
            try:
                packed[line] = add_to_shard(archive, row, final_path)
            except (InputError, soundfile.SoundFileError) as error:
                rejected.append(Rejected(task.split, row.utterance.id, str(error)))
    with atomic(part.cuts) as scratch:
        write_cuts(scratch, packed.values())
    return packed


def _save(part: Part, rows: dict[int, Row], rejected: list[Rejected]) -> None:
    utterances = [row.utterance for row in rows.values()]
    contents = [f"{row.utterance.id} {row.digest} {row.digest_start} {row.utterance.text}" for row in rows.values()]
    batch = (
        as_batch(list(rows.values()))
        .append_column("line", pa.array(list(rows), pa.int64()))
        .append_column("id_hash", pa.array([short_hash(utterance.id) for utterance in utterances], pa.uint64()))
        .append_column("contents_hash", pa.array(list(map(short_hash, contents)), pa.uint64()))
    )
    report = {"rejected": rejected, "alphabet": "".join(set("".join(utterance.text for utterance in utterances)))}
    schema = batch.schema.with_metadata({REPORT: json.dumps(report)})
    with atomic(part.path) as scratch, scratch.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
        writer.write_batch(batch)
