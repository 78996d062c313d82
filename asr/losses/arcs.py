"""From what the joint says at each node to the loss: arc weights, then the lattice."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.core.topology import Topology
from asr.lattice import Band, PathSum, sum_paths
from asr.lattice.band import FRAMES, WIDTH


@dataclass(frozen=True)
class Objective:
    """A topology and the terms that shape its training.

    fastemit_lambda: the label arcs' gradient is multiplied by 1 + this. The value stays the likelihood.
    delay_penalty: a label on frame t of T gains ``delay_penalty * ((T - 1) / 2 - t)`` (Kang et al. 2022).
    sigma: every arc loses this much, which favours paths of few, long arcs (TDT and multi-blank).
    final_blank: a path must end with a blank, as in NeMo's TDT.
    backend: "auto" is Numba on the CPU and Triton on CUDA; "k2" sums the lattice with k2's recursion.
    """

    topology: Topology = field(default_factory=Topology)
    fastemit_lambda: float = 0.0
    delay_penalty: float = 0.0
    sigma: float = 0.0
    final_blank: bool = False
    backend: str = "auto"

    def __post_init__(self) -> None:
        for name in ("fastemit_lambda", "delay_penalty", "sigma"):
            if not getattr(self, name) >= 0:
                raise InputError(f"{name} must be 0 or more, got {getattr(self, name)}")
        if self.sigma and not self.topology.durations:
            raise InputError(f"sigma has no effect on '{self.topology.kind}', whose paths all have as many arcs")
        if self.final_blank and self.topology.kind != "tdt":
            raise InputError(f"final_blank is a TDT option; the topology is '{self.topology.kind}'")
        if self.backend == "k2":
            from asr.lattice.k2_backend import require_k2

            require_k2(self.topology)
        elif self.backend != "auto":
            raise InputError(f"unknown backend '{self.backend}'; choose auto or k2")


def arc_log_probs(summary: Tensor, topology: Topology) -> tuple[Tensor, Tensor]:
    """Log-probabilities of (blank arcs, label arcs), each [N, arcs], from row summaries (see `asr.losses.rows`)."""
    all_labels, target, special = summary.split([1, 1, summary.shape[1] - 2], 1)
    # To the topology, the labels together are a vocabulary of one.
    symbols, durations = topology.log_probs(torch.cat([all_labels, special], 1))
    label = symbols[:, :1] + (target - all_labels)
    blank = symbols[:, 1:]
    if durations is None:
        return blank, label
    advancing = [durations[:, i] for i, frames in enumerate(topology.durations) if frames]
    return blank + torch.stack(advancing, 1), label + durations


def arc_weights(blank: Tensor, label: Tensor, band: Band, objective: Objective) -> Tensor:
    """[N, A] in the order of `Topology.arcs`, with the objective's terms added."""
    arcs = objective.topology.arcs
    if objective.topology.kind == "constrained":  # the label also pays the blank of the node above
        utterance, frame, position = band.nodes
        on_top = position - band.starts[utterance, frame] + 1 >= band.table[utterance, WIDTH]
        label = label + blank.roll(-1, 0).masked_fill(on_top[:, None], -torch.inf)
    if objective.delay_penalty or objective.final_blank:
        frame = band.nodes.frame[:, None]
        frames = band.table[band.nodes.utterance, FRAMES][:, None]
        label = label + objective.delay_penalty * ((frames - 1).to(label.dtype) / 2 - frame)
        if objective.final_blank:
            last = torch.cat([frame + arc.frames == frames for arc in arcs if arc.labels], 1)
            label = label.masked_fill(last, -torch.inf)
    weights = torch.cat([blank, label], 1)
    return weights - objective.sigma if objective.sigma else weights


def arc_paths(blank: Tensor, label: Tensor, band: Band, objective: Objective) -> PathSum:
    weights = arc_weights(blank, label, band, objective)
    return sum_paths(weights, band, objective.topology.arcs, objective.fastemit_lambda, objective.backend)


def summary_loss(summary: Tensor, band: Band, objective: Objective) -> Tensor:
    """The negative log-likelihood of each utterance, [B]."""
    return -arc_paths(*arc_log_probs(summary, objective.topology), band, objective).log_likelihood
