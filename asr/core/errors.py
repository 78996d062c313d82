"""The one exception that means "the input is wrong", as opposed to a bug."""

from collections.abc import Collection
from itertools import islice


class InputError(ValueError):
    """Bad input from the user. The message names the file, utterance or setting, and the cause."""


def name_some(names: Collection[object], limit: int = 5) -> str:
    """The first few of `names` for a message, and how many are left out."""
    shown = ", ".join(map(str, islice(names, limit)))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
