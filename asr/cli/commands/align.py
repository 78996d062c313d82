"""`asr align`: the word times of a known transcript, or of a whole prepared split."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from asr.cli.arguments import add_device, add_model, add_overrides, add_replace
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
    parser.add_argument("text", metavar="TEXT", help="the transcript, or its file (text, SRT, VTT); or a split")
    add_overrides(parser, "settings of the first recognition, such as language=en or cache.dir=DIR")
    parser.add_argument("--format", choices=["ctm", "json", "srt", "vtt"], default="ctm", help="default: ctm")
    parser.add_argument(
        "--plot", type=Path, metavar="PICTURE", help="draw the occupancy, band and best path (.png, .svg)"
    )
    parser.add_argument("--band", type=int, default=5, help="width of the band in the picture (default: 5)")
    add_device(parser)
    add_replace(parser)


def run(arguments: Namespace) -> int:
    from asr.audio.reading import stated_seconds
    from asr.core.progress_bar import audio_bar, print_beside
    from asr.inference import open_recognizer
    from asr.inference.alignment import align_hearing
    from asr.inference.formats.mismatches import format_alignment

    is_split = arguments.audio.is_dir()
    if is_split and (arguments.plot or arguments.format in ("srt", "vtt")):
        raise InputError("--plot and subtitles take one audio file, not a split")
    clips = _clips(arguments.audio, arguments.text)
    if arguments.plot:
        from asr.inference.plot import claim_picture, plot_alignment

        picture = claim_picture(arguments.plot, arguments.model, arguments.audio, arguments.replace)
    recognizer = open_recognizer(arguments.model, arguments.overrides, arguments.device)
    if arguments.plot:
        plot_alignment(recognizer, arguments.audio, clips[0].text, arguments.band, picture)

    status = 0
    inputs = [clip.audio for clip in clips]
    seconds = sum(audio.duration if isinstance(audio, Utterance) else stated_seconds(audio) for audio in inputs)
    with audio_bar("aligning", seconds) as bar:
        for hearing, clip in zip(recognizer.hear(inputs, bar.update, for_alignment=True), clips, strict=True):
            try:
                if isinstance(hearing, InputError):
                    raise hearing
                alignment = align_hearing(recognizer, hearing, clip.text, is_exact=is_split)
            except InputError as error:
                status = 1
                print_beside(bar, f"asr align: error: {clip.name}: {error}\n", sys.stderr)
                continue
            print_beside(bar, format_alignment(arguments.format, clip.name, alignment), sys.stdout)
            if kinds := Counter(passage.kind for passage in alignment.mismatches):
                counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
                print_beside(bar, f"{clip.name}: passages that do not match: {counts}\n", sys.stderr)
    return status


def _clips(audio: Path, text: str) -> list[_Clip]:
    """Of a prepared folder, `text` names a split. Otherwise it is the transcript, or the file that holds it."""
    from asr.data.corpus import Corpus
    from asr.inference.formats.reading import SUFFIXES, read_transcript

    if audio.is_dir():
        return [_Clip(utterance.id, utterance, utterance.text) for utterance in Corpus(audio).read(text)]
    if os.path.isfile(text) or text.lower().endswith(SUFFIXES):  # noqa: PTH113 (Path raises on a long name)
        text = read_transcript(Path(text))
    return [_Clip(str(audio), audio, text)]
