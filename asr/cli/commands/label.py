"""`asr label`: from recordings with no transcript to a prepared folder of what the model is sure of."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import add_model
from asr.cli.commands.transcribe import paths_and_overrides
from asr.cli.cut_folder import DATA_HELP, add_cutting_options, cut_into_folder
from asr.core.errors import InputError

SUMMARY = "cut untranscribed recordings into model-labelled training utterances"
EXAMPLES = [
    "nvidia/parakeet-tdt-0.6b-v3 calls data/calls",
    "nvidia/parakeet-tdt-0.6b-v3 a.mp3 b.mp3 data/talks --split train-labelled language=en",
]

CONFIDENCE = 0.75


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("audio", nargs="+", metavar="AUDIO", help="files or folders")
    parser.add_argument("data", metavar="DATA", help=f"{DATA_HELP}. Settings such as language=en may follow")
    parser.add_argument(
        "--confidence",
        type=float,
        default=CONFIDENCE,
        metavar="P",
        help="a phrase is kept if all its words have this (default: %(default)s)",
    )
    add_cutting_options(parser)


def run(arguments: Namespace) -> int:
    from asr.recordings.finding import without_transcripts

    paths, overrides = paths_and_overrides([*arguments.audio, arguments.data])
    if len(paths) < 2 or Path(paths[-1]).is_file():
        raise InputError("give the audio, and then the folder to write")
    if not 0 <= arguments.confidence <= 1:
        raise InputError(f"--confidence is a probability from 0 to 1, got {arguments.confidence}")
    *audio, data = map(Path, paths)
    return cut_into_folder(
        arguments,
        without_transcripts(audio),
        data=data,
        source=audio[0],
        overrides=overrides,
        confidence=arguments.confidence,
    )
