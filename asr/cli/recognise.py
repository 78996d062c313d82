"""`asr transcribe` and `asr stream`: which audio is read, and where its text goes."""

import json
import logging
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from asr.errors import InputError, name_some

if TYPE_CHECKING:
    from asr.inference.streams import Update

log = logging.getLogger(__name__)


def transcribe(arguments: Namespace) -> int:
    from asr.audio import stated_seconds
    from asr.files import write_text
    from asr.inference import open_recognizer
    from asr.inference.formats import FORMATS
    from asr.progress import audio_bar, print_beside

    style, status, jobs = arguments.format, 0, _jobs(arguments)
    recognizer = open_recognizer(arguments.model, arguments.overrides, arguments.device)
    named = style == "text" and any(Path(item).is_dir() for item in arguments.audio)
    with audio_bar("audio heard", sum(stated_seconds(audio) for audio, _ in jobs)) as bar:
        results = recognizer.transcribe_each((audio for audio, _ in jobs), progress=bar.update)
        for result, (audio, target) in zip(results, jobs, strict=True):
            if isinstance(result, InputError):
                status = 1
                print_beside(bar, f"asr transcribe: error: {result}\n", sys.stderr)
                # The file keeps its line, so that the lines after it still match their files.
                failure = json.dumps({"audio": audio, "error": str(result)}, ensure_ascii=False)
                text = {"text": "\n", "json": failure + "\n"}.get(style, "")
            else:
                text = FORMATS[style](audio, result)
                if target:
                    write_text(target, text)
            if not target:
                print_beside(bar, f"{audio}\t{text}" if named else text, sys.stdout)
    return status


def _jobs(arguments: Namespace) -> list[tuple[str, Path | None]]:
    """Each audio file and, with --out, the file for its text. One that exists is never overwritten."""
    from asr.audio import audio_files

    style, names = arguments.format, list[tuple[str, Path]]()
    for item in arguments.audio:
        is_folder = (path := Path(item)).is_dir()
        names += [(str(f), f.relative_to(path)) for f in audio_files(path)] if is_folder else [(item, Path(path.name))]
    if not names:
        raise InputError("give at least one audio file")
    if not arguments.out:
        if len(names) > 1 and style in ("srt", "vtt"):
            raise InputError(f"--format {style} takes one audio file, or --out FOLDER for several")
        return [(audio, None) for audio, _ in names]
    sources: dict[Path, str] = {}
    for audio, name in names:
        target = arguments.out / name.with_suffix(".txt" if style == "text" else f".{style}")
        if sources.setdefault(target, audio) != audio:
            raise InputError(f"{sources[target]} and {audio} would both be written to {target}")
    if done := [target for target in sources if target.exists()]:
        log.warning("already written, and left as they are: %s", name_some(done))
    return [(sources[target], target) for target in sources if not target.exists()]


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
    from asr.audio import stream_audio, stream_pcm
    from asr.inference import open_recognizer
    from asr.records import SAMPLE_RATE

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
