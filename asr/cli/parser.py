"""The parser of the whole command line, put together from the modules in `commands`."""

import argparse
import importlib
from collections.abc import Sequence

COMMANDS = (  # in the order of `asr --help`
    "demo",
    "prepare",
    "inspect",
    "train",
    "decode",
    "transcribe",
    "stream",
    "score",
    "compare",
    "lm",
    "export",
    "align",
    "segment",
    "label",
    "average",
    "plan",
)
OPEN_MODELS = (
    "inspect",
    "train",
    "decode",
    "transcribe",
    "stream",
    "lm",
    "export",
    "align",
    "segment",
    "label",
    "average",
)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The command's arguments, with its name as `command` and its function as `run`.

    Options may stand anywhere among a command's files and overrides.
    """
    parser = argparse.ArgumentParser(
        prog="asr",
        description="Train, decode and export Conformer transducers.",
        epilog="Start with `asr demo OUT`. `asr COMMAND --help` gives details and examples.",
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        command = importlib.import_module(f"asr.cli.commands.{name}")
        subparser = subparsers.add_parser(
            name,
            help=command.SUMMARY,
            description=command.SUMMARY[0].upper() + command.SUMMARY[1:] + ".",
            epilog="examples:\n" + "\n".join(f"  asr {name} {example}" for example in command.EXAMPLES),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(command=name, run=command.run, trust=[])
        command.add_arguments(subparser)
        if name in OPEN_MODELS:
            explanation = "a module of your own whose classes a stored model may use; give it once for each"
            subparser.add_argument("--trust", action="append", default=[], metavar="MODULE", help=explanation)

    if not argv or argv[0] not in COMMANDS:
        parser.parse_args(argv or ["--help"])  # prints the help or the error, and exits
    return subparsers.choices[argv[0]].parse_intermixed_args(argv[1:])
