"""`asr decode`: the WER of a model on prepared splits."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import (
    SEARCH_HELP,
    add_device,
    add_model,
    add_normaliser,
    add_overrides,
    add_replace,
    comma_separated,
)
from asr.core.errors import InputError

SUMMARY = "decode prepared splits and report WER and RTFx"
EXAMPLES = ["runs/tdt data/librispeech --splits test-clean,test-other --out results/tdt decoder=modified_beam"]


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", metavar="DATA", type=Path, help="a folder from `asr prepare`")
    add_overrides(parser, SEARCH_HELP)
    parser.add_argument(
        "--splits", type=comma_separated, help="comma-separated (default: those whose name starts with 'test')"
    )
    parser.add_argument("--out", type=Path, required=True, help="folder for results.json and the transcripts")
    parser.add_argument("--tune", metavar="SPLIT", help="first choose a beam search's weights on this dev split")
    parser.add_argument("--tune-size", type=int, metavar="N", help="tune on N utterances, spread over that split")
    add_device(parser)
    parser.add_argument(
        "--devices", type=int, default=1, metavar="N", help="share the work among N GPUs or CPU processes"
    )
    add_normaliser(parser)
    parser.add_argument("--times", type=Path, metavar="CTM", help="reference word times, to report emission delay")
    add_replace(parser)


def run(arguments: Namespace) -> None:
    from asr.data.corpus import Corpus

    corpus = Corpus(arguments.data)
    test_splits = [name for name in corpus.splits if name.startswith("test")]
    splits = arguments.splits or test_splits or ["test"]
    corpus.require(*splits)
    if arguments.tune:
        corpus.require(arguments.tune)
    if arguments.tune_size is not None and not (arguments.tune and arguments.tune_size > 0):
        raise InputError("--tune-size is a number above 0, and goes with --tune")

    # These load PyTorch, so they wait until the splits are known to exist.
    from asr.core.ranks import on_every_rank
    from asr.evaluation.evaluate import Evaluation, evaluate
    from asr.scoring.results import results_table

    job = Evaluation(
        model=arguments.model,
        overrides=arguments.overrides,
        device=arguments.device,
        data=arguments.data,
        splits=splits,
        out=arguments.out,
        normaliser=arguments.normaliser,
        times=arguments.times,
        replace=arguments.replace,
        tune=arguments.tune,
        tune_size=arguments.tune_size,
    )
    results = on_every_rank(arguments.devices, evaluate, job)
    if results:  # only the first rank has them
        print(results_table(results))
