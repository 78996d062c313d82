"""The prepared folders of a run: their splits, what identifies them, and each one's share of an epoch."""

import hashlib
import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asr.core.errors import InputError
from asr.core.ownership import text_digest
from asr.data.corpus import Corpus
from asr.data.overlap import overlap_warning
from asr.data.selection import Selection, Split
from asr.settings import schema

log = logging.getLogger(__name__)

READ_WHOLE_UP_TO = 500_000  # utterances; of more, a launch reads only the lengths and a sample of the transcripts


def as_list(setting: str | Sequence[str] | None) -> list[str]:
    return [setting] if isinstance(setting, str) else list(setting or ())


def open_corpora(data: schema.Data) -> list[Corpus]:
    folders = list(map(Path, as_list(data.dir)))
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("data.dir names a folder twice; data.weights gives one a larger share")
    if data.weights is not None and data.temperature is not None:
        raise InputError("give data.weights or data.temperature, not both")
    if len(folders) == 1 and (data.weights or data.temperature):
        raise InputError("data.weights and data.temperature need several folders, as in data.dir=[data/a,data/b]")
    if data.weights is not None and len(data.weights) != len(folders):
        raise InputError(f"data.weights needs a number for each of the {len(folders)} folders of data.dir")
    return list(map(Corpus, folders))


def read_splits(corpora: Corpus | Sequence[Corpus], splits: str | Sequence[str] | None, setting: str) -> Selection:
    """Each folder gives those of `splits` that it has. `setting` is the key of `data` that names them."""
    corpora = [corpora] if isinstance(corpora, Corpus) else corpora
    names = as_list(splits)
    chosen = [Split(corpus, name) for corpus in corpora for name in names if name in corpus.splits]
    try:
        for corpus in corpora:
            corpus.require(*(name for name in names if all(name != split.name for split in chosen)))
            if setting == "train" and corpus.splits.keys().isdisjoint(names):
                corpus.require(*names)
    except InputError as error:
        raise InputError(f"{error}. Set data.{setting}=[NAME,...]{', or [] for none' * (setting == 'dev')}") from None
    for split in chosen:
        if model := split.corpus.splits[split.name].labelled_by:
            log.info("%s of %s is model-labelled by %s", split.name, split.corpus.folder, model)
    return Selection(chosen)


def short_names(corpora: Collection[Corpus]) -> dict[Corpus, str]:
    """For logs and metrics: each folder's own name, with its number where two have the same."""
    names = [corpus.folder.resolve().name for corpus in corpora]
    if len(set(names)) < len(names):
        names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
    return dict(zip(corpora, names, strict=True))


def shares(data: schema.Data | None, seconds: Sequence[float]) -> list[float]:
    """Each folder's share of an epoch's audio, given how many `seconds` each holds."""
    weights = np.array(seconds) / max(seconds)
    if data and data.weights:
        weights = np.array(data.weights, float)
    elif data and data.temperature:
        weights **= 1 / data.temperature
    return (weights / weights.sum()).tolist()


def overlaps(dev: Selection, train: Selection) -> list[str]:
    """A sentence for each dev split and each folder whose training audio it shares."""
    corpora = train.by_corpus()
    sentences = []
    for split in dev.splits:
        for corpus in corpora:
            names = [each.name for each in train.splits if each.corpus is corpus]
            if sentence := overlap_warning(split.corpus, names, split.name, corpus):
                sentences.append(f"In {split.corpus.folder}, {sentence}" if len(corpora) > 1 else sentence)
    return sentences


def fingerprint(utterances: Selection) -> dict[str, Any]:
    """Identifies a training set, wherever its audio has moved to: its texts, and the audio that goes with each."""
    digests = [split.index.summary.digest for split in utterances.splits]
    if len(utterances) > READ_WHOLE_UP_TO and all(digests):
        hours = sum(split.corpus.splits[split.name].seconds for split in utterances.splits) / 3600
        return {"utterances": len(utterances), "hours": round(hours, 3), "sha256": text_digest(digests)[:16]}
    return fingerprint_by_reading(utterances)


def fingerprint_by_reading(utterances: Selection) -> dict[str, Any]:
    """From every row, as for a small training set or one of format 1."""
    texts = hashlib.sha256()
    segments = hashlib.sha256()
    seconds = []
    for utterance in utterances:
        texts.update(f"{utterance.id}\t{utterance.duration:.2f}\t{utterance.text}\n".encode())
        name = os.path.basename(utterance.audio).rpartition(".")[0]  # noqa: PTH119 (Path takes seconds on a large corpus)
        segments.update(os.fsencode(f"{name}\t{utterance.start or 0:.2f}\t{utterance.channel}\n"))
        seconds.append(utterance.duration)
    return {
        "utterances": len(utterances),
        "hours": round(sum(seconds) / 3600, 3),
        "sha256": texts.hexdigest()[:16],
        "audio_segments": segments.hexdigest()[:16],
    }
