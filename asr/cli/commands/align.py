"""`asr align`: the word times of a known transcript, or of a whole prepared split."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

from asr.cli.arguments import add_device, add_model, add_replace
from asr.core.errors import InputError
from asr.core.records import Utterance

SUMMARY = "find the times of a known transcript's words"
EXAMPLES = [
    'runs/an4 a.wav "rubout g m e f three nine" --plot a.png',
    "runs/an4 talk.mp3 talk.txt --format json",
    "runs/an4 data/an4 test > test.ctm",
]


class _Clip(NamedTuple):
    name: str
    audio: Path | Utterance
    text: str


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("audio", metavar="AUDIO", type=Path, help="an audio file, or a folder from `asr prepare`")
    parser.add_argument("text", metavar="TEXT", help="the transcript or a file that holds it; for a folder, a split")
    parser.add_argument("--format", choices=["ctm", "json"], default="ctm", help="default: ctm")
    parser.add_argument(
        "--plot", type=Path, metavar="PICTURE", help="draw the occupancy, band and best path (.png, .svg)"
    )
    parser.add_argument("--band", type=int, default=5, help="width of the band in the picture (default: 5)")
    add_device(parser)
    add_replace(parser)


def run(arguments: Namespace) -> int:
    from asr.core.progress_bar import print_beside, progress_bar
    from asr.inference import open_recognizer
    from asr.inference.alignment import align
    from asr.inference.formats import FORMATS

    if arguments.plot and arguments.audio.is_dir():
        raise InputError("--plot takes one audio file, not a split")
    clips = _clips(arguments.audio, arguments.text)
    if arguments.plot:
        from asr.inference.plot import claim_picture, plot_alignment

        picture = claim_picture(arguments.plot, arguments.model, arguments.audio, arguments.replace)
    recognizer = open_recognizer(arguments.model, device=arguments.device)

    status = 0
    bar = progress_bar(clips, "aligning", leave=False)
    for clip in bar:
        try:
            alignment = align(recognizer, clip.audio, clip.text)
        except InputError as error:
            status = 1
            print_beside(bar, f"asr align: error: {clip.name}: {error}\n", sys.stderr)
            continue
        print_beside(bar, FORMATS[arguments.format](clip.name, alignment.transcript), sys.stdout)
        if arguments.plot:
            plot_alignment(recognizer, alignment, arguments.band, picture)
    return status


def _clips(audio: Path, text: str) -> list[_Clip]:
    """Of a prepared folder, `text` names a split. Otherwise it is the transcript, or the file that holds it."""
    from asr.core.files import read_text
    from asr.data.corpus import Corpus

    if audio.is_dir():
        return [_Clip(utterance.id, utterance, utterance.text) for utterance in Corpus(audio).read(text)]
    if os.path.isfile(text) or text.lower().endswith(".txt"):  # noqa: PTH113 (Path raises on a long name)
        text = read_text(Path(text))
    return [_Clip(str(audio), audio, text)]
