"""Checks settings against the schema, and words each refusal."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from difflib import SequenceMatcher
from functools import cache
from typing import Annotated, Any, NamedTuple, NoReturn, get_args, get_origin, get_type_hints

from asr.core.errors import InputError
from asr.settings.rules import OBJECT, Rule
from asr.settings.schema import ByTarget

OTHER_NAMES = {  # what other toolkits call a setting, where no likeness of spelling would find ours
    "learning_rate": "lr",
    "batch_size": "batch_seconds",
    "max_duration": "batch_seconds",
    "gpus": "devices",
    "world_size": "devices",
    "depth": "layers",
    "d_model": "dim",
    "width": "beam",
    "overfit_batches": "limit_train_batches",
    "fast_dev_run": "max_steps",
    "enable_checkpointing": "every_n_steps",
    "default_root_dir": "dir",
}


class Setting(NamedTuple):
    """A field of the schema. It holds a value under a `Rule`, or a group: a dataclass, or one chosen `ByTarget`."""

    kind: Rule | ByTarget | type
    optional: bool


def check_settings(schema: type, settings: Mapping[str, Any]) -> None:
    """Refuse the first key of `settings` that is unknown or missing, or whose value is wrong."""
    _check_group(schema, schema, settings, "")


def _check_group(root: type, group: type, values: Mapping[str, Any], prefix: str) -> None:
    fields = _fields(group)
    for name, value in values.items():
        key = f"{prefix}{name}"
        if name not in fields:
            while isinstance(value, Mapping) and value:  # +a.b.c=1 makes every level on its way
                name, value = next(iter(value.items()))
                key += f".{name}"
            refuse_key(root, key)
        kind, optional = fields[name]
        if isinstance(kind, Rule):
            if not (kind.allows(value) or (optional and value is None)):
                refuse_value(root, key, value)
        elif not isinstance(value, Mapping) or (isinstance(kind, ByTarget) and not OBJECT.allows(value)):
            refuse_value(root, key, value)
        elif inner := kind.schemas.get(str(value["_target_"])) if isinstance(kind, ByTarget) else kind:
            _check_group(root, inner, value, f"{key}.")
    if missing := [name for name in fields if name not in values and not hasattr(group, name)]:  # or has a default
        raise InputError(f"missing setting: give {prefix}{missing[0]}=...")


def refuse_key(schema: type, key: str) -> NoReturn:
    """Say that no setting is called `key`, and which is nearest."""
    known = dict(_all_settings(schema))
    if key in known:  # then it belongs to another choice of its group
        group = key.rpartition(".")[0]
        remedy = "add decoder=modified_beam" if group == "decoder" else f"choose another {group.replace('.', '/')}"
        if group.startswith("model."):
            remedy += f", or write +{key} if a class of your own takes it"
        raise InputError(f"{key} is no setting of the chosen {group}; {remedy}")
    nearest = max(known, key=lambda candidate: _likeness(key, candidate))
    raise InputError(f"unknown config key '{key}'; the nearest is {nearest}")


def refuse_value(schema: type, key: str, value: Any) -> NoReturn:
    """Say what `key` must be."""
    setting = dict(_all_settings(schema)).get(key)
    if setting is None:
        refuse_key(schema, key)
    if not isinstance(setting.kind, Rule):
        raise InputError(f"{key} is a group of settings, so it cannot be {value}; set its keys, as {key}.KEY=VALUE")
    shown = "null" if value is None else value
    raise InputError(f"{key} must be {setting.kind.words}{', or null' * setting.optional}; got {shown!s:.80}")


def _likeness(key: str, candidate: str) -> float:
    """The last words count most, and the groups decide between equals."""
    group, _, name = key.rpartition(".")
    other_group, _, other_name = candidate.rpartition(".")
    names = SequenceMatcher(None, OTHER_NAMES.get(name, name).lower()[:100], other_name).ratio()
    return names + SequenceMatcher(None, group[:100], other_group).ratio() / 3


def _all_settings(group: type, prefix: str = "") -> Iterator[tuple[str, Setting]]:
    """By dotted key, for every choice of every group."""
    for name, setting in _fields(group).items():
        yield prefix + name, setting
        if not isinstance(setting.kind, Rule):
            for inner in setting.kind.schemas.values() if isinstance(setting.kind, ByTarget) else [setting.kind]:
                yield from _all_settings(inner, f"{prefix}{name}.")


@cache
def _fields(group: type) -> dict[str, Setting]:
    return {name: _setting(hint) for name, hint in get_type_hints(group, include_extras=True).items()}


def _setting(hint: Any) -> Setting:
    if hint is Any:
        return Setting(Rule("anything", lambda _: True), optional=True)
    if get_origin(hint) is Annotated:
        return Setting(get_args(hint)[1], optional=False)
    if isinstance(hint, type) and is_dataclass(hint):
        return Setting(hint, optional=False)
    return _setting(get_args(hint)[0])._replace(optional=True)  # X | None
