"""`asr score`: the word errors between two transcript files."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from asr.cli.arguments import add_normaliser, add_replace
from asr.core.errors import InputError

if TYPE_CHECKING:
    from asr.core.ownership import OutputFile

SUMMARY = "count word errors between two transcript files"
EXAMPLES = ["test.ref.tsv test.hyp.tsv --json"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "reference", metavar="REF", type=Path, help='lines of "id text", "text (id)" or text, or a table'
    )
    parser.add_argument("hypothesis", metavar="HYP", type=Path, help="the same ids in any order, or the same lines")
    parser.add_argument("--pair", choices=["id", "line"], help="default: by id if both files have ids, else by line")
    add_normaliser(parser)
    parser.add_argument("--report", type=Path, metavar="HTML", help="also write the errors as a page")
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")
    add_replace(parser)


def run(arguments: Namespace) -> None:
    from asr.scoring import score
    from asr.scoring.pairing import read_pairs
    from asr.scoring.results import recorded_overlap

    report = _claim_report(arguments) if arguments.report else None
    references, hypotheses = read_pairs(arguments.reference, arguments.hypothesis, arguments.pair, arguments.normaliser)
    title = f"{arguments.reference} against {arguments.hypothesis}"
    try:
        result = score(references, hypotheses, arguments.normaliser)
    except InputError as error:
        hint = "; if the lines have no ids, add --pair line" if references.keys() != hypotheses.keys() else ""
        raise InputError(f"{title}: {error}{hint}") from None
    overlap = recorded_overlap(arguments.hypothesis)

    if report:
        from asr.scoring.report import write_report

        speakers = {key: key.partition("-")[0] for key in references if "-" in key}
        with report.replacing() as scratch:
            write_report(scratch, arguments.hypothesis.name, result, speakers, [f"{title}."], overlap)
    if arguments.json:
        print(json.dumps(result.as_dict() | {"overlap": overlap}))
    else:
        print(f"{result}\n{overlap}" if overlap else result)


def _claim_report(arguments: Namespace) -> "OutputFile":
    from asr.core.ownership import Input, Origin, OutputFile
    from asr.scoring.report import is_report

    if arguments.report.suffix not in (".html", ".htm"):
        raise InputError(f"{arguments.report} should end in .html")
    origin = Origin([Input(arguments.reference), Input(arguments.hypothesis)])
    return OutputFile(arguments.report, "score", origin, arguments.replace, is_report)
