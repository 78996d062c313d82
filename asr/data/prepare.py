"""Store a source's splits in a prepared folder, beside those of other sources."""

import dataclasses
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lhotse import CutSet

from asr.core.errors import InputError
from asr.core.files import read_text, write_json, write_text
from asr.core.ownership import Input, Origin, Outputs, Status, file_digest, text_digest
from asr.core.records import Utterance
from asr.data.corpus import INDEX, Corpus, SplitInfo, index_contents, manifest_path, read_manifest
from asr.data.cuts import make_cuts
from asr.data.overlap import Clip, find_overlaps, summarise
from asr.data.sources import Rejected, Source
from asr.data.splits import check_split_name, is_held_out

log = logging.getLogger(__name__)

REJECTED = "rejected.txt"
OVERLAP = "overlap.txt"
REJECTIONS_SHOWN = 10
FILES_IN_DIGEST = 4


def prepare(kind: str, source: Source, folder: Path, replace: bool = False, named: bool = False) -> list[Rejected]:
    """Write `source`'s splits to `folder`, and return the utterances left out.

    A split that this source no longer has is removed, unless the user `named` it or names this one. With `replace`,
    a split of the same name from another source is replaced.
    """
    outputs, gone = _claim(source, folder, replace, named)
    cuts, rejected = make_cuts(source)
    if not cuts:
        causes = "".join(f"\n  {row.where}: {row.cause}" for row in rejected[:REJECTIONS_SHOWN])
        raise InputError(f"no usable utterances among {len(rejected):,} rows{causes}")

    with outputs.replacing() as scratch:
        splits = _stored_splits(folder)
        kept = [split for split in splits if split not in (*source.splits, *gone)]
        splits = {split: info for split, info in splits.items() if split in kept or split in cuts}
        for split in list(cuts):
            own = cuts.pop(split)
            CutSet.from_cuts(own).to_file(manifest_path(scratch, split))
            rows = len(own) + sum(row.split == split for row in rejected)
            splits[split] = SplitInfo(
                utterances=len(own),
                seconds=round(sum(cut.duration for cut in own), 2),
                expected_utterances=source.published_sizes.get(split, rows),
                source=str(source.path.absolute()) if source.path else None,
                named_by_user=named,
                labelled_by=source.labelled_by,
            )
        manifests = {split: manifest_path(folder if split in kept else scratch, split) for split in splits}
        splits = _with_overlaps(splits, manifests, scratch / OVERLAP)
        lines = _earlier_rejections(folder, kept) + [row.line for row in rejected]
        _write_lines(scratch / REJECTED, lines)
        write_json(scratch / INDEX, index_contents(kind, splits))
    for split in gone:
        log.info("%s is removed, since %s no longer has it", split, source.path)
    return rejected


def _claim(source: Source, folder: Path, replace: bool, named: bool) -> tuple[Outputs, list[str]]:
    """Also returns the splits that were read from this source before, and that it no longer has."""
    for split in source.splits:
        check_split_name(split)
    outputs = Outputs(folder, "prepare", replace, lambda name: _recognise(folder, name, source))
    outputs.claim([INDEX, REJECTED, OVERLAP], Origin())
    place = source.path or "a program"
    for split, listed in source.splits.items():
        outputs.claim([manifest_path(folder, split).name], Origin([Input(place, _digest(listed))]))

    gone = []
    origin = Origin([Input(place)])
    for split, info in _stored_splits(folder).items():
        name = manifest_path(folder, split).name
        if named or info.named_by_user or split in source.splits or not outputs.is_recorded(name):
            continue
        if outputs.status(name, origin) is Status.STALE:
            outputs.claim([name], origin)
            gone.append(split)
    return outputs, gone


def _stored_splits(folder: Path) -> dict[str, SplitInfo]:
    """To delete a split's manifest is to delete the split."""
    splits = Corpus(folder).splits if (folder / INDEX).exists() else {}
    return {split: info for split, info in splits.items() if manifest_path(folder, split).exists()}


def _digest(listed: Sequence[Utterance]) -> str:
    """The same wherever the corpus has moved to. A few files tell it from, say, a noisy copy with the same texts."""
    sample = {utterance.audio for utterance in listed[:: len(listed) // FILES_IN_DIGEST + 1]}
    readable = [audio for audio in sample if os.path.isfile(audio) and os.access(audio, os.R_OK)]  # noqa: PTH113
    files = sorted(file_digest(Path(audio)) for audio in readable)
    return text_digest([*files, text_digest(utterance._replace(audio="") for utterance in listed)])


def _recognise(folder: Path, name: str, source: Source) -> Status:
    """In a folder with no record, a split is from this source if most of its utterances are."""
    try:
        corpus = Corpus(folder)
    except InputError:
        return Status.FOREIGN
    if name in (REJECTED, OVERLAP):
        is_ours = all(re.match(r"\S+ .+: ", line) for line in read_text(folder / name).splitlines())
        return Status.STALE if is_ours else Status.FOREIGN
    split = next((split for split in corpus.splits if manifest_path(folder, split).name == name), None)
    if split is None:
        return Status.STALE if name == INDEX else Status.FOREIGN

    listed = [utterance for utterances in source.splits.values() for utterance in utterances]
    stretches = {(str(Path(utterance.audio).absolute()), utterance.start or 0.0) for utterance in listed}
    ids = {utterance.id for utterance in listed}

    def is_listed(old: Utterance) -> bool:
        has_moved = old.id in ids and not os.path.exists(old.audio)  # noqa: PTH110
        return has_moved or (old.audio, old.start or 0.0) in stretches

    stored = corpus.read(split)
    return Status.STALE if 2 * sum(map(is_listed, stored)) > len(stored) else Status.OTHER_SOURCE


def _with_overlaps(splits: dict[str, SplitInfo], manifests: Mapping[str, Path], report: Path) -> dict[str, SplitInfo]:
    """Also lists in `report` each utterance that is in what may be training data."""
    clips = {split: [Clip.of(*row) for row in read_manifest(path)] for split, path in manifests.items()}
    overlaps = find_overlaps(clips)
    lines = []
    marked = dict(splits)
    for split, found in overlaps.items():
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
