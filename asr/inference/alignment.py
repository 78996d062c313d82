"""Forced alignment: the likeliest path through the whole lattice of a known transcript."""

from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from asr.audio.reading import joined
from asr.core.errors import InputError
from asr.core.records import MIN_SAMPLES, SAMPLE_RATE, Token, Transcript
from asr.inference.encoding import Network
from asr.inference.inputs import Audio, pieces_of
from asr.inference.recognizer import Recognizer
from asr.inference.windows import cut_windows
from asr.lattice import Band, best_path, full_band
from asr.losses.arcs import Objective, arc_log_probs, arc_weights
from asr.losses.rows import summarise
from asr.losses.targets import Targets, check_targets

MAX_NODES = 30_000_000  # frames x labels: about 8 minutes of speech in word pieces
TILE_ROWS = 1024


class Alignment(NamedTuple):
    transcript: Transcript
    samples: Tensor
    targets: Targets
    lattice: Band
    weights: Tensor  # [frames * (labels + 1), arcs]
    path: list[tuple[int, int, int]]  # (frame, position, arc)


@torch.inference_mode()
def align(recognizer: Recognizer, audio: Audio, text: str) -> Alignment:
    """Words keep the spelling that they have in `text`."""
    network, tokenizer, topology = recognizer.network, recognizer.tokenizer, recognizer.network.topology
    arcs, samples = topology.arcs, torch.from_numpy(joined(pieces_of(audio)))
    fit_case = str.lower if tokenizer.needs_lower_case([text]) else str
    spellings = [(word, labels) for word in text.split() if (labels := tokenizer.spell(fit_case(word)))]
    labels = [label for _, spelling in spellings for label in spelling]
    seconds = len(samples) / SAMPLE_RATE
    if len(samples) < MIN_SAMPLES:
        raise InputError(f"{seconds:g} s of audio are too short to align")
    if seconds / recognizer.frame_seconds * len(labels) > MAX_NODES:
        raise InputError(
            f"{seconds:.0f} s and {len(labels):,} labels pass the limit of {MAX_NODES:,} nodes; split them"
        )

    windows = cut_windows([samples.numpy()], round(recognizer.frame_seconds * SAMPLE_RATE))
    frames = torch.cat(recognizer.encoder([window.samples for window in windows]))
    shape = 1, len(frames), len(labels) + 1, network.vocab_size + topology.special_outputs
    batch = torch.tensor([labels], dtype=torch.int64), torch.tensor([len(frames)]), torch.tensor([len(labels)])
    targets = check_targets(*batch, shape, network.vocab_size, len(topology.durations), network.device)
    lattice = full_band(targets.frames, targets.labels, network.device)
    blank, label = arc_log_probs(_summaries(network, frames, labels, targets), topology)
    weights = arc_weights(blank, label, lattice, Objective(topology))
    path = best_path(weights, lattice, arcs)
    if path is None:
        raise InputError(f"this model cannot fit {len(labels)} labels into {len(frames)} frames")

    writing = [(frame, position, arcs[arc].frames) for frame, position, arc in path if arcs[arc].labels]
    log_probs = label[[frame * shape[2] + position for frame, position, _ in writing]].logsumexp(1).tolist()
    tokens = (Token(labels[u], t, t + max(step, 1), p) for (t, u, step), p in zip(writing, log_probs, strict=True))
    words = tuple(
        tokenizer.word(word, list(islice(tokens, len(spelling))), recognizer.frame_seconds, seconds)
        for word, spelling in spellings
    )
    return Alignment(Transcript(" ".join(text.split()), words, seconds), samples, targets, lattice, weights, path)


def _summaries(network: Network, frames: Tensor, labels: list[int], targets: Targets) -> Tensor:
    """Through the calls that search uses, so that an exported model aligns too."""
    state, outputs = network.initial_state(1), []
    for token in torch.tensor([network.vocab_size, *labels], device=network.device):
        output, state = network.predict(token[None], state)
        outputs.append(output)
    predictions, nodes = torch.cat(outputs), len(frames) * len(outputs)
    summary = frames.new_empty(nodes, 2 + len(targets.special))
    for first in range(0, nodes, TILE_ROWS):
        node = torch.arange(first, min(first + TILE_ROWS, nodes), device=network.device)
        position = node % len(outputs)
        logits = network.join(frames[node // len(outputs)], predictions[position])
        summary[node] = summarise(logits, targets.next_label[0, position], targets.special)
    return summary
