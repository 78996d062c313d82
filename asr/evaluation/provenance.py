"""What a WER must say about its model: which checkpoint it was, and whether it was trained on that audio."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.core.ranks import from_all_ranks
from asr.data.corpus import Corpus
from asr.data.overlap import overlap_warning
from asr.data.splits import is_for_training, is_held_out
from asr.inference.recognizer import Recognizer, open_recognizer
from asr.store import is_unfinished_run, model_input
from asr.store.checkpoint import CHECKPOINTS, RUN_SETTINGS, DamagedCheckpointError, load_checkpoint, step_checkpoints

log = logging.getLogger(__name__)

ATTEMPTS = 20


class Version(NamedTuple):
    """Both are None for a model that is no checkpoint."""

    checkpoint: Path | None = None
    step: int | None = None


def open_one_version(model: Path, overrides: Sequence[str], device: str | None) -> tuple[Recognizer, Version]:
    """Every rank must call this. Of a run that is still training, they all open the same checkpoint."""
    if not from_all_ranks(is_unfinished_run(model))[0]:
        version = Version(model, load_checkpoint(model).progress["step"]) if model.is_file() else Version()
        return open_recognizer(model, overrides, device), version
    damaged: set[Path] = set()
    for _ in range(ATTEMPTS):
        paths = from_all_ranks([path for path in step_checkpoints(model / CHECKPOINTS) if path not in damaged])[0]
        if not paths:
            break
        path = paths[-1]
        recognizer = None
        try:
            recognizer = open_recognizer(path, overrides, device)
        except DamagedCheckpointError as error:
            log.warning("%s; trying the one before", error)
            damaged.add(path)
        except (InputError, FileNotFoundError):
            if path.exists():  # or else the run has just replaced it with a newer one
                raise
        if all(from_all_ranks(recognizer is not None)) and recognizer:
            return recognizer, Version(path, int(path.stem.removeprefix("step-")))
    raise InputError(f"no checkpoint in {model / CHECKPOINTS} could be opened")


def overlap_with_training(model: Path, corpus: Corpus, split: str) -> str | None:
    """A sentence, if `split` shares audio with what the model's run was trained on.

    If that was another folder, or is unknown, any split of `corpus` that is not held out may have been training data.
    """
    trained_on = _training_data(model)
    warning = " ".join(filter(None, (overlap_warning(corpus, train, split, other) for other, train in trained_on)))
    if warning or is_for_training(split) or any(other.folder.samefile(corpus.folder) for other, _ in trained_on):
        return warning or None
    return overlap_warning(corpus, [name for name in corpus.splits if name != split and not is_held_out(name)], split)


def _training_data(model: Path) -> list[tuple[Corpus, list[str]]]:
    """Those of a run's prepared folders that can still be found, each with its training splits."""
    found = []
    with suppress(InputError, OSError, yaml.YAMLError, LookupError, TypeError):
        data = yaml.safe_load(read_text(Path(model_input(model).name) / RUN_SETTINGS))["data"]
        folders, splits = ([data[key]] if isinstance(data[key], str) else data[key] for key in ("dir", "train"))
        for corpus in (Corpus(Path(folder)) for folder in folders if Path(folder).is_dir()):
            if train := [split for split in splits if split in corpus.splits]:
                found.append((corpus, train))
    return found
