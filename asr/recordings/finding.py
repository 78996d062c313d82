"""The recordings that a command is given, each with its name and, for `asr segment`, its transcript."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asr.audio.folders import audio_files
from asr.core.errors import InputError, name_some
from asr.core.files import require_folder
from asr.inference.formats.reading import SUFFIXES

log = logging.getLogger(__name__)

TAG = re.compile(r"\.([a-z]{2}(-\w+)?|mp[34]|m4a|wav|flac)$", re.IGNORECASE)


class Recording(NamedTuple):
    audio: Path
    name: str  # with which the ids of its utterances begin
    transcript: Path | None = None


def without_transcripts(paths: Sequence[Path]) -> list[Recording]:
    """Files, and the audio files under folders. One that is named twice counts once."""
    files = [file for path in paths for file in (audio_files(path) if path.is_dir() else [_plain_file(path)])]
    distinct = list({file.resolve(): file for file in files}.values())
    return [Recording(file, name) for file, name in zip(distinct, _names(distinct), strict=True)]


def with_transcripts(audio: Path, text: Path) -> list[Recording]:
    """Two files, or two folders in which a transcript has the path of its recording, but for the extension."""
    if not audio.is_dir():
        return [without_transcripts([audio])[0]._replace(transcript=_plain_file(text))]
    transcripts = defaultdict(list)
    tagged = defaultdict(list)  # such as talk.en.srt, or talk.mp3.txt
    for path in sorted(require_folder(text).rglob("[!.]*")):
        if path.suffix.lower() in SUFFIXES:
            transcripts[_key(path.relative_to(text))].append(path)
            tagged[_key(path.relative_to(text).with_suffix(""))].append(path)
    paired = []
    alone = []
    for recording in without_transcripts([audio]):
        relative = recording.audio.relative_to(audio)
        own = transcripts.get(_key(relative)) or [path for path in tagged[_key(relative)] if TAG.search(path.stem)]
        if len(own) > 1:
            raise InputError(f"{recording.audio} has several transcripts, {name_some(own)}; keep one")
        if own:
            paired.append(recording._replace(transcript=own[0]))
        else:
            alone.append(recording.audio)
    if not paired:
        raise InputError(
            f"no recording in {audio} has a transcript in {text}; that of talk.mp3 is talk.txt, talk.srt or talk.vtt"
        )
    if alone:
        log.warning("%d left out for want of a transcript in %s: %s", len(alone), text, name_some(alone))
    return paired


def _key(relative: Path) -> str:
    return relative.with_suffix("").as_posix().casefold()


def _plain_file(path: Path) -> Path:
    """Training reads the audio again, so a pipe will not do."""
    if not path.is_file():
        raise InputError(f"{path} is not a plain file" if path.exists() else f"{path} does not exist")
    return path


def _names(files: Sequence[Path]) -> list[str]:
    """Their paths below the folder that they share, without spaces. Names that would be equal are numbered."""
    absolute = [Path(os.path.normpath(file.absolute())) for file in files]
    shared = os.path.commonpath([file.parent for file in absolute])
    seen: Counter[str] = Counter()
    names = []
    for file in absolute:
        name = "_".join("-".join(file.relative_to(shared).with_suffix("").parts).split())
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}~{seen[name]}")
    return names
