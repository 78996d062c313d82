"""Conformer transducers: train, decode, export. Heavy libraries load only when they are needed."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from asr.core.errors import InputError
from asr.core.trust import trusting

if TYPE_CHECKING:
    from asr.inference import Recognizer

__all__ = ["InputError", "load"]


def load(
    model: str | PathLike[str], overrides: Sequence[str] = (), device: str | None = None, trust: Sequence[str] = ()
) -> Recognizer:
    """Open a run folder, checkpoint, model folder, exported folder or Hugging Face id.

    `overrides` choose the search, as on the command line: ``["decoder=modified_beam", "decoder.beam=8"]``.
    `trust` names the modules of your own whose classes the model may use.
    """
    from asr.inference import open_recognizer

    with trusting(trust):
        return open_recognizer(Path(model), overrides, device)


def __getattr__(name: str) -> ModuleType:
    if name == "losses":
        return importlib.import_module("asr.losses")
    raise AttributeError(f"module 'asr' has no attribute '{name}'")
