"""`asr compare`: a paired test between two folders of results."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import NORMALISERS

SUMMARY = "test whether two decoding runs differ in WER"
EXAMPLES = ["results/greedy results/beam"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", type=Path, help="a folder from `asr decode`")
    parser.add_argument("b", metavar="B", type=Path, help="another, on the same data")
    parser.add_argument("--normaliser", choices=NORMALISERS, help="default: the one that both runs used")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(arguments: Namespace) -> None:
    from asr.scoring.results import compare_folders, comparison_table

    comparison = compare_folders(arguments.a, arguments.b, arguments.normaliser)
    print(json.dumps(comparison) if arguments.json else comparison_table(comparison))
