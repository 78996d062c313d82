"""Store a source's splits in a prepared folder, beside those of other sources."""

import dataclasses
import logging
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from asr.audio.shards import close_shards
from asr.core.errors import InputError
from asr.core.files import read_text, write_json, write_text
from asr.core.ownership import Input, Origin, Outputs, Status, file_digest, text_digest
from asr.core.records import Utterance
from asr.data.audio_root import LANDMARKS, AudioRoot
from asr.data.corpus import CONTENTS, Corpus, SplitInfo, contents, index_path, manifest_path
from asr.data.cuts import write_cuts
from asr.data.index import Index
from asr.data.merging import merge
from asr.data.overlap import find_overlaps, summarise
from asr.data.packing import shar_folder, shard_names
from asr.data.parts import Part, Task, divide, run_tasks
from asr.data.sources import Rejected, Source
from asr.data.splits import check_split_name, is_held_out

log = logging.getLogger(__name__)

REJECTED = "rejected.txt"
OVERLAP = "overlap.txt"
CHECKED = ".asr-checked"  # holds the finished parts until the folder is written
REJECTIONS_SHOWN = 10
FILES_IN_DIGEST = 4
ROWS_RECOGNISED = 1000


def prepare(
    kind: str, source: Source, folder: Path, replace: bool = False, named: bool = False, pack: bool = False
) -> list[Rejected]:
    """Write `source`'s splits to `folder`, and return the utterances left out.

    A split that this source no longer has is removed, unless the user `named` it or names this one. With `replace`,
    a split of the same name from another source is replaced. With `pack`, the audio is copied into shards there.
    """
    tasks, repeated = divide(source, folder.absolute() if pack else None)
    outputs, gone = _claim(source, tasks, folder, replace, named)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    checked = folder / CHECKED / text_digest([source.path and source.path.absolute(), *source.names])
    parts = run_tasks(tasks, checked)
    rejected = [*source.rejected, *repeated, *(row for part in parts for row in part.report()[0])]
    usable: dict[str, list[tuple[Task, Part]]] = {}
    for task, part in zip(tasks, parts, strict=True):
        if len(part.rows()):
            usable.setdefault(task.split, []).append((task, part))
    if not usable:
        _remove(checked, [checked.parent, *created])
        causes = "".join(f"\n  {row.where}: {row.cause}" for row in rejected[:REJECTIONS_SHOWN])
        raise InputError(f"no usable utterances among {len(rejected):,} rows{causes}")

    with outputs.replacing() as scratch:
        splits = _stored_splits(folder)
        kept = [split for split in splits if split not in (*source.names, *gone)]
        splits = {split: info for split, info in splits.items() if split in kept or split in usable}
        indexes = {split: Corpus(folder).index(split) for split in kept}
        for split, done in usable.items():
            indexes[split], seconds, root = _write_split(split, done, scratch, folder)
            rows = len(indexes[split]) + sum(row.split == split for row in rejected)
            splits[split] = SplitInfo(
                utterances=len(indexes[split]),
                seconds=round(seconds, 2),
                expected_utterances=source.published_sizes.get(split, rows),
                source=str(source.path.absolute()) if source.path else None,
                named_by_user=named,
                labelled_by=source.labelled_by,
                audio_root=root,
            )
        splits = _with_overlaps(splits, {split: indexes.pop(split) for split in splits}, scratch / OVERLAP)
        close_shards()
        lines = _earlier_rejections(folder, kept) + [row.line for row in rejected]
        _write_lines(scratch / REJECTED, lines)
        write_json(scratch / CONTENTS, contents(kind, splits))
    _remove(checked, [checked.parent])
    for split in gone:
        log.info("%s is removed, since %s no longer has it", split, source.path)
    return rejected


def _write_split(
    split: str, done: Sequence[tuple[Task, Part]], scratch: Path, folder: Path
) -> tuple[Index, float, AudioRoot]:
    """Write its files into `scratch`, which will become `folder`. Also returns its seconds."""
    first = done[0][0]
    path = index_path(scratch, split)
    merged = merge([part for _, part in done], path, in_listed_order=not (first.shard or first.pack_into))
    root_for_now = merged.root
    if first.pack_into:
        root_for_now = f"{scratch / shar_folder(split)}{os.sep}"
        Path(root_for_now).mkdir()
        for task, part in done:
            for file, name in zip((part.archive, part.cuts), shard_names(split, task.number), strict=True):
                _link_or_move(file, scratch / name)
    index = Index.open(path, root_for_now)
    if merged.is_plain:
        write_cuts(manifest_path(scratch, split), (row for batch in index.scan() for row in index.rows_in(batch)))
    landmarks: dict[str, int | None] = {}
    for utterance in _spread(index, LANDMARKS):
        with suppress(OSError):
            landmarks[utterance.audio.removeprefix(index.root)] = Path(utterance.audio).stat().st_size
    return index, merged.seconds, AudioRoot.of(merged.root, folder, landmarks)


def _link_or_move(file: Path, target: Path) -> None:
    """A link leaves the part in place, in case this job is killed too."""
    try:
        target.hardlink_to(file)
    except OSError:
        file.rename(target)


