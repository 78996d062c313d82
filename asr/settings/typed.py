"""Checked settings as the schema's dataclasses, which are what the jobs pass around."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_type_hints

Settings = TypeVar("Settings")


def typed(schema: type[Settings], values: Mapping[str, Any]) -> Settings:
    """`values`, which have passed `check_settings`, as a `schema`. A group chosen by its `_target_` stays a dict."""
    settings = object.__new__(schema)
    for name, kind in get_type_hints(schema).items():
        is_group = isinstance(kind, type) and is_dataclass(kind)
        setattr(settings, name, typed(kind, values[name]) if is_group else values[name])
    return settings
