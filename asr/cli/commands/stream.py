"""`asr stream`: text while the audio arrives."""

import json
import logging
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from asr.cli.arguments import SEARCH_HELP, add_device, add_model, add_overrides
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, Word

if TYPE_CHECKING:
    from asr.audio.samples import Samples
    from asr.inference.streams import Stream, Update

log = logging.getLogger(__name__)

SUMMARY = "write text while the audio arrives"
EXAMPLES = ["runs/live talk.mp3", "runs/live - chunk_ms=160", "nvidia/parakeet-tdt-0.6b-v3 -"]

# A terminal's control sequences
ERASE_REST_OF_ROW = "\x1b[K"
SAVE_CURSOR = "\x1b7"
DIM = "\x1b[2m"
RESTORE_CURSOR = "\x1b8"  # it also ends the dimming


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("audio", metavar="AUDIO", help="a file, or - for raw mono 16-bit PCM on standard input")
    add_overrides(parser, SEARCH_HELP)
    parser.add_argument("--rate", type=int, default=16_000, help="of the raw PCM (default: 16000)")
    parser.add_argument(
        "--endpoint-ms", type=int, default=1000, metavar="MS", help="silence that ends a line (default: 1000; 0: none)"
    )
    parser.add_argument("--format", choices=["text", "json"], default="text", help="json: one line per change")
    add_device(parser)


def run(arguments: Namespace) -> None:
    from asr.audio.channels import Downmixer
    from asr.audio.reading import stream_channels, stream_pcm
    from asr.inference import open_recognizer

    recognizer = open_recognizer(arguments.model, arguments.overrides, arguments.device)
    stream = recognizer.stream(arguments.endpoint_ms or None)
    chunk_ms = stream.shared.chunk_ms
    log.info("chunks of %d ms; right context up to %g ms", chunk_ms, recognizer.right_context_ms)

    if arguments.audio == "-":
        pieces = stream_pcm(sys.stdin.buffer, arguments.rate)
    else:
        pieces = map(Downmixer(), stream_channels(arguments.audio, salvage=True))
    changes = _changes(stream, _no_longer_than(SAMPLE_RATE * chunk_ms // 1000, pieces))
    if arguments.format == "json":
        _print_json(changes)
    else:
        _print_text(changes)


def _no_longer_than(size: int, pieces: Iterable["Samples"]) -> Iterator["Samples"]:
    for piece in pieces:
        for first in range(0, len(piece), size):
            yield piece[first : first + size]


def _changes(stream: "Stream", pieces: Iterable["Samples"]) -> Iterator[tuple["Update", bool]]:
    """Feed `pieces` to the stream. Yields each update that changes the text, and whether it ends an utterance."""
    shown: tuple[Word, ...] = ()
    try:
        for piece in pieces:
            stream.feed(piece)
            update = stream.read()
            if update.stable or update.endpoints or update.provisional != shown:
                shown = update.provisional
                yield update, bool(update.endpoints)
    except (KeyboardInterrupt, InputError):  # what was heard so far is still written
        yield stream.finish(), True
        raise
    yield stream.finish(), True


def _print_json(changes: Iterable[tuple["Update", bool]]) -> None:
    from asr.inference.formats import word_records

    for update, ends_utterance in changes:
        record = {
            "stable": word_records(update.stable),
            "provisional": word_records(update.provisional),
            "endpoint": ends_utterance,
        }
        print(json.dumps(record, ensure_ascii=False), flush=True)


def _print_text(changes: Iterable[tuple["Update", bool]]) -> None:
    """One line per utterance. On a terminal, the provisional words follow the stable ones, dimmed."""
    on_terminal = sys.stdout.isatty()
    column = 0
    for update, ends_utterance in changes:
        text = _continuation(update.stable, column)
        column += len(text)
        if ends_utterance and column:
            text += "\n"
            column = 0
        if on_terminal:
            text = ERASE_REST_OF_ROW + text + _dimmed(update.provisional, column)
        print(text, end="", flush=True)


def _continuation(words: Iterable[Word], column: int) -> str:
    """`words` as they follow a line of `column` characters."""
    text = "".join(f" {word.word}" for word in words)
    return text if column else text.removeprefix(" ")


def _dimmed(words: Iterable[Word], column: int) -> str:
    """As many of `words` as fit the row, so that erasing the row's end removes them. The cursor stays put."""
    width = shutil.get_terminal_size().columns
    room = width - 1 - column % width
    text = _continuation(words, column)[:room]
    return f"{SAVE_CURSOR}{DIM}{text}{RESTORE_CURSOR}" if text else ""
