"""`asr transcribe` and `asr stream`: which audio is read, and where its text goes."""

import json
import logging
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from asr.core.errors import InputError

if TYPE_CHECKING:
    from asr.inference.streams import Update

log = logging.getLogger(__name__)


def transcribe(arguments: Namespace) -> int:
    from asr.audio.reading import stated_seconds
    from asr.cli.transcript_folder import TranscriptFolder
    from asr.core.progress_bar import audio_bar, print_beside
    from asr.inference import open_recognizer
    from asr.inference.formats import FORMATS

    style, recordings = arguments.format, _recordings(arguments.audio)
    if len(recordings) > 1 and style in ("srt", "vtt") and not arguments.out:
        raise InputError(f"--format {style} takes one audio file, or --out FOLDER for several")
    folder = TranscriptFolder(arguments, recordings) if arguments.out else None
    jobs = folder.jobs if folder else [(audio, "") for audio, _ in recordings]
    recognizer = open_recognizer(arguments.model, arguments.overrides, arguments.device)
    named = style == "text" and any(Path(item).is_dir() for item in arguments.audio)
    status = 0
    with audio_bar("audio heard", sum(stated_seconds(audio) for audio, _ in jobs)) as bar:
        results = recognizer.transcribe_each((audio for audio, _ in jobs), progress=bar.update)
        for result, (audio, name) in zip(results, jobs, strict=True):
            try:
                if isinstance(result, InputError):
                    raise result
                text = FORMATS[style](audio, result)
                if folder:
                    folder.write(name, text)
            except InputError as error:
                status = 1
                print_beside(bar, f"asr transcribe: error: {error}\n", sys.stderr)
                # The file keeps its line, so that the lines after it still match their files.
                failure = json.dumps({"audio": audio, "error": str(error)}, ensure_ascii=False)
                text = {"text": "\n", "json": failure + "\n"}.get(style, "")
            if not folder:
                print_beside(bar, f"{audio}\t{text}" if named else text, sys.stdout)
    return status


def _recordings(items: Sequence[str]) -> list[tuple[str, Path]]:
    """Each audio file, and its path below the folder that was named."""
    from asr.audio.reading import audio_files

    recordings = []
    for item in items:
        path = Path(item)
        if path.is_dir():
            recordings += [(str(file), file.relative_to(path)) for file in audio_files(path)]
        else:
            recordings.append((item, Path(path.name)))
    if not recordings:
        raise InputError("give at least one audio file")
    return recordings


def stream(arguments: Namespace) -> None:
    """Text has one line per utterance. On a terminal, the provisional words follow the stable ones, dimmed."""
    from asr.inference.formats import word_records

    live, column = sys.stdout.isatty(), 0
    for update, ended in _updates(arguments):
        if arguments.format == "json":
            words = {name: word_records(getattr(update, name)) for name in ("stable", "provisional")}
            print(json.dumps(words | {"endpoint": ended}, ensure_ascii=False), flush=True)
            continue
        text = "".join(f" {word.word}" for word in update.stable)[not column :]
        column += len(text)
        if ended and column:
            text, column = text + "\n", 0
        if live:  # the guess stays within the row, so that erasing the row's end removes it
            width = shutil.get_terminal_size().columns
            guess = "".join(f" {word.word}" for word in update.provisional)[not column :][: width - 1 - column % width]
            text = f"\x1b[K{text}" + (f"\x1b7\x1b[2m{guess}\x1b8" if guess else "")
        print(text, end="", flush=True)


def _updates(arguments: Namespace) -> Iterator[tuple["Update", bool]]:
    """Each change, and whether it ends an utterance."""
    from asr.audio.reading import stream_audio, stream_pcm
    from asr.core.records import SAMPLE_RATE
    from asr.inference import open_recognizer

    recognizer = open_recognizer(arguments.model, arguments.overrides, arguments.device)
    live, chunk_ms = recognizer.stream(arguments.endpoint_ms or None), recognizer.chunk_encoder.chunk_ms
    log.info("chunks of %d ms; right context up to %g ms", chunk_ms, recognizer.right_context_ms)
    step, shown = SAMPLE_RATE * chunk_ms // 1000, live.read().provisional
    pieces = stream_pcm(sys.stdin.buffer, arguments.rate) if arguments.audio == "-" else stream_audio(arguments.audio)
    try:
        for part in (piece[first : first + step] for piece in pieces for first in range(0, len(piece), step)):
            live.feed(part)
            update = live.read()
            if update.stable or update.provisional != shown:
                shown = update.provisional
                yield update, bool(update.endpoints)
    except (KeyboardInterrupt, InputError):  # what was heard so far is still written
        yield live.finish(), True
        raise
    yield live.finish(), True
