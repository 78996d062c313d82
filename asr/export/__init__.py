"""ONNX export, in the layout that sherpa-onnx reads for NeMo-style models."""

import logging
from pathlib import Path

from torch.onnx import OnnxExporterError

from asr.core.errors import InputError
from asr.core.ownership import Origin, Outputs, Status
from asr.export.graphs import GRAPHS, LARGE_WEIGHTS, sherpa_obstacle, write_graphs
from asr.export.int8 import quantise
from asr.export.verify import WrongEncoderError, check_export, check_int8, check_text
from asr.inference.chunks import chunk_frames
from asr.models import Transducer
from asr.store import StoredModel, is_exported, model_input
from asr.store.model_folder import CONFIG, TOKENIZER, read_description, write_description

log = logging.getLogger(__name__)

BLANK = "<blk>"
FILES = [*GRAPHS, LARGE_WEIGHTS, "tokens.txt", CONFIG, TOKENIZER]


def claim_export(out: Path, model: Path, replace: bool = False) -> Outputs:
    """Refuses `out` unless it is new, empty, or an earlier export of this model."""

    def recognise(name: str) -> Status:
        try:
            read_description(out)
        except (InputError, OSError):
            return Status.FOREIGN
        return Status.STALE if name in FILES and is_exported(out) else Status.FOREIGN

    outputs = Outputs(out, "export", replace, recognise)
    outputs.claim_folder(FILES, Origin([model_input(model)]))
    return outputs


def export(
    model: StoredModel, out: Path, int8: bool = False, chunk_ms: int | None = None, replace: bool = False
) -> float:
    """Write and check the folder `out`. Returns its difference from PyTorch, relative to its outputs.

    A model that can stream is exported so, unless `chunk_ms` is 0.
    """
    outputs = claim_export(out, Path(model.source), replace)
    network = model.build()
    chunk = chunk_frames(network, chunk_ms) if chunk_ms or (network.chunks and chunk_ms is None) else 0
    obstacle = sherpa_obstacle(network, chunk)
    with outputs.replacing() as folder:
        write_description(folder, model)
        # sherpa-onnx finds the blank by its name, which icefall's vocabularies have already given to a piece.
        pieces = [*("<unused-blk>" if piece == BLANK else piece for piece in model.tokenizer.pieces), BLANK]
        (folder / "tokens.txt").write_text(
            "".join(f"{piece} {i}\n" for i, piece in enumerate(pieces)), encoding="utf-8"
        )
        difference = _write_checked_graphs(network, folder, chunk)
        check_text(network, folder, in_sherpa=not obstacle)
        if int8:
            log.info("quantising")
            quantise(folder)
            difference = check_int8(network, folder)
    if obstacle:
        log.warning("sherpa-onnx cannot run this export, because %s. `asr transcribe` and `asr decode` can.", obstacle)
    elif network.frontend.is_centred:
        log.warning("sherpa-onnx only approximates NeMo's features, so its text can differ from ours in places.")
    return difference


def _write_checked_graphs(network: Transducer, folder: Path, chunk: int) -> float:
    """Tracing is quick, but fixes the sizes in layers such as `nn.MultiheadAttention`. `torch.export` does not."""
    log.info("writing the graphs")
    write_graphs(network, folder, chunk)
    log.info("checking them")
    try:
        return check_export(network, folder)
    except WrongEncoderError as error:
        wrong_trace = error
    log.info("the traced encoder is wrong, so writing it again with torch.export")
    try:
        write_graphs(network, folder, chunk, traces_encoder=False)
    except OnnxExporterError:
        raise wrong_trace from None
    return check_export(network, folder)
