"""`asr transcribe --out`: one file for each recording, so that the same command resumes."""

import logging
import os
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rapidfuzz.distance import Indel

from asr.core.errors import InputError, name_some
from asr.core.files import write_text
from asr.core.ownership import Input, Origin, Outputs, Status, file_digest, text_digest
from asr.store import model_digest, model_input

log = logging.getLogger(__name__)

SAME_WORDS = 0.8  # a corrected transcript keeps more of its words than this, and another recording's far fewer


class TranscriptFolder:
    """`jobs` holds the recordings that are still to do, each with its file's name in the folder.

    A file counts as done only if it was made from the same audio. One that someone has changed is never replaced.
    """

    def __init__(self, arguments: Namespace, recordings: Sequence[tuple[str, Path]]) -> None:
        """Each recording comes with its path below the folder that the user named."""
        self.outputs = Outputs(arguments.out, "transcribe", arguments.replace)
        self.jobs: list[tuple[str, str]] = []
        self._unrecorded: dict[str, Origin] = {}
        model = model_input(arguments.model)._replace(digest=model_digest(arguments.model))
        settings = _settings_digest(arguments.overrides)
        done = []
        for name, audio in _file_names(recordings, arguments.format, arguments.out).items():
            heard = Input(Path(audio), _digest_of(audio))
            origin = Origin([heard, model], settings)
            status = self.outputs.status(name, origin)
            if status is Status.DONE or (status is Status.EDITED and self.outputs.was_made_from(name, heard)):
                done.append(arguments.out / name)
                continue
            if status is Status.FOREIGN and not self.outputs.is_recorded(name) and (arguments.out / name).is_file():
                self._unrecorded[name] = origin
            else:
                self.outputs.claim([name], origin)
            self.jobs.append((audio, name))
        if done:
            log.warning("already written, and left as they are: %s", name_some(done))

    def write(self, name: str, text: str) -> None:
        if name in self._unrecorded:
            self._adopt(name, text)
            return
        with self.outputs.replacing([name]) as scratch:
            write_text(scratch / name, text)

    def _adopt(self, name: str, text: str) -> None:
        """Release 0.1 kept no record, so only its words show whether a file is of this audio. It is not touched."""
        path = self.outputs.folder / name
        present = path.read_text(encoding="utf-8", errors="replace")
        if Indel.normalized_similarity(_words(present), _words(text)) < SAME_WORDS:
            raise InputError(f"{path} exists and is not this audio's transcript; move it away or choose another folder")
        self.outputs.adopt(name, self._unrecorded[name], text.encode(errors="backslashreplace"))
        log.warning("already written, and left as it is: %s", path)


def _file_names(recordings: Sequence[tuple[str, Path]], style: str, out: Path) -> dict[str, str]:
    """Each file's name, and its audio."""
    sources: dict[str, str] = {}
    for audio, relative in recordings:
        name = (relative.parent / f"{relative.stem}.{'txt' if style == 'text' else style}").as_posix()
        if sources.setdefault(name, audio) != audio:
            raise InputError(f"{sources[name]} and {audio} would both be written to {out / name}")
    return sources


def _digest_of(path: str) -> str | None:
    """None for a file that cannot be read, which is reported in its turn, and for a pipe."""
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (Path raises on a long name)
    return file_digest(Path(path)) if is_readable else None


def _settings_digest(overrides: Sequence[str]) -> str:
    """With the contents of the files that they name, such as hotwords."""
    files = [_digest_of(override.partition("=")[2].strip("'\"")) for override in overrides]
    return text_digest([*overrides, *files])


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]+", text.casefold())
