"""The mean of several models' weights, as a new model folder."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from asr.core.errors import InputError
from asr.core.ownership import Origin, Outputs
from asr.store import model_input, open_model
from asr.store.checkpoint import CHECKPOINTS, load_checkpoint, step_checkpoints
from asr.store.model_folder import CONFIG, TOKENIZER, StoredModel, save_folder
from asr.store.shards import WEIGHTS


def average_models(paths: Sequence[Path], out: Path, last: int | None = None, replace: bool = False) -> Sequence[Path]:
    """One run folder stands for its `last` checkpoints, each with its own step's weights. Returns what was read."""
    if out.resolve() in [path.resolve() for path in paths]:
        raise InputError(f"{out} is one of the models to average; the last argument must be a new or empty folder")
    outputs = Outputs(out, "average", replace)
    outputs.claim_folder([WEIGHTS, CONFIG, TOKENIZER], Origin([model_input(path) for path in paths]))
    steps = step_checkpoints(paths[0] / CHECKPOINTS) if len(paths) == 1 else []
    if last is not None and not 1 <= last <= len(steps):
        raise InputError(f"--last {last} needs one run folder that keeps as many checkpoints; found {len(steps)}")
    paths = steps[-(last or 0) :] or paths

    def read(path: Path) -> StoredModel:
        return dataclasses.replace(load_checkpoint(path), average=None).model() if steps else open_model(path)

    first = read(paths[0])
    sums = {name: weight.double() for name, weight in first.weights.items()}
    for path in paths[1:]:
        other = read(path)
        if other.tokenizer.proto != first.tokenizer.proto or _architecture(other) != _architecture(first):
            raise InputError(f"{path} has another tokenizer or architecture than {paths[0]}")
        for name, weight in other.weights.items():
            sums[name] += weight
    mean = {name: (total / len(paths)).to(first.weights[name].dtype) for name, total in sums.items()}
    with outputs.replacing() as scratch:
        scratch.rmdir()
        save_folder(dataclasses.replace(first, weights=mean), scratch)
    return paths


def _architecture(model: StoredModel) -> tuple[object, ...]:
    return model.config | {"utterance_seconds": None}, {name: weight.shape for name, weight in model.weights.items()}
