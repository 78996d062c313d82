"""The audio files under a folder."""

import logging
import mimetypes
from collections.abc import Iterator
from pathlib import Path

from asr.audio.container import NoAudioError, open_track
from asr.core.errors import InputError, name_some

log = logging.getLogger(__name__)

PLAYLISTS = ("mpegurl", "scpls")  # the ends of their media types, which say "audio"


def audio_files(folder: Path) -> list[Path]:
    """The audio files under `folder`, sorted by name. Links are followed. The rest is counted in a warning."""
    files = []
    left_out = []
    for path in _entries(folder, entered={folder.resolve()}):
        if not _is_hidden(path) and path.is_file() and _is_audio(path):
            files.append(path)
        else:
            left_out.append(path.relative_to(folder))
    if not files:
        raise InputError(f"{folder} holds no audio files")
    if left_out:
        log.warning(
            "%s: %d left out as hidden, linked twice or not audio: %s", folder, len(left_out), name_some(left_out)
        )
    return files


def _entries(folder: Path, entered: set[Path]) -> Iterator[Path]:
    """Everything under `folder`. A subfolder that is hidden, unreadable or already `entered` is one entry."""
    for path in sorted(folder.iterdir()):
        if not path.is_dir() or _is_hidden(path) or path.resolve() in entered:
            yield path
            continue
        entered.add(path.resolve())
        try:
            yield from _entries(path, entered)
        except PermissionError:
            yield path


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".")


def _is_audio(path: Path) -> bool:
    """FFmpeg decides. A file that is named like a recording and does not open counts too, so that it is reported."""
    media_type = mimetypes.guess_type(path.name)[0] or ""
    if media_type.startswith("audio/") and not media_type.endswith(PLAYLISTS):
        return True
    try:
        with open_track(path):
            return True
    except NoAudioError:
        return False
    except InputError:
        return media_type.startswith("video/")
