"""`asr transcribe --out`: one file for each recording, so that the same command resumes."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rapidfuzz.distance import Indel

from asr.core.errors import InputError, name_some
from asr.core.files import write_text
from asr.core.ownership import Input, Origin, Outputs, Status, file_digest, text_digest
from asr.store import model_digest, model_input

log = logging.getLogger(__name__)

SAME_WORDS = 0.8  # a corrected transcript keeps more of its words than this, and another recording's far fewer


class Recording(NamedTuple):
    audio: str  # the file, as it is shown to the user
    relative: Path  # its path below the folder that the user named, or else its name


class TranscriptFolder:
    """The folder that transcripts go to.

    A file counts as done only if it was made from the same audio. One that someone has changed is never replaced.
    """

    def __init__(self, folder: Path, output_format: str, replace: bool) -> None:
        self._folder = folder
        self._suffix = "txt" if output_format == "text" else output_format
        self._outputs = Outputs(folder, "transcribe", replace)
        self._unrecorded: dict[str, Origin] = {}  # files that are there already, with no record of their source

    def claim(self, recordings: Sequence[Recording], model: Path, overrides: Sequence[str]) -> list[Recording]:
        """The recordings that are still to do. Raises `InputError` if one's file may not be replaced."""
        model_source = model_input(model)._replace(digest=model_digest(model))
        settings = settings_digest(overrides)
        to_do = []
        done = []
        for name, recording in self._by_file_name(recordings).items():
            audio_source = Input(Path(recording.audio), _digest_of(recording.audio))
            origin = Origin([audio_source, model_source], settings)
            status = self._outputs.status(name, origin)
            is_corrected = status is Status.EDITED and self._outputs.was_made_from(name, audio_source)
            if status is Status.DONE or is_corrected:
                done.append(self._folder / name)
                continue
            if status is Status.FOREIGN and not self._outputs.is_recorded(name) and (self._folder / name).is_file():
                self._unrecorded[name] = origin
            else:
                self._outputs.claim([name], origin)
            to_do.append(recording)
        if done:
            log.warning("already written, and left as they are: %s", name_some(done))
        return to_do

    def write(self, recording: Recording, text: str) -> None:
        name = self._file_name(recording)
        if name in self._unrecorded:
            self._adopt(name, text)
            return
        with self._outputs.replacing([name]) as scratch:
            write_text(scratch / name, text)

    def _adopt(self, name: str, text: str) -> None:
        """Release 0.1 kept no record, so only its words show whether a file is of this audio. It is not touched."""
        path = self._folder / name
        present = path.read_text(encoding="utf-8", errors="replace")
        if Indel.normalized_similarity(_words(present), _words(text)) < SAME_WORDS:
            raise InputError(f"{path} exists and is not this audio's transcript; move it away or choose another folder")
        self._outputs.adopt(name, self._unrecorded[name], text.encode(errors="backslashreplace"))
        log.warning("already written, and left as it is: %s", path)

    def _file_name(self, recording: Recording) -> str:
        return (recording.relative.parent / f"{recording.relative.stem}.{self._suffix}").as_posix()

    def _by_file_name(self, recordings: Sequence[Recording]) -> dict[str, Recording]:
        by_name: dict[str, Recording] = {}
        for recording in recordings:
            name = self._file_name(recording)
            first = by_name.setdefault(name, recording)
            if first.audio != recording.audio:
                raise InputError(f"{first.audio} and {recording.audio} would both be written to {self._folder / name}")
        return by_name


def _digest_of(path: str) -> str | None:
    """None for a file that cannot be read, which is reported in its turn, and for a pipe."""
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (Path raises on a long name)
    return file_digest(Path(path)) if is_readable else None


def settings_digest(overrides: Sequence[str]) -> str:
    """A digest of the overrides, and of the contents of the files that they name, such as hotwords."""
    files = [_digest_of(override.partition("=")[2].strip("'\"")) for override in overrides]
    return text_digest([*overrides, *files])


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]+", text.casefold())
