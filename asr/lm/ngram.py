"""A back-off n-gram model from an ARPA file, over words or over the recogniser's own pieces.

A large file is converted once, into the user's cache folder. Its tables are then mapped into memory, so they load at
once and all processes on a machine share them.
"""

import hashlib
import logging
import os
import shutil
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock

from asr.core.files import atomic
from asr.lm.tables import BEGIN_UNIT, EMPTY, FIRST_UNIGRAM, MARKS, UNKNOWN_UNIT, Tables, score

log = logging.getLogger(__name__)

CACHED_FROM_BYTES = 4_000_000  # a smaller file is read in a fraction of a second
LAYOUT = 1  # of a converted LM; raise it when `Tables` changes
UNITS_FILE = "units.txt"


class NGram:
    """Scores are natural logarithms. A history is a row of `tables`."""

    def __init__(self, path: Path) -> None:
        is_large = path.stat().st_size >= CACHED_FROM_BYTES
        self.spellings, self.tables = _through_cache(path) if is_large else _convert(path)
        for column in self.tables:
            column.flags.writeable = False  # as mapped ones are, so that kernels are compiled only once
        has_histories = len(self.tables.backoff) > FIRST_UNIGRAM
        self.start = FIRST_UNIGRAM + BEGIN_UNIT if has_histories else EMPTY

    @property
    def vocabulary(self) -> list[str]:
        """The units apart from marks such as <s>, sorted."""
        return self.spellings.split("\n")[len(MARKS) : -1]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {unit: number for number, unit in enumerate([*MARKS, *self.vocabulary])}

    def knows(self, unit: str) -> bool:
        return unit in self._numbers

    def score(self, history: int, unit: str) -> tuple[float, int]:
        """The log-probability of `unit` after `history`, and as much of the new history as can still matter."""
        return score(self.tables, history, self._numbers.get(unit, UNKNOWN_UNIT))


def _convert(path: Path) -> tuple[str, Tables]:
    """All units by number, each with a newline after it, and the tables."""
    from asr.lm.reading import read_arpa  # it loads Arrow, which a converted LM does not need

    units, tables = read_arpa(path)
    return "\n".join([*units, ""]), tables


def _through_cache(path: Path) -> tuple[str, Tables]:
    """Each ARPA file has a folder in the cache, with one entry that is named after the file's size and times."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "asr-transducer/lm"
    folder = cache / hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
    status = path.stat()
    entry = folder / f"{LAYOUT}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    if mapped := _map(entry):
        return mapped

    converted = None
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):  # of several processes, one converts and the others wait
            if mapped := _map(entry):
                return mapped
            log.info("converting %s, once, into %s", path, folder)
            converted = _convert(path)
            shutil.rmtree(folder, ignore_errors=True)
            _store(entry, *converted)
    except OSError as error:
        converted = converted or _convert(path)
        log.warning("%s will be converted again at each start (%s); set XDG_CACHE_HOME to another folder", path, error)
    return _map(entry) or converted


def _store(entry: Path, spellings: str, tables: Tables) -> None:
    with atomic(entry) as scratch:
        scratch.mkdir()
        (scratch / UNITS_FILE).write_bytes(spellings.encode())
        for name, column in tables._asdict().items():
            np.save(scratch / f"{name}.npy", column)


def _map(entry: Path) -> tuple[str, Tables] | None:
    """None if the entry is absent, or if a file of it is missing or cut short."""
    try:
        spellings = (entry / UNITS_FILE).read_bytes().decode()
        tables = Tables(*(np.asarray(np.load(entry / f"{name}.npy", mmap_mode="r")) for name in Tables._fields))
    except (OSError, ValueError, EOFError):
        return None
    return (spellings, tables) if spellings.count("\n") == tables.successors[EMPTY + 1] - FIRST_UNIGRAM else None
