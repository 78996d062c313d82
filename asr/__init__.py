"""Conformer transducers: train, decode, export. Heavy libraries load only when they are needed."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from asr.core.errors import InputError

if TYPE_CHECKING:
    from asr.inference import Recognizer

__all__ = ["InputError", "load"]


def load(model: str | PathLike[str], overrides: Sequence[str] = (), device: str | None = None) -> Recognizer:
    """Open a run folder, checkpoint, model folder, exported folder or Hugging Face id.

    `overrides` choose the search, as on the command line: ``["decoder=modified_beam", "decoder.beam=8"]``.
    """
    from asr.inference import open_recognizer

    return open_recognizer(Path(model), overrides, device)


def __getattr__(name: str) -> ModuleType:
    if name == "losses":
        return importlib.import_module("asr.losses")
    raise AttributeError(f"module 'asr' has no attribute '{name}'")
