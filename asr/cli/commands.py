"""One function per command. Each imports what it needs, and returns an exit status or None."""

import json
import logging
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from asr.cli.parser import parse
from asr.cli.recognise import stream, transcribe  # noqa: F401
from asr.core.errors import InputError

if TYPE_CHECKING:
    from asr.data.sources import Source

log = logging.getLogger(__name__)


def demo(arguments: Namespace) -> int | None:
    from asr.data import sources
    from asr.export import claim_export
    from asr.inference.evaluate import claim_evaluation

    def run(*argv: object) -> int | None:
        log.info("\n$ asr %s", " ".join(map(str, argv)))
        parsed = parse([str(item) for item in argv])
        return globals()[parsed.command](parsed)

    out = arguments.out
    data, run_dir, results = out / "data", out / "run", out / "results"
    claim_evaluation(results, run_dir, data, ["test"])  # before the training, so that none of it is wasted
    claim_export(out / "export", run_dir)
    source = sources.demo(out / "audio")
    _store("demo", source, data)
    if status := run("train", "experiment=demo", f"data.dir={data}", f"run.dir={run_dir}", *arguments.overrides):
        return status
    run("decode", run_dir, data, "--splits", "test", "--out", results)
    run("score", results / "test.ref.tsv", results / "test.hyp.tsv")
    run("export", run_dir, out / "export")
    return run("transcribe", out / "export", *(utterance.audio for utterance in source.splits["test"][:2]))


def prepare(arguments: Namespace) -> None:
    from asr.data import manifests, sources, table

    kind, path = arguments.kind, arguments.source
    own = {"table": table.table, "nemo": manifests.nemo, "lhotse": manifests.lhotse, "kaldi": manifests.kaldi}
    known = {
        "librispeech": sources.librispeech,
        "an4": sources.an4,
        "musan": sources.musan,
        "commonvoice": table.common_voice,
    }
    if arguments.split and kind not in own:
        raise InputError(f"{kind} has its own splits, so it takes no --split")
    if arguments.download:
        if kind != "librispeech":
            raise InputError("--download is for librispeech only")
        sources.download_librispeech(path, arguments.download)
    source = own[kind](path, arguments.split) if kind in own else known[kind](path)
    _store(kind, source, arguments.data, arguments.skip_bad, arguments.replace, named=bool(arguments.split))


def _store(
    kind: str, source: "Source", folder: Path, skip_bad: bool = False, replace: bool = False, named: bool = False
) -> None:
    from asr.data.corpus import Corpus
    from asr.data.overlap import overlap_warning
    from asr.data.prepare import OVERLAP, REJECTED, REJECTIONS_SHOWN, prepare
    from asr.data.splits import is_held_out

    rejected = prepare(kind, source, folder, replace, named)
    corpus = Corpus(folder)
    for split, info in corpus.splits.items():
        partial = f" of {info.expected_utterances:,} (partial split)" if info.partial else ""
        print(f"{split}: {info.utterances:,} utterances{partial}, {info.seconds / 3600:.2f} h")
    for split, info in corpus.splits.items():
        if training := [other for other in info.shared or () if not is_held_out(other)]:
            log.warning("%s All are listed in %s.", overlap_warning(corpus, training, split), folder / OVERLAP)
    if rejected:
        log.warning("\n".join(row.line for row in rejected[:REJECTIONS_SHOWN]))
        summary = f"{len(rejected):,} left out and listed in {folder / REJECTED}; the rest are ready in {folder}"
        if not skip_bad:
            raise InputError(f"{summary} (--skip-bad accepts this)")
        log.warning(summary)


def train(arguments: Namespace) -> int:
    from asr.settings.compose import compose, describe

    if arguments.show:
        print(describe("train", ["data.dir=DATA", "run.dir=RUN", *arguments.overrides]))
        return 0
    config = compose("train", arguments.overrides)
    from asr.training.run import train

    signal = train(config, arguments.overrides)
    return 128 + signal if signal else 0


def decode(arguments: Namespace) -> None:
    from asr.data.corpus import Corpus

    corpus = Corpus(arguments.data)
    splits = arguments.splits or [name for name in corpus.splits if name.startswith("test")] or ["test"]
    corpus.require(*splits)
    from asr.core.ranks import on_every_rank
    from asr.inference.evaluate import Evaluation, evaluate
    from asr.scoring.results import results_table

    arguments.splits = splits
    job = Evaluation(**{name: getattr(arguments, name) for name in Evaluation.__dataclass_fields__})
    if results := on_every_rank(arguments.devices, evaluate, job):
        print(results_table(results))


