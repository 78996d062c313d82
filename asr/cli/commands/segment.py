"""`asr segment`: from long recordings and their rough transcripts to a prepared folder."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import add_model, add_overrides
from asr.cli.cut_folder import DATA_HELP, add_cutting_options, cut_into_folder

SUMMARY = "cut long recordings and their transcripts into training utterances"
EXAMPLES = [
    "nvidia/parakeet-tdt-0.6b-v3 talk.mp3 talk.srt data/talk",
    "nvidia/parakeet-tdt-0.6b-v3 talks transcripts data/talks --devices 4",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("audio", metavar="AUDIO", type=Path, help="a recording, or a folder of them")
    parser.add_argument(
        "text", metavar="TEXT", type=Path, help="its transcript (text, SRT, VTT), or a folder of them, named alike"
    )
    parser.add_argument("data", metavar="DATA", type=Path, help=DATA_HELP)
    add_overrides(parser, "settings of the recognition, such as language=en or cache.dir=DIR")
    add_cutting_options(parser)


def run(arguments: Namespace) -> int:
    from asr.recordings.finding import with_transcripts

    recordings = with_transcripts(arguments.audio, arguments.text)
    return cut_into_folder(
        arguments, recordings, data=arguments.data, source=arguments.audio, overrides=arguments.overrides
    )
