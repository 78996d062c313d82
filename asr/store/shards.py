"""Weights in one safetensors file, or in several with an index, as Hugging Face stores large models."""

import json
from pathlib import Path

import safetensors.torch
from torch import Tensor

from asr.core.errors import InputError
from asr.core.files import read_text

WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"
WEIGHT_PATTERNS = [WEIGHTS, INDEX, "model-*-of-*.safetensors"]


def is_sharded(folder: Path) -> bool:
    return (folder / INDEX).is_file() and not (folder / WEIGHTS).is_file()


def has_all_weights(folder: Path) -> bool:
    return all(path.is_file() for path in _weight_files(folder))


def load_weights(folder: Path) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for path in _weight_files(folder):
        if not path.is_file():
            raise InputError(f"{path} is missing; if a download broke off, run the command again")
        try:
            weights |= safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged: {error}") from None
    return weights


def _weight_files(folder: Path) -> list[Path]:
    if not is_sharded(folder):
        return [folder / WEIGHTS]
    try:
        names = sorted(set(json.loads(read_text(folder / INDEX))["weight_map"].values()))
        if all(Path(name).name == name for name in names):
            return [folder / name for name in names]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / INDEX} is damaged: {error!r}") from None
    raise InputError(f"{folder / INDEX} names files outside its folder; refused")
