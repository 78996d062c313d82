"""`asr plan`: how much memory a training step takes."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from asr.cli.arguments import add_config_dir, add_overrides
from asr.core.trust import trusting

SUMMARY = "measure a config's training memory, full against pruned, and find the largest batch"
EXAMPLES = ["experiment=librispeech_960_rnnt --memory 80GB --seconds 20"]

SIZE = re.compile(r"(?P<number>\d+(?:\.\d+)?) ?(?:(?P<prefix>[MGT])(?P<binary>I?)B?)?")
POWERS = {"M": 2, "G": 3, "T": 4}


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser, "settings, as for `asr train`")
    add_config_dir(parser)
    parser.add_argument(
        "--memory", type=_bytes, help="the budget, such as 24GB or 80GiB (default: the device's memory)"
    )
    parser.add_argument("--seconds", type=float, default=15, help="length of each clip (default: 15)")
    parser.add_argument("--labels", type=int, help="labels per clip (default: 5 a second, or 15 for characters)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON, in bytes")


def run(arguments: Namespace) -> None:
    from asr.settings.compose import plain, train_settings
    from asr.store.guard import own_modules
    from asr.training.memory import plan_memory, plan_table

    settings = train_settings(arguments.overrides, arguments.config_dir)
    with trusting(own_modules(plain(settings.model))):
        figures = plan_memory(settings, arguments.seconds, arguments.labels, arguments.memory)
    print(json.dumps(figures) if arguments.json else plan_table(figures))


def _bytes(text: str) -> int:
    """A size such as 800MB or 80GiB. A bare number is in GB."""
    size = SIZE.fullmatch(text.upper())
    if not size:
        raise ArgumentTypeError(f"'{text}' is not a size such as 800MB, 24GB or 80GiB")
    base = 1024 if size["binary"] else 1000
    return int(float(size["number"]) * base ** POWERS[size["prefix"] or "G"])
