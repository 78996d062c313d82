"""`asr demo`: prepare, train, decode, score, export and transcribe, on the bundled corpus."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import add_overrides
from asr.cli.commands.prepare import write_corpus
from asr.cli.parser import parse

log = logging.getLogger(__name__)

SUMMARY = "run the whole job on a small bundled corpus, offline"
EXAMPLES = ["runs/demo"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", type=Path, help="folder for the data, run, results and export")
    add_overrides(parser, "training settings, as for `asr train`")


def run(arguments: Namespace) -> int | None:
    from asr.data import sources
    from asr.evaluation.evaluate import claim_evaluation
    from asr.export import claim_export

    data = arguments.out / "data"
    run_folder = arguments.out / "run"
    results = arguments.out / "results"
    export = arguments.out / "export"
    # An output that may not be replaced is refused before the training, so that none of that is wasted.
    claim_evaluation(results, run_folder, data, ["test"])
    claim_export(export, run_folder)

    source = sources.demo(arguments.out / "audio")
    write_corpus("demo", source, data)
    status = _asr("train", "experiment=demo", f"data.dir={data}", f"run.dir={run_folder}", *arguments.overrides)
    if status:
        return status
    _asr("decode", run_folder, data, "--splits", "test", "--out", results)
    _asr("score", results / "test.ref.tsv", results / "test.hyp.tsv")
    _asr("export", run_folder, export)
    clips = [utterance.audio for utterance in source.splits["test"][:2]]
    return _asr("transcribe", export, *clips)


def _asr(*words: object) -> int | None:
    """Show a command as the user would type it, and run it."""
    argv = [str(word) for word in words]
    log.info("\n$ asr %s", " ".join(argv))
    arguments = parse(argv)
    return arguments.run(arguments)
