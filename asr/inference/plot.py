"""A picture of an alignment: the spectrogram above the lattice."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor

from asr.core.errors import InputError
from asr.core.ownership import Input, Origin, OutputFile
from asr.inference.alignment import Alignment
from asr.inference.recognizer import Recognizer
from asr.lattice import Band, sum_paths
from asr.losses import Objective
from asr.losses.trivial import prune
from asr.models import Transducer
from asr.store import model_input

MAX_SECONDS = 60
MAX_NAMED_LABELS = 70
FAINTEST = 1e-4


def claim_picture(path: Path, model: Path, audio: Path, replace: bool) -> OutputFile:
    if _format(path) not in FigureCanvasBase.get_supported_filetypes() or _format(path) == "pgf":  # that needs LaTeX
        raise InputError(f"cannot write {path}: choose a picture format such as .png, .svg or .pdf")
    return OutputFile(path, "align", Origin([model_input(model), Input(audio)]), replace)


def _format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"


@torch.inference_mode()
def plot_alignment(recognizer: Recognizer, alignment: Alignment, band_width: int, picture: OutputFile) -> None:
    network, step, transcript = recognizer.network, recognizer.frame_seconds, alignment.transcript
    if transcript.seconds > MAX_SECONDS or band_width < 2:
        raise InputError(f"a picture needs at most {MAX_SECONDS} s of audio and a band of 2 or more")
    frames, labels, arcs = int(alignment.lattice.frames), int(alignment.lattice.labels), network.topology.arcs
    features = network.frontend(alignment.samples[None].to(network.device), torch.tensor([len(alignment.samples)]))
    occupancy = sum_paths(alignment.weights, alignment.lattice, arcs).occupancy.sum(1).view(frames, -1).T.cpu()

    size = min(max(3 * transcript.seconds, 9), 30), 4 + min(0.13 * labels, 8)
    figure = Figure(figsize=size, layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, size[1] - 2.5])
    extent = 0.0, transcript.seconds, 0.0, float(network.frontend.bins)
    above.imshow(features[0][0].T.cpu().numpy(), "magma", origin="lower", aspect="auto", extent=extent)
    above.set_ylabel("mel bin")
    for word in transcript.words:
        above.axvline(word.start, color="white", linewidth=0.8)
        above.text(word.start, extent[3] + 1, word.word, rotation=40, fontsize=8, va="bottom", parse_math=False)

    extent = 0, frames * step, -0.5, labels + 0.5
    image = below.imshow(
        occupancy.clamp(min=FAINTEST).numpy(),
        "Blues",
        LogNorm(FAINTEST, 1),
        origin="lower",
        aspect="auto",
        extent=extent,
    )
    figure.colorbar(image, ax=below, label="occupancy", pad=0.01)
    if isinstance(network, Transducer) and (band := _band(network, features, alignment, band_width)):
        low, edges = band.starts[0].cpu().numpy() - 0.5, np.arange(frames + 1) * step
        below.stairs(
            low + int(band.widths), edges, baseline=low, color="darkorange", label=f"band of {int(band.widths)}"
        )
    nodes = np.array([*(node[:2] for node in alignment.path), (frames, labels)])
    below.plot((nodes[:, 0] + 0.5) * step, nodes[:, 1], ".-", color="crimson", markersize=3, label="best path")
    if labels <= MAX_NAMED_LABELS:
        pieces = [recognizer.tokenizer.pieces[label] for label in alignment.targets.next_label[0, :labels].tolist()]
        below.set_yticks(range(labels + 1), ["", *pieces], fontsize=7, parse_math=False)
    below.set(xlim=extent[:2], ylim=(-1, labels + 1), xlabel="seconds", ylabel="labels written")
    below.legend(loc="lower right")
    with picture.replacing() as scratch, scratch.open("wb") as file:
        figure.savefig(file, format=_format(picture.path), dpi=120)


def _band(network: Transducer, features: tuple[Tensor, Tensor], alignment: Alignment, width: int) -> Band | None:
    """The band that pruned training would use. A model trained with the full loss has none."""
    if network.trivial is None:
        return None
    rows, _, packing = network.encoder(network.normalise(features[0]), features[1])
    am = packing.pad(network.trivial.encoder_projection(rows))
    lm = network.trivial.predictor_projection(network.predictor(alignment.targets.next_label[:, :-1]))
    return prune(am, lm, alignment.targets, Objective(network.topology), width, lm_smoothing=0.25)[1]
