"""`asr average`: the mean of several models' weights, as a model folder."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import add_replace

SUMMARY = "average the weights of several models"
EXAMPLES = ["runs/an4 models/an4 --last 3", "a.ckpt b.ckpt out"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", type=Path, help="checkpoints, model folders or run folders"
    )
    parser.add_argument("out", metavar="OUT", type=Path, help="a new or empty folder, or an earlier mean of these")
    parser.add_argument(
        "--last", type=int, metavar="N", help="of one run folder, its last N checkpoints (default: all kept)"
    )
    add_replace(parser)


def run(arguments: Namespace) -> None:
    from asr.store.average import average_models

    sources = average_models(arguments.models, arguments.out, arguments.last, arguments.replace)
    print(f"{arguments.out} is the mean of {', '.join(map(str, sources))}")
