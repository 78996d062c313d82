"""The lattices of short stretches, each with known labels, in one batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from asr.core.labels import pad_labels
from asr.core.records import Token
from asr.inference.encoding import Network
from asr.lattice import best_path, full_band, sum_paths
from asr.losses.arcs import Objective, arc_log_probs, arc_weights
from asr.losses.rows import summarise
from asr.losses.targets import check_targets

TILE_ROWS = 1024

Steps = list[tuple[int, int, int]]  # (frame, position, arc)


class Stretch(NamedTuple):
    frames: Tensor  # [T, H]
    labels: Sequence[int]
    history: Sequence[int] = ()  # labels that the predictor has read before

    @property
    def nodes(self) -> int:
        return len(self.frames) * (len(self.labels) + 1)


class Lattices:
    """It uses the search's calls, so an export aligns too."""

    def __init__(self, network: Network, stretches: Sequence[Stretch]) -> None:
        self.network = network
        self.stretches = stretches
        frame_counts = torch.tensor([len(stretch.frames) for stretch in stretches])
        labels = pad_labels([stretch.labels for stretch in stretches])
        outputs = network.vocab_size + network.topology.special_outputs
        self.targets = check_targets(
            labels,
            frame_counts,
            torch.tensor([len(stretch.labels) for stretch in stretches]),
            (len(stretches), int(frame_counts.max()), labels.shape[1] + 1, outputs),
            network.vocab_size,
            len(network.topology.durations),
            network.device,
        )
        self.band = full_band(self.targets.frames, self.targets.labels, network.device)
        blank_log_probs, label_log_probs = arc_log_probs(self._summaries(), network.topology)
        self.weights = arc_weights(blank_log_probs, label_log_probs, self.band, Objective(network.topology))
        rows = self.band.rows.tolist()
        self._host_weights = self.weights.cpu().split(rows)
        self._label_log_probs = label_log_probs.logsumexp(1).cpu().split(rows)

    def log_likelihoods(self) -> list[float]:
        """Minus infinity where the labels do not fit into the frames."""
        return sum_paths(self.weights, self.band, self.network.topology.arcs).log_likelihood.tolist()

    def best_path(self, index: int) -> Steps | None:
        one = slice(index, index + 1)
        band = full_band(self.band.frames[one], self.band.labels[one], torch.device("cpu"))
        return best_path(self._host_weights[index], band, self.network.topology.arcs)

    def tokens(self, index: int, path: Steps) -> list[Token]:
        """One for each label of that stretch."""
        labels = self.stretches[index].labels
        arcs = self.network.topology.arcs
        log_probs = self._label_log_probs[index].numpy().reshape(-1, len(labels) + 1)
        return [
            Token(labels[position], frame, frame + max(arcs[arc].frames, 1), float(log_probs[frame, position]))
            for frame, position, arc in path
            if arcs[arc].labels
        ]

    def _summaries(self) -> Tensor:
        """Each node's logits, reduced by `summarise`."""
        device = self.network.device
        frames = torch.cat([stretch.frames for stretch in self.stretches]).to(device)
        first_frames = (self.band.frames.cumsum(0) - self.band.frames).to(device)
        predictions = self._predictions()
        histories = torch.tensor([len(stretch.history) for stretch in self.stretches], device=device)
        summaries = []
        for stretch, frame, position in zip(*(part.split(TILE_ROWS) for part in self.band.nodes), strict=True):
            encoder = frames[first_frames[stretch] + frame]
            logits = self.network.join(encoder, predictions[stretch, histories[stretch] + position])
            summaries.append(summarise(logits, self.targets.next_label[stretch, position], self.targets.special))
        return torch.cat(summaries)

    def _predictions(self) -> Tensor:
        """The predictor's output [B, steps, H] after each label, from the blank that comes before the history."""
        network = self.network
        tokens = pad_labels([[network.vocab_size, *stretch.history, *stretch.labels] for stretch in self.stretches])
        state = network.initial_state(len(tokens))
        outputs = []
        for step in tokens.T.contiguous().to(network.device):
            output, state = network.predict(step, state)
            outputs.append(output)
        return torch.stack(outputs, 1)