def _remove(parts: Path, folders_if_empty: Iterable[Path]) -> None:
    shutil.rmtree(parts, ignore_errors=True)
    for folder in folders_if_empty:
        with suppress(OSError):
            folder.rmdir()


def _spread(index: Index, count: int) -> list[Utterance]:
    return index.take(np.arange(0, len(index), len(index) // count + 1))


def _claim(
    source: Source, tasks: Sequence[Task], folder: Path, replace: bool, named: bool
) -> tuple[Outputs, list[str]]:
    """Also returns the splits that were read from this source before, and that it no longer has."""
    for split in source.names:
        check_split_name(split)
    outputs = Outputs(folder, "prepare", replace, lambda name: _recognise(folder, name, source))
    outputs.claim([CONTENTS, REJECTED, OVERLAP], Origin())
    place = source.path or "a program"
    for split in source.names:
        names = _file_names(folder, split)
        if packed := [task for task in tasks if task.split == split and task.pack_into]:
            names += [name for task in packed for name in shard_names(split, task.number)]
            # Only new shards replace earlier ones, which may by now be the only copy of the audio.
            earlier = (f"{shar_folder(split)}/{path.name}" for path in (folder / shar_folder(split)).glob("*"))
            names += filter(outputs.is_recorded, earlier)
        outputs.claim(dict.fromkeys(names), Origin([Input(place, _digest(source, split))]))

    gone = []
    origin = Origin([Input(place)])
    for split, info in _stored_splits(folder).items():
        names = list(filter(outputs.is_recorded, _file_names(folder, split)))
        if named or info.named_by_user or split in source.names or not names:
            continue
        if all(outputs.status(name, origin) in (Status.STALE, Status.ABSENT) for name in names):
            outputs.claim(names, origin)
            gone.append(split)
    return outputs, gone


def _file_names(folder: Path, split: str) -> list[str]:
    return [manifest_path(folder, split).name, index_path(folder, split).name]


def _stored_splits(folder: Path) -> dict[str, SplitInfo]:
    """To delete a split's index is to delete the split."""
    if not (folder / CONTENTS).exists():
        return {}
    corpus = Corpus(folder)
    return {split: info for split, info in corpus.splits.items() if corpus.stored_path(split).exists()}


def _digest(source: Source, split: str) -> str:
    """The same wherever the corpus has moved to. A few files tell it from, say, a noisy copy with the same texts."""
    listed = source.splits.get(split, [])
    shard_files = [file for shard in source.shards.get(split, ()) for file in shard.files]
    paths = [utterance.audio for utterance in listed] or list(map(str, shard_files))
    sample = set(paths[:: len(paths) // FILES_IN_DIGEST + 1])
    readable = [path for path in sample if os.path.isfile(path) and os.access(path, os.R_OK)]  # noqa: PTH113
    files = sorted(file_digest(Path(path)) for path in readable)
    rows = text_digest(utterance._replace(audio="") for utterance in listed)
    return text_digest([*files, rows, *(file.name for file in shard_files)])


def _recognise(folder: Path, name: str, source: Source) -> Status:
    """In a folder with no record, a split is from this source if most of its utterances are."""
    try:
        corpus = Corpus(folder)
    except InputError:
        return Status.FOREIGN
    if name in (REJECTED, OVERLAP):
        is_ours = all(re.match(r"\S+ .+: ", line) for line in read_text(folder / name).splitlines())
        return Status.STALE if is_ours else Status.FOREIGN
    split = next((split for split in corpus.splits if name in _file_names(folder, split)), None)
    if split is None or (name == index_path(folder, split).name and not corpus.splits[split].audio_root):
        return Status.STALE if name == CONTENTS else Status.FOREIGN

    listed = [utterance for utterances in source.splits.values() for utterance in utterances]
    stretches = {(str(Path(utterance.audio).absolute()), utterance.start or 0.0) for utterance in listed}
    shards = {str(file) for shards in source.shards.values() for shard in shards for file in shard.files}
    ids = {utterance.id for utterance in listed}

    def is_listed(old: Utterance) -> bool:
        has_moved = old.id in ids and not os.path.exists(old.audio)  # noqa: PTH110
        return has_moved or old.audio in shards or (old.audio, old.start or 0.0) in stretches

    stored = _spread(corpus.index(split), ROWS_RECOGNISED)
    return Status.STALE if 2 * sum(map(is_listed, stored)) > len(stored) else Status.OTHER_SOURCE


def _with_overlaps(splits: dict[str, SplitInfo], indexes: Mapping[str, Index], report: Path) -> dict[str, SplitInfo]:
    """Also lists in `report` each utterance that is in what may be training data."""
    lines = []
    marked = dict(splits)
    for split, found in find_overlaps(indexes).items():
        marked[split] = dataclasses.replace(splits[split], shared={k: summarise(v) for k, v in found.items()})
        for other in (other for other in found if not is_held_out(other)):
            lines += [f"{split} {key}: also in {other} as {twin}" for key, twin in found[other].items()]
    _write_lines(report, lines)
    return marked


def _earlier_rejections(folder: Path, splits: Sequence[str]) -> list[str]:
    lines = read_text(folder / REJECTED).splitlines() if (folder / REJECTED).exists() else []
    return [line for line in lines if line.partition(" ")[0] in splits]


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    if text := "".join(f"{line}\n" for line in lines):
        write_text(path, text)