def score(arguments: Namespace) -> None:
    from asr.scoring import score
    from asr.scoring.pairing import read_pairs
    from asr.scoring.results import recorded_overlap

    reference, hypothesis = arguments.reference, arguments.hypothesis
    if arguments.report:
        from asr.core.ownership import Input, Origin, OutputFile
        from asr.scoring.report import is_report, write_report

        if arguments.report.suffix not in (".html", ".htm"):
            raise InputError(f"{arguments.report} should end in .html")
        origin = Origin([Input(reference), Input(hypothesis)])
        report = OutputFile(arguments.report, "score", origin, arguments.replace, is_report)
    references, hypotheses = read_pairs(reference, hypothesis, arguments.pair, arguments.normaliser)
    title = f"{reference} against {hypothesis}"
    try:
        result = score(references, hypotheses, arguments.normaliser)
    except InputError as error:
        hint = "; if the lines have no ids, add --pair line" if references.keys() != hypotheses.keys() else ""
        raise InputError(f"{title}: {error}{hint}") from None
    overlap = recorded_overlap(hypothesis)
    if arguments.report:
        speakers = {key: key.partition("-")[0] for key in references if "-" in key}
        with report.replacing() as scratch:
            write_report(scratch, hypothesis.name, result, speakers, [f"{title}."], overlap)
    if arguments.json:
        print(json.dumps(result.as_dict() | {"overlap": overlap}))
    else:
        print(f"{result}\n{overlap}" if overlap else result)


def compare(arguments: Namespace) -> None:
    from asr.scoring.results import compare_folders, comparison_table

    compared = compare_folders(arguments.a, arguments.b, arguments.normaliser)
    print(json.dumps(compared) if arguments.json else comparison_table(compared))


def lm(arguments: Namespace) -> None:
    from asr.lm.estimate import build_arpa

    tokenizer = None
    if arguments.model:
        from asr.store import open_tokenizer

        tokenizer = open_tokenizer(arguments.model)
    units = build_arpa(arguments.text, arguments.out, arguments.order, tokenizer, arguments.replace)
    print(f"{arguments.out} is built from {units:,} {'pieces' if tokenizer else 'words'}")


def export(arguments: Namespace) -> None:
    from asr.export import export
    from asr.store import open_model

    difference = export(
        open_model(arguments.model), arguments.out, arguments.int8, arguments.chunk_ms, arguments.replace
    )
    print(f"exported to {arguments.out}; relative difference from PyTorch {difference:.1e}")
    if arguments.int8:
        log.info("That is on noise, where int8 strays far more than on speech. `asr decode` gives this folder's WER.")


def align(arguments: Namespace) -> int:
    from asr.core.files import read_text
    from asr.core.progress_bar import print_beside, progress_bar
    from asr.data.corpus import Corpus
    from asr.inference import open_recognizer
    from asr.inference.alignment import align
    from asr.inference.formats import FORMATS

    source, text = arguments.audio, arguments.text
    if source.is_dir():
        if arguments.plot:
            raise InputError("--plot takes one audio file, not a split")
        jobs = [(utterance.id, utterance, utterance.text) for utterance in Corpus(source).read(text)]
    else:
        is_file = os.path.isfile(text) or text.lower().endswith(".txt")  # noqa: PTH113 (Path raises on a long name)
        jobs = [(str(source), source, read_text(Path(text)) if is_file else text)]
    if arguments.plot:
        from asr.inference.plot import claim_picture, plot_alignment

        picture = claim_picture(arguments.plot, arguments.model, source, arguments.replace)
    recognizer, status = open_recognizer(arguments.model, device=arguments.device), 0
    for name, audio, transcript in (bar := progress_bar(jobs, "aligning", leave=False)):
        try:
            alignment = align(recognizer, audio, transcript)
        except InputError as error:
            status = 1
            print_beside(bar, f"asr align: error: {name}: {error}\n", sys.stderr)
            continue
        print_beside(bar, FORMATS[arguments.format](name, alignment.transcript), sys.stdout)
        if arguments.plot:
            plot_alignment(recognizer, alignment, arguments.band, picture)
    return status


def plan(arguments: Namespace) -> None:
    from asr.settings.compose import compose
    from asr.training.memory import plan_memory, plan_table

    config = compose("train", ["data.dir=DATA", "run.dir=RUN", *arguments.overrides])
    figures = plan_memory(config, arguments.seconds, arguments.labels, arguments.memory)
    print(json.dumps(figures) if arguments.json else plan_table(figures))


def average(arguments: Namespace) -> None:
    from asr.store.average import average_models

    sources = average_models(arguments.models, arguments.out, arguments.last, arguments.replace)
    print(f"{arguments.out} is the mean of {', '.join(map(str, sources))}")
