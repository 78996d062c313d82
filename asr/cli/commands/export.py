"""`asr export`: a model as ONNX graphs."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from asr.cli.arguments import add_model, add_replace

log = logging.getLogger(__name__)

SUMMARY = "export to ONNX for sherpa-onnx, checked against PyTorch"
EXAMPLES = ["runs/an4 export/an4"]


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, "a run folder, checkpoint, model folder, .nemo file or Hugging Face id")
    parser.add_argument("out", metavar="OUT", type=Path, help="a new or empty folder, or an earlier export of it")
    parser.add_argument("--int8", action="store_true", help="store the encoder's matrices in 8 bits")
    parser.add_argument(
        "--chunk-ms", type=int, metavar="MS", help="for a streaming model (default: about 320; 0: offline)"
    )
    add_replace(parser)


def run(arguments: Namespace) -> None:
    from asr.export import export
    from asr.store import open_model

    model = open_model(arguments.model)
    difference = export(model, arguments.out, arguments.int8, arguments.chunk_ms, arguments.replace)
    print(f"exported to {arguments.out}; relative difference from PyTorch {difference:.1e}")
    if arguments.int8:
        log.info("That is on noise, where int8 strays far more than on speech. `asr decode` gives this folder's WER.")
