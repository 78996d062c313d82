"""The rule for every command that writes.

A command replaces a file only if the same command wrote it, from the same source, and nobody has changed it since.
It refuses any other before the work starts. The evidence is a hidden record in the output folder::

    outputs = Outputs(folder, "export")
    outputs.claim(names, Origin([Input(model)]))  # raises InputError, naming the file
    with outputs.replacing() as scratch:
        ...  # write those names into scratch; they arrive together or not at all
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from asr.core.errors import InputError
from asr.core.transaction import Transaction, recover

RECORD = ".asr-written.jsonl"


class Input(NamedTuple):
    """Something that a result is made from. With a digest of its contents, it is still known after it has moved."""

    name: Path | str  # a string is a name that is no path, such as a Hugging Face id
    digest: str | None = None


class Origin(NamedTuple):
    """The source of a file. An index that several sources share has no inputs."""

    inputs: Sequence[Input] = ()
    settings: str = ""  # a change of these makes a result stale, but is no change of source


class Status(Enum):
    ABSENT = auto()
    DONE = auto()  # ours, from the same contents and settings
    STALE = auto()  # ours and from the same source, which may have changed since
    OTHER_SOURCE = auto()
    EDITED = auto()  # ours once, and changed by someone since
    FOREIGN = auto()


@dataclass(frozen=True)
class _RecordedInput:
    name: str  # relative to the folder, so that the two can move together
    place: str  # a digest of the absolute path, so that the folder can move alone, and be published
    digest: str | None

    def is_same_source(self, other: "_RecordedInput") -> bool:
        return self.name == other.name or self.place == other.place or self.has_same_contents(other)

    def has_same_contents(self, other: "_RecordedInput") -> bool:
        return self.digest is not None and self.digest == other.digest


@dataclass(frozen=True)
class _Entry:
    """One line of the record."""

    file: str
    digest: str
    command: str
    inputs: list[_RecordedInput]
    settings: str


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def text_digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(f"{part}\n".encode(errors="backslashreplace"))
    return digest.hexdigest()[:32]


class Outputs:
    """The files that `asr COMMAND` writes into `folder`. Names are relative to it.

    `replace` is the user's consent to replace results from another source. It never extends to a file that someone
    else wrote or changed. `recognise` judges a file that the record lacks, since release 0.1 kept none.
    """

    def __init__(
        self,
        folder: Path,
        command: str,
        replace: bool = False,
        recognise: Callable[[str], Status] = lambda name: Status.FOREIGN,
    ) -> None:
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"{nearest} is not a folder")
        self.folder = folder
        self.command = command
        self.replace = replace
        self.elsewhere = "a new or empty folder"  # what a refusal advises
        self._nearest = nearest
        self._recognise = recognise
        self._claimed: dict[str, Origin] = {}
        self._entries: dict[str, list[_Entry]] = {}
        self._bytes_read = 0
        recover(folder)
        self._read_record()

    def is_recorded(self, name: str) -> bool:
        return name in self._entries

    def status(self, name: str, origin: Origin) -> Status:
        path = self.folder / name
        if not os.path.lexists(path):
            return Status.ABSENT
        if not path.is_file():
            return Status.FOREIGN
        if name not in self._entries:
            return self._recognise(name)
        digest = file_digest(path)
        entry = next((entry for entry in reversed(self._entries[name]) if entry.digest == digest), None)
        if entry is None:
            return Status.EDITED
        if entry.command != self.command:
            return Status.FOREIGN
        inputs = [self._as_recorded(item) for item in origin.inputs]
        if len(inputs) != len(entry.inputs) or not all(map(_RecordedInput.is_same_source, inputs, entry.inputs)):
            return Status.OTHER_SOURCE
        is_unchanged = all(map(_RecordedInput.has_same_contents, inputs, entry.inputs))
        return Status.DONE if is_unchanged and entry.settings == origin.settings else Status.STALE

    def was_made_from(self, name: str, item: Input) -> bool:
        """Whether the last version that was written of this file came from these very contents."""
        return any(map(self._as_recorded(item).has_same_contents, self._entries[name][-1].inputs))

    def claim(self, names: Iterable[str], origin: Origin) -> None:
        """Announce files that `replacing` will write or remove, and refuse those that it may not."""
        if not os.access(self._nearest, os.W_OK):
            raise InputError(f"cannot write to {self._nearest}: permission denied")
        for name in names:
            self._require(name, origin)
            self._claimed[name] = origin

    def claim_folder(self, names: Sequence[str], origin: Origin) -> None:
        """For a result that is the whole folder: whatever else is visible there must be an earlier one's too."""
        present = sorted(path.name for path in self.folder.glob("[!.]*"))
        self.claim(dict.fromkeys([*names, *present]), origin)

    @contextmanager
    def replacing(self, names: Sequence[str] | None = None) -> Iterator[Path]:
        """Yields a scratch folder. Its files then replace all claimed files, or just `names`, in one step.

        A claimed file that was not written is removed. The first is absent while the others change, so it should be
        the one that readers open first. Other commands that write to the folder wait until the block ends.
        """
        names = list(self._claimed if names is None else names)
        with Transaction(self.folder) as transaction:
            yield transaction.scratch
            self._read_record()
            for name in names:  # the work may have taken hours
                self._require(name, self._claimed[name])
            written = [name for name in names if (transaction.scratch / name).exists()]
            entries = [self._entry(name, file_digest(transaction.scratch / name)) for name in written]
            transaction.commit(names, finish=lambda: self._append(entries))

    def adopt(self, name: str, origin: Origin, contents: bytes) -> None:
        """Record that we would have written `contents` there. If the file differs, it counts as edited."""
        self._claimed[name] = origin
        with Transaction(self.folder):
            self._append([self._entry(name, hashlib.sha256(contents).hexdigest()[:32])])

    def refusal(self, name: str, status: Status) -> InputError:
        path = self.folder / name
        if status is Status.OTHER_SOURCE:
            inputs = self._entries[name][-1].inputs if name in self._entries else []
            source = f" ({', '.join(map(self._describe, inputs))})" if inputs else ""
            return InputError(f"{path} comes from another source{source}; choose {self.elsewhere}, or add --replace")
        if status is Status.EDITED:
            return InputError(f"{path} has been changed since it was written; move it away or choose {self.elsewhere}")
        return InputError(f"{path} was not written by `asr {self.command}`; move it away or choose {self.elsewhere}")

    def _require(self, name: str, origin: Origin) -> None:
        status = self.status(name, origin)
        if status in (Status.FOREIGN, Status.EDITED) or (status is Status.OTHER_SOURCE and not self.replace):
            raise self.refusal(name, status)

    def _as_recorded(self, item: Input) -> _RecordedInput:
        if isinstance(item.name, str):
            return _RecordedInput(name=item.name, place=item.name, digest=item.digest)
        name = absolute = os.path.realpath(item.name)
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            name = os.path.relpath(absolute, os.path.realpath(self.folder))
        return _RecordedInput(name=name, place=text_digest([absolute]), digest=item.digest)

    def _describe(self, item: _RecordedInput) -> str:
        return item.name if item.name == item.place else os.path.realpath(self.folder / item.name)

    def _entry(self, name: str, digest: str) -> _Entry:
        origin = self._claimed[name]
        inputs = [self._as_recorded(item) for item in origin.inputs]
        return _Entry(file=name, digest=digest, command=self.command, inputs=inputs, settings=origin.settings)

    def _read_record(self) -> None:
        """Reads only what is new, so that writing many files one by one takes linear time."""
        with suppress(FileNotFoundError), (self.folder / RECORD).open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                self._bytes_read += len(line)
                with suppress(ValueError, TypeError, KeyError):  # a line that a crash cut short proves nothing
                    fields = json.loads(line)
                    fields["inputs"] = [_RecordedInput(**item) for item in fields["inputs"]]
                    self._entries.setdefault(fields["file"], []).append(_Entry(**fields))

    def _append(self, entries: list[_Entry]) -> None:
        new = [entry for entry in entries if [entry] != self._entries.get(entry.file, [])[-1:]]
        # Each line starts with its line break, so that it never continues one that was cut short.
        lines = "".join("\n" + json.dumps(asdict(entry)) for entry in new)
        record = self.folder / RECORD
        size = record.stat().st_size if record.exists() else 0
        try:
            with record.open("ab") as file:
                file.write(lines.encode())
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            if size:
                os.truncate(record, size)
            else:
                record.unlink(missing_ok=True)
            raise


class OutputFile:
    """The same rule for a command whose result is one file. Making this claims it."""

    def __init__(
        self,
        path: Path,
        command: str,
        origin: Origin,
        replace: bool = False,
        is_ours: Callable[[Path], bool] = lambda path: False,
    ) -> None:
        """`is_ours` judges a file that the record lacks."""
        self.path = path
        self._outputs = Outputs(
            path.parent, command, replace, recognise=lambda _: Status.STALE if is_ours(path) else Status.FOREIGN
        )
        self._outputs.elsewhere = "another name"
        self._outputs.claim([path.name], origin)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yields the scratch path to write."""
        with self._outputs.replacing() as scratch:
            yield scratch / self.path.name
