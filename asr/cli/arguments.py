"""Arguments that several commands take."""

from argparse import ArgumentParser
from pathlib import Path

MODEL_HELP = "a run folder, checkpoint, model folder, exported folder or Hugging Face id (owner/name[@revision])"
SEARCH_HELP = "search settings: decoder=greedy|modified_beam|beam, decoder.beam=8, decoder.lm=FILE, chunk_ms=320"
NORMALISERS = ["plain", "whisper", "none"]


def add_model(parser: ArgumentParser, description: str = MODEL_HELP) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help=description)


def add_overrides(parser: ArgumentParser, description: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=description)


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_normaliser(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--normaliser",
        choices=NORMALISERS,
        default="plain",
        help="plain (the default) ignores case and punctuation; whisper is the English one of leaderboards",
    )


def add_replace(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--replace", action="store_true", help="also replace what this command wrote there from another source"
    )


def comma_separated(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_config_dir(parser: ArgumentParser) -> None:
    parser.add_argument("--config-dir", type=Path, metavar="FOLDER", help="your own choices, laid out as conf/ is")
