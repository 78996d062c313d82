"""Forced alignment: the likeliest path through the whole lattice of a known transcript."""

from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from asr.audio.reading import join_and_mix
from asr.audio.samples import Samples
from asr.core.errors import InputError
from asr.core.records import MIN_SAMPLES, SAMPLE_RATE, Token, Transcript
from asr.core.topology import Topology
from asr.inference.encoding import Network
from asr.inference.inputs import Audio, read_input
from asr.inference.recognizer import Recognizer
from asr.inference.segmenting import WindowLimits, tiling_spans
from asr.lattice import Band, best_path, full_band
from asr.losses.arcs import Objective, arc_log_probs, arc_weights
from asr.losses.rows import summarise
from asr.losses.targets import Targets, check_targets
from asr.text.tokenizer import Tokenizer

MAX_NODES = 30_000_000  # frames x labels: about 8 minutes of speech in word pieces
TILE_ROWS = 1024


class Alignment(NamedTuple):
    """The timed words, and what a picture of them needs."""

    transcript: Transcript
    samples: Tensor
    targets: Targets
    lattice: Band
    weights: Tensor  # [frames * (labels + 1), arcs]
    path: list[tuple[int, int, int]]  # (frame, position, arc)


@torch.inference_mode()
def align(recognizer: Recognizer, audio: Audio, text: str) -> Alignment:
    """The times at which the model would write `text` for `audio`. Words keep the spelling that they have in `text`."""
    network = recognizer.network
    tokenizer = recognizer.tokenizer
    topology = network.topology
    spellings = _spellings(tokenizer, text)
    labels = [label for _, spelling in spellings for label in spelling]
    samples = join_and_mix(read_input(audio))
    seconds = len(samples) / SAMPLE_RATE
    if len(samples) < MIN_SAMPLES:
        raise InputError(f"{seconds:g} s of audio are too short to align")
    if seconds / recognizer.frame_seconds * len(labels) > MAX_NODES:
        raise InputError(
            f"{seconds:.0f} s and {len(labels):,} labels pass the limit of {MAX_NODES:,} nodes; split them"
        )

    frames = _encode(recognizer, samples)
    targets = _targets(network, len(frames), labels)
    lattice = full_band(targets.frames, targets.labels, network.device)
    blank_log_probs, label_log_probs = arc_log_probs(_summaries(network, frames, labels, targets), topology)
    weights = arc_weights(blank_log_probs, label_log_probs, lattice, Objective(topology))
    path = best_path(weights, lattice, topology.arcs)
    if path is None:
        raise InputError(f"this model cannot fit {len(labels)} labels into {len(frames)} frames")

    tokens = iter(_tokens_along(path, topology, labels, label_log_probs))
    words = tuple(
        tokenizer.word(word, list(islice(tokens, len(spelling))), recognizer.frame_seconds, seconds)
        for word, spelling in spellings
    )
    return Alignment(
        transcript=Transcript(" ".join(text.split()), words, seconds),
        samples=torch.from_numpy(samples),
        targets=targets,
        lattice=lattice,
        weights=weights,
        path=path,
    )


def _spellings(tokenizer: Tokenizer, text: str) -> list[tuple[str, list[int]]]:
    """Each word with its labels. One that has none, such as a dash, is left out."""
    fit_case = str.lower if tokenizer.needs_lower_case([text]) else str
    spelt = [(word, tokenizer.spell(fit_case(word))) for word in text.split()]
    return [(word, labels) for word, labels in spelt if labels]


def _encode(recognizer: Recognizer, samples: Samples) -> Tensor:
    """Frames [T, H] for all of the audio, pauses included, so that frame t lies at t times `frame_seconds`."""
    limits = WindowLimits.for_model(recognizer.network.utterance_seconds)
    spans = tiling_spans(samples, limits, frame=round(recognizer.frame_seconds * SAMPLE_RATE))
    return torch.cat(recognizer.encoder([samples[span.start : span.end] for span in spans]))


def _targets(network: Network, frames: int, labels: list[int]) -> Targets:
    """As the losses take them, for a batch of one."""
    logits_shape = (1, frames, len(labels) + 1, network.vocab_size + network.topology.special_outputs)
    return check_targets(
        torch.tensor([labels], dtype=torch.int64),
        torch.tensor([frames]),
        torch.tensor([len(labels)]),
        logits_shape,
        network.vocab_size,
        len(network.topology.durations),
        network.device,
    )


def _summaries(network: Network, frames: Tensor, labels: list[int], targets: Targets) -> Tensor:
    """Each lattice node's logits, reduced by `summarise`. It uses the search's calls, so an export aligns too."""
    state = network.initial_state(1)
    outputs = []
    for token in torch.tensor([network.vocab_size, *labels], device=network.device):
        output, state = network.predict(token[None], state)
        outputs.append(output)
    predictions = torch.cat(outputs)  # [labels + 1, H]

    nodes = len(frames) * len(predictions)
    summary = frames.new_empty(nodes, 2 + len(targets.special))
    for first in range(0, nodes, TILE_ROWS):
        node = torch.arange(first, min(first + TILE_ROWS, nodes), device=network.device)
        position = node % len(predictions)
        logits = network.join(frames[node // len(predictions)], predictions[position])
        summary[node] = summarise(logits, targets.next_label[0, position], targets.special)
    return summary


def _tokens_along(
    path: list[tuple[int, int, int]], topology: Topology, labels: list[int], label_log_probs: Tensor
) -> list[Token]:
    """A token for each arc of `path` that writes a label. `label_log_probs` is [nodes, durations]."""
    arcs = topology.arcs
    writing = [(frame, position, arcs[arc]) for frame, position, arc in path if arcs[arc].labels]
    nodes = [frame * (len(labels) + 1) + position for frame, position, _ in writing]
    log_probs = label_log_probs[nodes].logsumexp(1).tolist()
    return [
        Token(label=labels[position], start=frame, end=frame + max(arc.frames, 1), log_prob=log_prob)
        for (frame, position, arc), log_prob in zip(writing, log_probs, strict=True)
    ]
