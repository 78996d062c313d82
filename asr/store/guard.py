"""What a stored config may hold.

Hydra imports any `_target_` and evaluates any interpolation, wherever in a config it finds one. So a config is checked
as it is read, before any of it can be merged into the settings of a run.
"""

import math
from typing import Any

from asr import models
from asr.core.errors import InputError
from asr.core.trust import is_trusted_class, module_of
from asr.settings.compose import targets, walk

MODEL_CLASSES = [f"asr.models.{name}" for name in models.__all__]  # a prefix would be no guard: asr.models.x.torch
MODEL_PARTS = ("frontend", "encoder", "predictor", "joint")


def check_plain(config: Any, source: object) -> None:
    """Refuse all but dicts, lists, numbers, booleans, nulls, and text with no interpolation."""
    for node in walk(config, source):
        if isinstance(node, str) and ("${" in node or node == "???"):
            raise InputError(f"{source} holds the interpolation '{node}', which a stored config may not")
        if not isinstance(node, dict | list | tuple | str | int | float | None):
            raise InputError(f"{source} holds a {type(node).__name__} in its config, where only plain values may be")


def check_model_config(config: Any, source: object) -> None:
    """Refuse a `model` group that is not plain, that lacks a part, or that names a class that is not trusted."""
    check_model_shape(config, source)
    check_classes(config, source)


def check_model_shape(config: Any, source: object) -> None:
    check_plain(config, source)
    for part in (*MODEL_PARTS, "topology"):
        if not (isinstance(config, dict) and isinstance(config.get(part), dict)):
            raise InputError(f"{source} describes no model: it has no {part}")
    seconds = config.get("utterance_seconds")
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise InputError(f"{source} gives utterance_seconds as '{seconds}', which is no length")


def check_classes(config: Any, source: object) -> None:
    for target in targets(config, source):
        if target not in MODEL_CLASSES and not is_trusted_class(target):
            raise InputError(
                f"{source} names _target_ '{target}', which is not a class of asr.models; refused. If it is a class "
                f"in code that you trust, give --trust {module_of(target)}, or trust=[...] to asr.load"
            )


def own_modules(model: dict[str, Any]) -> set[str]:
    """The user's modules in a `model` group that they have composed themselves, and so trust."""
    return {module_of(target) for target in targets(model, "the config") if not target.startswith("asr.")}
