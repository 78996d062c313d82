"""A picture of an alignment: the spectrogram above the lattice."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor

from asr.audio.reading import join_and_mix
from asr.audio.samples import Samples
from asr.core.errors import InputError
from asr.core.ownership import Input, Origin, OutputFile
from asr.core.records import MIN_SAMPLES, SAMPLE_RATE, Transcript
from asr.inference.alignment.lattices import Lattices, Steps, Stretch
from asr.inference.inputs import read_input
from asr.inference.recognizer import Recognizer
from asr.inference.segmenting import WindowLimits, tiling_spans
from asr.lattice import Band, sum_paths
from asr.losses import Objective
from asr.losses.targets import Targets
from asr.losses.trivial import prune
from asr.models import Transducer
from asr.store import model_input

MAX_SECONDS = 60
MAX_LABELS = 2000
MAX_NAMED_LABELS = 70
FAINTEST = 1e-4


class _Alignment(NamedTuple):
    transcript: Transcript
    targets: Targets
    lattice: Band
    weights: Tensor  # [frames * (labels + 1), arcs]
    path: Steps


def claim_picture(path: Path, model: Path, audio: Path, replace: bool) -> OutputFile:
    """Check before the work that `path` names a picture format, and that it may be written."""
    if _format(path) not in FigureCanvasBase.get_supported_filetypes() or _format(path) == "pgf":  # that needs LaTeX
        raise InputError(f"cannot write {path}: choose a picture format such as .png, .svg or .pdf")
    return OutputFile(path, "align", Origin([model_input(model), Input(audio)]), replace)


def _format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"


@torch.inference_mode()
def plot_alignment(recognizer: Recognizer, audio: Path, text: str, band_width: int, picture: OutputFile) -> None:
    """Draw the whole lattice of `text`, with the band of `band_width` that pruned training would choose."""
    network = recognizer.network
    samples = join_and_mix(read_input(audio))
    seconds = len(samples) / SAMPLE_RATE
    if len(samples) < MIN_SAMPLES or seconds > MAX_SECONDS or band_width < 2:
        raise InputError(f"a picture needs from 0.1 to {MAX_SECONDS} s of audio, and a band of 2 or more")
    alignment = _whole_lattice(recognizer, samples, text)
    features = network.frontend(torch.from_numpy(samples)[None].to(network.device), torch.tensor([len(samples)]))
    band = _band(network, features, alignment, band_width) if isinstance(network, Transducer) else None

    width = min(max(3 * seconds, 9), 30)  # inches
    height = 4 + min(0.13 * int(alignment.lattice.labels), 8)
    figure = Figure(figsize=(width, height), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, height - 2.5])
    _draw_spectrogram(above, features[0][0], alignment.transcript)
    _draw_lattice(below, recognizer, alignment, band)
    with picture.replacing() as scratch, scratch.open("wb") as file:
        figure.savefig(file, format=_format(picture.path), dpi=120)


def _whole_lattice(recognizer: Recognizer, samples: Samples, text: str) -> _Alignment:
    """The frames include the pauses, so that frame t lies at t times `frame_seconds`."""
    tokenizer = recognizer.tokenizer
    frame_seconds = recognizer.frame_seconds
    fit_case = str.lower if tokenizer.needs_lower_case([text]) else str
    spellings = [(word, tokenizer.spell(fit_case(word))) for word in text.split()]
    labels = [label for _, spelling in spellings for label in spelling]
    if len(labels) > MAX_LABELS:
        raise InputError(f"a picture holds at most {MAX_LABELS:,} labels, and this text has {len(labels):,}")
    limits = WindowLimits.for_model(recognizer.network.utterance_seconds)
    spans = tiling_spans(samples, limits, frame=round(frame_seconds * SAMPLE_RATE))
    frames = torch.cat(recognizer.encoder([samples[span.start : span.end] for span in spans]))
    lattices = Lattices(recognizer.network, [Stretch(frames, labels)])
    path = lattices.best_path(0)
    if path is None:
        raise InputError(f"this model cannot fit {len(labels)} labels into {len(frames)} frames")
    tokens = iter(lattices.tokens(0, path))
    seconds = len(samples) / SAMPLE_RATE
    words = tuple(
        tokenizer.word(word, list(islice(tokens, len(spelling))), frame_seconds, seconds)
        for word, spelling in spellings
        if spelling
    )
    return _Alignment(Transcript(text, words, seconds), lattices.targets, lattices.band, lattices.weights, path)


def _draw_spectrogram(axes: Axes, features: Tensor, transcript: Transcript) -> None:
    """`features` [T, bins], with each word at its start."""
    bins = features.shape[1]
    extent = (0, transcript.seconds, 0, bins)
    axes.imshow(features.T.cpu().numpy(), "magma", origin="lower", aspect="auto", extent=extent)
    axes.set_ylabel("mel bin")
    for word in transcript.words:
        axes.axvline(word.start, color="white", linewidth=0.8)
        axes.text(word.start, bins + 1, word.word, rotation=40, fontsize=8, va="bottom", parse_math=False)


def _draw_lattice(axes: Axes, recognizer: Recognizer, alignment: _Alignment, band: Band | None) -> None:
    """Each node's occupancy, the band's outline, and the best path."""
    frames = int(alignment.lattice.frames)
    labels = int(alignment.lattice.labels)
    frame_seconds = recognizer.frame_seconds
    arc_occupancy = sum_paths(alignment.weights, alignment.lattice, recognizer.network.topology.arcs).occupancy
    occupancy = arc_occupancy.sum(1).view(frames, -1).T.cpu()  # [labels + 1, frames]
    image = axes.imshow(
        occupancy.clamp(min=FAINTEST).numpy(),
        "Blues",
        LogNorm(FAINTEST, 1),
        origin="lower",
        aspect="auto",
        extent=(0, frames * frame_seconds, -0.5, labels + 0.5),
    )
    axes.figure.colorbar(image, ax=axes, label="occupancy", pad=0.01)
    if band:
        bottom = band.starts[0].cpu().numpy() - 0.5
        edges = np.arange(frames + 1) * frame_seconds
        width = int(band.widths)
        axes.stairs(bottom + width, edges, baseline=bottom, color="darkorange", label=f"band of {width}")

    nodes = np.array([*((frame, position) for frame, position, _ in alignment.path), (frames, labels)])
    axes.plot((nodes[:, 0] + 0.5) * frame_seconds, nodes[:, 1], ".-", color="crimson", markersize=3, label="best path")
    if labels <= MAX_NAMED_LABELS:
        pieces = [recognizer.tokenizer.pieces[label] for label in alignment.targets.next_label[0, :labels].tolist()]
        axes.set_yticks(range(labels + 1), ["", *pieces], fontsize=7, parse_math=False)
    axes.set(xlim=(0, frames * frame_seconds), ylim=(-1, labels + 1), xlabel="seconds", ylabel="labels written")
    axes.legend(loc="lower right")


def _band(network: Transducer, features: tuple[Tensor, Tensor], alignment: _Alignment, width: int) -> Band | None:
    """The band that pruned training would use. A model trained with the full loss has none."""
    if network.trivial is None:
        return None
    rows, _, packing = network.encoder(network.normalise(features[0]), features[1])
    am = packing.pad(network.trivial.encoder_projection(rows))
    lm = network.trivial.predictor_projection(network.predictor(alignment.targets.next_label[:, :-1]))
    return prune(am, lm, alignment.targets, Objective(network.topology), width, lm_smoothing=0.25)[1]
