"""What every reader of users' own listings shares: a row becomes an utterance, or is set aside with its cause."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from asr.audio.lhotse_cuts import audio_sources
from asr.core.errors import InputError
from asr.core.records import ByteRange, Channel, ParquetCell, Utterance
from asr.data.sources import Rejected, Source
from asr.data.splits import SPLIT_NAMES

MAX_CHARACTERS = 100_000  # in one transcript: about two hours of speech


def split_named(path: Path) -> str:
    """The split that a name such as `test_manifest.json` or `test/manifest.json` speaks of, or else train."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would follow a link to another name)
    words = re.split(r"[^a-z]+", path.name.lower())
    # Any project's folder may have "test" in its name, so a folder counts only if it says no more than that.
    if folder := re.fullmatch(r"([a-z]+?)([-_ ]?(clean|other|set|data|\d+))*", path.parent.name.lower()):
        words.append(folder[1])
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")


class Listing:
    """The rows of the table or manifest `path`. Those that name no split of their own go to `split`."""

    def __init__(self, path: Path, split: str) -> None:
        self.path = path
        self.folder = path if path.is_dir() else path.parent
        self.split = split
        self.rows: list[tuple[str, Utterance]] = []
        self.rejected: list[Rejected] = []
        self._base: Path | None = None

    @contextmanager
    def row(self, where: str, split: str | None = None) -> Iterator[None]:
        """A fault inside this block rejects the row and no more."""
        try:
            yield
        except KeyError as error:
            self.rejected.append(Rejected(split or self.split, where, f"it has no {error}"))
        except InputError as error:
            self.rejected.append(Rejected(split or self.split, where, str(error)))
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
            self.rejected.append(Rejected(split or self.split, where, f"a field has the wrong form ({error})"))

    def add(
        self,
        audio: str,
        text: str,
        key: str | None = None,
        start: float | None = None,
        duration: float | None = None,
        speaker: object = None,
        channel: Channel = None,
        split: str | None = None,
        member: ByteRange | ParquetCell | None = None,
        cut: str | None = None,
    ) -> None:
        """With no `start` the utterance is the whole file. With a `start` and no `duration` it runs to the end."""
        if not (isinstance(audio, str) and audio.strip()) or "\0" in audio:
            raise InputError("it names no audio file")
        if not isinstance(text, str):
            raise InputError(f"its transcript is {text}, not text")
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"its transcript has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
        if start is not None and duration is not None and not duration > 0:
            raise InputError(f"its segment ends at or before its start of {start:g} s")
        f"{audio}{text}{key}{speaker}".encode()  # JSON can hold half a character, which cannot be stored
        utterance = Utterance(
            id="_".join((key or "").split()),
            audio=audio.strip(),
            text=text,
            duration=math.inf if duration is None else duration,
            start=start,
            speaker=None if speaker in (None, "") else str(speaker),
            channel=channel,
            member=member,
            cut=cut,
        )
        self.rows.append((split or self.split, utterance))

    def choose_base(self, names: Iterable[str]) -> None:
        """Find the folder that relative paths start at: the one that holds the most of them.

        All rows share it, or a missing file could be replaced by another of the same name.
        """
        relative = [name for name in set(names) if not Path(name).is_absolute()]
        most = -1
        for base in (self.folder, self.folder / "clips", Path()):  # Common Voice keeps its audio in clips/
            found = sum(map(os.path.isfile, (_locate(base, name) for name in relative)))
            if found > most:
                self._base = base
                most = found
            if found == len(relative):
                break

    def locate(self, audio: str) -> str:
        return _locate(self._base or self.folder, audio)

    def source(self) -> Source:
        """A row with no id is named after its file, with as much of the path as tells the files apart."""
        names = {utterance.audio for _, utterance in self.rows}
        if self._base is None:
            self.choose_base(names)
        files = {name: self.locate(name) for name in names}
        stems = Counter(Path(audio).stem for audio in set(files.values()))
        splits: dict[str, list[Utterance]] = {}
        for split, utterance in self.rows:
            audio = files[utterance.audio]
            key = utterance.id
            if not key:
                stem = Path(audio).stem
                name = stem if stems[stem] == 1 else os.path.relpath(audio, self.folder)
                channel = "" if utterance.channel is None else f"-ch{utterance.channel}"
                time = "" if utterance.start is None else f"-{utterance.start * 1000:08.0f}"
                key = "_".join(name.split()) + channel + time
            cut = utterance.cut and self._with_paths_from(Path(audio).parent, utterance.cut)
            splits.setdefault(split, []).append(utterance._replace(id=key, audio=audio, cut=cut))
        return Source(splits, rejected=self.rejected, path=self.path)

    def _with_paths_from(self, folder: Path, cut: str) -> str:
        """So that the cut's files can move together."""
        fields = json.loads(cut)
        for source in audio_sources(fields):
            file = Path(self.locate(source["source"]))
            source["source"] = os.path.relpath(Path(os.path.realpath(file.parent), file.name), os.path.realpath(folder))
        return json.dumps(fields)


def _locate(base: Path, audio: str) -> str:
    """A backslash separates folders, unless a file has that very name."""
    path = str(base / os.path.expanduser(audio))  # noqa: PTH111 (Path raises on an unknown user)
    if "\\" in audio and not os.path.isfile(path):  # noqa: PTH113 (Path raises on a long name)
        return str(base / audio.replace("\\", "/"))
    return path
