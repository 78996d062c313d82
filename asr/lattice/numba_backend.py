"""The lattice on the CPU. It also serves a GPU on which Triton cannot run, by copying to the host and back."""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asr.core.topology import Arc
from asr.lattice.band import Band

Array = NDArray[Any]

NEGLIGIBLE = 1e-30  # occupancy below this is left at zero
OUT_OF_REACH = -37.0  # adding a term this many nats smaller does not change a float64


def forward_backward(weights: Tensor, band: Band, arcs: Sequence[Arc]) -> tuple[Tensor, Tensor]:
    """Log-likelihoods float64 [B] and occupancies [N, A] for contiguous `weights` [N, A]."""
    device = weights.device
    weights = weights.cpu()
    all_starts = band.starts.cpu().numpy()
    log_likelihood = torch.empty(len(band.frames), dtype=torch.float64)
    occupancy = torch.zeros_like(weights)
    steps = np.array(arcs, dtype=np.int64)
    for b, (frames, labels, width, stride, offset) in enumerate(band.table.tolist()):
        rows = slice(offset, offset + frames * stride)
        arc_weights, out = (x.numpy()[rows].reshape(frames, stride, -1) for x in (weights, occupancy))
        starts = all_starts[b, :frames]
        alpha = np.empty((frames, width))
        total = _forward(arc_weights, starts, steps, labels, alpha)
        if math.isfinite(total):
            _backward(arc_weights, starts, steps, labels, alpha, total, out)
        log_likelihood[b] = total
    return log_likelihood.to(device), occupancy.to(device)


@numba.njit(cache=True, inline="always")
def _source(starts: Array, width: int, t: int, u: int) -> int:
    """The band slot of node (t, u), or -1 where there is no such node."""
    if t < 0 or t >= len(starts):
        return -1
    slot = u - starts[t]
    return slot if 0 <= slot < width else -1


@numba.njit(cache=True, inline="always")
def _arrivals(weights: Array, starts: Array, steps: Array, alpha: Array, t: int, u: int) -> float:
    """The log-sum over the arcs into node (t, u)."""
    top = -math.inf
    scaled = 1.0
    for arc in range(len(steps)):
        before = t - steps[arc, 0]
        slot = _source(starts, alpha.shape[1], before, u - steps[arc, 1])
        if slot < 0:
            continue
        score = alpha[before, slot] + weights[before, slot, arc]
        if score > top:
            scaled = 1.0 + scaled * math.exp(top - score) if top - score > OUT_OF_REACH else 1.0
            top = score
        elif score - top > OUT_OF_REACH:
            scaled += math.exp(score - top)
        elif math.isnan(score):
            return score
    return top if scaled == 1.0 else top + math.log(scaled)


@numba.njit(cache=True, nogil=True)
def _forward(weights: Array, starts: Array, steps: Array, labels: int, alpha: Array) -> float:
    frames, width = alpha.shape
    for t in range(frames):
        for slot in range(width):
            u = starts[t] + slot
            alpha[t, slot] = _arrivals(weights, starts, steps, alpha, t, u) if t or u else 0.0
    return _arrivals(weights, starts, steps, alpha, frames, labels)


@numba.njit(cache=True, nogil=True)
def _backward(
    weights: Array, starts: Array, steps: Array, labels: int, alpha: Array, total: float, occupancy: Array
) -> None:
    """Share each node's occupancy among the arcs into it, from the end back, passing over unvisited nodes."""
    frames, width = alpha.shape
    visits = np.zeros((frames + 1, width))
    visits[frames, 0] = 1.0
    for t in range(frames, -1, -1):
        for here in range(width - 1, -1, -1):
            if visits[t, here] < NEGLIGIBLE:
                continue
            u, arrived = (labels, total) if t == frames else (starts[t] + here, alpha[t, here])
            for arc in range(len(steps)):
                before = t - steps[arc, 0]
                slot = _source(starts, width, before, u - steps[arc, 1])
                if slot >= 0:
                    share = visits[t, here] * math.exp(alpha[before, slot] + weights[before, slot, arc] - arrived)
                    visits[before, slot] += share
                    if share >= NEGLIGIBLE:
                        occupancy[before, slot, arc] = share
