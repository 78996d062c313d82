"""The one exception that means "the input is wrong", as opposed to a bug."""

from collections.abc import Callable, Collection
from itertools import islice
from typing import Any


class InputError(ValueError):
    """Bad input from the user. The message names the file, utterance or setting, and the cause."""


def name_some(names: Collection[Any], limit: int = 5, show: Callable[[Any], str] = str) -> str:
    """The first few of `names` for a message, and how many are left out."""
    shown = ", ".join(map(show, islice(names, limit)))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
