"""`asr lm`: an ARPA file from plain text."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import add_replace

SUMMARY = "build an n-gram LM from plain text"
EXAMPLES = ["corpus.txt words.arpa", "a.txt a.arpa --model runs/an4"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", type=Path, help="one sentence a line")
    parser.add_argument("out", metavar="OUT", type=Path, help="the .arpa file to write")
    parser.add_argument("--model", type=Path, help="count this model's pieces in place of words")
    parser.add_argument("--order", type=int, help="default: 3 for words, 5 for pieces")
    add_replace(parser)


def run(arguments: Namespace) -> None:
    from asr.lm.estimate import build_arpa

    tokenizer = None
    if arguments.model:
        from asr.store import open_tokenizer  # it loads PyTorch, which an LM of words does not need

        tokenizer = open_tokenizer(arguments.model)
    count = build_arpa(arguments.text, arguments.out, arguments.order, tokenizer, arguments.replace)
    print(f"{arguments.out} is built from {count:,} {'pieces' if tokenizer else 'words'}")
