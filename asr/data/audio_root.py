"""Finding a split's audio after it, its prepared folder, or both have moved."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)

SETTING = "ASR_AUDIO_ROOT"
LANDMARKS = 4


@dataclass(frozen=True)
class AudioRoot:
    """The folder that holds all of a split's audio."""

    absolute: str  # ends in a separator
    relative: str | None  # from the prepared folder
    landmarks: dict[str, int | None]  # a few files in it and their sizes, which tell it from a corpus with like names

    @classmethod
    def of(cls, root: str, folder: Path, landmarks: dict[str, int | None]) -> "AudioRoot":
        relative = None
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            relative = os.path.relpath(os.path.realpath(root), os.path.realpath(folder))
        return cls(root, relative, landmarks)

    def find(self, folder: Path) -> str:
        """Where it is now, for the prepared `folder`. The result ends in a separator."""
        matches = {place: self._matches(place) for place in self._places(folder)}
        best = max(matches, key=matches.__getitem__)
        if not matches[best]:
            log.warning(
                "the audio of %s is not in %s; if it has moved, set %s to its folder", folder, self.absolute, SETTING
            )
            return self.absolute
        if os.path.realpath(best) == os.path.realpath(self.absolute):
            return self.absolute
        return os.path.join(best, "")  # noqa: PTH118

    def _places(self, folder: Path) -> Iterator[str]:
        """In order of preference. The setting may name the root's new place, or that of any folder above it."""
        parts = Path(self.absolute).parts[1:]
        for given in filter(None, os.environ.get(SETTING, "").split(os.pathsep)):
            for first in range(len(parts) + 1):
                yield str(Path(given).expanduser().absolute().joinpath(*parts[first:]))
        if self.relative is not None:
            yield os.path.realpath(folder / self.relative)
        yield self.absolute

    def _matches(self, place: str) -> int:
        count = 0
        for name, size in self.landmarks.items():
            with suppress(OSError):
                count += size in (Path(place, name).stat().st_size, None)
        return count
