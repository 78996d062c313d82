"""`asr transcribe`: which audio is read, and where its text goes."""

import json
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from asr.cli.arguments import SEARCH_HELP, add_device, add_model, add_replace
from asr.core.errors import InputError

if TYPE_CHECKING:
    from asr.cli.transcript_folder import Recording

SUMMARY = "transcribe audio files"
EXAMPLES = [
    "nvidia/parakeet-tdt-0.6b-v3 a.wav b.mp3",
    "runs/an4 talks --format srt --out subtitles",
    "runs/an4 call.m4a decoder=modified_beam decoder.hotwords=names.txt",
]

OVERRIDE = re.compile(r"[+~]*[A-Za-z_][\w./]*=")


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("audio", nargs="+", metavar="AUDIO", help=f"files or folders, then {SEARCH_HELP}")
    parser.add_argument("--format", choices=["text", "json", "srt", "vtt", "ctm"], default="text", help="default: text")
    parser.add_argument("--out", type=Path, help="write one file per recording here, and skip those already done")
    add_device(parser)
    add_replace(parser)


def run(arguments: Namespace) -> int:
    from asr.audio.reading import stated_seconds
    from asr.cli.transcript_folder import TranscriptFolder
    from asr.core.progress_bar import audio_bar, print_beside
    from asr.inference import open_recognizer
    from asr.inference.formats import FORMATS

    paths, overrides = paths_and_overrides(arguments.audio)
    recordings = _recordings(paths)
    if len(recordings) > 1 and arguments.format in ("srt", "vtt") and not arguments.out:
        raise InputError(f"--format {arguments.format} takes one audio file, or --out FOLDER for several")
    folder = None
    if arguments.out:
        folder = TranscriptFolder(arguments.out, arguments.format, arguments.replace)
        recordings = folder.claim(recordings, arguments.model, overrides)
    lines_are_named = arguments.format == "text" and any(Path(path).is_dir() for path in paths)
    recognizer = open_recognizer(arguments.model, overrides, arguments.device)

    status = 0
    files = [recording.audio for recording in recordings]
    with audio_bar("audio heard", sum(map(stated_seconds, files))) as bar:
        results = recognizer.transcribe_each(files, progress=bar.update)
        for result, recording in zip(results, recordings, strict=True):
            try:
                if isinstance(result, InputError):
                    raise result
                text = FORMATS[arguments.format](recording.audio, result)
                if folder:
                    folder.write(recording, text)
            except InputError as error:
                status = 1
                print_beside(bar, f"asr transcribe: error: {error}\n", sys.stderr)
                text = _line_for_failure(arguments.format, recording.audio, error)
            if not folder:
                print_beside(bar, f"{recording.audio}\t{text}" if lines_are_named else text, sys.stdout)
    return status


def paths_and_overrides(words: Sequence[str]) -> tuple[list[str], list[str]]:
    overrides = [word for word in words if OVERRIDE.match(word) and not Path(word).exists()]
    return [word for word in words if word not in overrides], overrides


def _recordings(paths: Sequence[str]) -> list["Recording"]:
    """The files among `paths`, and the audio files under the folders."""
    from asr.audio.folders import audio_files
    from asr.cli.transcript_folder import Recording

    recordings = []
    for name in paths:
        path = Path(name)
        if path.is_dir():
            recordings += [Recording(str(file), file.relative_to(path)) for file in audio_files(path)]
        else:
            recordings.append(Recording(name, Path(path.name)))
    if not recordings:
        raise InputError("give at least one audio file")
    return recordings


def _line_for_failure(output_format: str, audio: str, error: InputError) -> str:
    """In a format with one line per file, a bad file keeps its line, so that the later ones still match their files."""
    if output_format == "json":
        return json.dumps({"audio": audio, "error": str(error)}, ensure_ascii=False) + "\n"
    return "\n" if output_format == "text" else ""
