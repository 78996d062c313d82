"""The progress bar of long work."""

import sys
from collections.abc import Iterable
from typing import Any, TextIO

from tqdm import tqdm

DELAY_SECONDS = 2  # shorter work shows none


class _Bar(tqdm):
    def update(self, n: float = 1) -> bool | None:
        """A total can be an estimate, and tqdm warns if it is passed."""
        return super().update(min(n, self.total - self.n) if self.total else n)


def progress_bar(items: Iterable[Any] | None, label: str | None, **options: Any) -> tqdm:
    """It redraws seldom when stderr is a log."""
    return _Bar(items, label, delay=DELAY_SECONDS, mininterval=0.1 if sys.stderr.isatty() else 5, **options)


def audio_bar(label: str | None, seconds: float, **options: Any) -> tqdm:
    """It counts seconds of audio, since clips differ in length. A total of 0 is unknown."""
    return progress_bar(None, label, total=seconds or None, unit=" s", unit_scale=True, leave=False, **options)


def print_beside(bar: tqdm, text: str, file: TextIO) -> None:
    if file.isatty() and bar.format_dict["elapsed"] > DELAY_SECONDS:
        bar.clear()
    print(text, end="", file=file, flush=True)
