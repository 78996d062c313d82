"""`asr inspect`: one page with what to check in a prepared folder before a long run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import add_device, add_overrides, add_replace, comma_separated
from asr.core.errors import InputError

SUMMARY = "write a page about prepared data, and find wrong transcripts"
EXAMPLES = [
    "data/calls",
    "data/calls nvidia/parakeet-tdt-0.6b-v3 --splits train --ranking doubtful.jsonl",
]
PAGE = "inspect.html"
RANKED = 5_000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help="a folder from `asr prepare`")
    parser.add_argument("model", metavar="MODEL", type=Path, nargs="?", help="ranks the utterances by their loss")
    add_overrides(parser, "the model's settings, as for `asr decode`: precision=int8, cache.dir=FOLDER")
    parser.add_argument("--splits", type=comma_separated, help="default: all")
    parser.add_argument("--out", type=Path, metavar="PAGE", help=f"default: DATA/{PAGE}")
    parser.add_argument("--limit", type=int, help=f"rank at most this many, evenly spread (default: {RANKED})")
    parser.add_argument("--ranking", type=Path, metavar="FILE", help="also write the whole ranking, as JSON lines")
    add_device(parser)
    add_replace(parser)


def run(arguments: Namespace) -> None:
    from asr.core.ownership import Input, Origin, OutputFile
    from asr.data.corpus import Corpus
    from asr.evaluation.inspection import rank_by_loss, write_page, write_ranking

    if not arguments.model and (arguments.ranking or arguments.limit is not None):
        raise InputError("--ranking and --limit need a MODEL")
    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit must be at least 1, got {arguments.limit}")
    corpus = Corpus(arguments.data)
    splits = list(dict.fromkeys(arguments.splits or corpus.splits))
    corpus.require(*splits)
    origin = Origin([Input(arguments.data)])
    page = OutputFile(arguments.out or arguments.data / PAGE, "inspect", origin, arguments.replace)
    if arguments.ranking and arguments.ranking.resolve() == page.path.resolve():
        raise InputError("--ranking and --out name the same file")
    listing = arguments.ranking and OutputFile(arguments.ranking, "inspect", origin, arguments.replace)

    ranking = None
    if arguments.model:
        from asr.inference import open_recognizer

        recognizer = open_recognizer(arguments.model, arguments.overrides, arguments.device)
        ranking = rank_by_loss(corpus, splits, recognizer, str(arguments.model), arguments.limit or RANKED)
        print(f"ranked {len(ranking.verdicts):,} of {ranking.total:,} utterances")
        if listing:
            with listing.replacing() as scratch:
                write_ranking(scratch, ranking)
    with page.replacing() as scratch:
        write_page(scratch, corpus, splits, ranking)
    print(page.path)
