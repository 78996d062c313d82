"""Changing several files of a folder wholly or not at all."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

WORK = ".asr.partial"


class Transaction:
    """A context that holds the folder's lock. Write new files under `scratch`, then call `commit`.

    While files are being swapped, a journal lists the new ones and the old ones are kept. An error undoes the swap at
    once. After a kill or a power cut, the next transaction on the folder does.
    """

    def __init__(self, folder: Path) -> None:
        import filelock  # slow to import, and most calls of `asr score` write nothing

        self.folder = folder
        self._work = folder / WORK
        self.scratch = self._work / "new"
        self._old = self._work / "old"
        self._journal = self._work / "journal.json"
        self._lock = filelock.FileLock(self._work / "lock")
        self._created = [path for path in (folder, *folder.parents) if not path.exists()]

    def __enter__(self) -> "Transaction":
        self._work.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()
        self._clear()
        self.scratch.mkdir()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and error.strerror:  # name the file that the user asked for
            error.filename = str(error.filename or self.folder).replace(str(self.scratch), str(self.folder))
        try:
            self._clear()
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()
        finally:
            self._lock.release()
        with suppress(OSError):  # a folder that holds anything stays
            for folder in (self._work, *self._created):
                folder.rmdir()

    def commit(self, names: Sequence[str], finish: Callable[[], None]) -> None:
        """Replace each of `names` by its new version, or remove it if it has none, and then call `finish`.

        The first name leaves first and arrives last.
        """
        new = [name for name in names if (self.scratch / name).exists()]
        self._journal.write_text(json.dumps(new))
        for path in (self._journal, *(self.scratch / name for name in new)):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        for name in names:
            if os.path.lexists(self.folder / name):
                _move(self.folder / name, self._old / name)
        for name in reversed(new):
            _move(self.scratch / name, self.folder / name)
        finish()
        self._journal.unlink()

    def _clear(self) -> None:
        """Undo a swap that did not finish, and drop the scratch files. It may itself be interrupted and run again."""
        if self._journal.exists():
            for name in self._journalled():
                if not (self.scratch / name).exists() and (self.folder / name).exists():
                    _move(self.folder / name, self.scratch / name)
            for path in [path for path in self._old.rglob("*") if not path.is_dir()]:
                _move(path, self.folder / path.relative_to(self._old))
            self._journal.unlink()
        for folder in (self.scratch, self._old):
            shutil.rmtree(folder, ignore_errors=True)

    def _journalled(self) -> list[str]:
        try:
            names = json.loads(self._journal.read_text())
        except ValueError:  # it was cut short, so no file had moved yet
            return []
        return [name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts]


def recover(folder: Path) -> None:
    """Put `folder` back as it was, if a command was killed while changing it."""
    if (folder / WORK).exists():
        with Transaction(folder):
            pass


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
