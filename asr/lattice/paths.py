"""The sum over all paths through a band, with its gradient.

A path starts on node (0, 0) and ends on (T, U) exactly. Arcs that leave the band, or pass T or U, do not
exist, whatever their weight. A weight may be minus infinity. An utterance with no path has log-likelihood
minus infinity and zero occupancy, so it adds nothing to the gradient. A NaN weight gives a NaN likelihood.
Sums run in float64 on our own back ends, and in the weights' type on k2.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from asr.core.devices import TRITON, Results
from asr.core.topology import Arc, Topology
from asr.lattice.band import Band, full_band

SHARPNESS = 1e6


class PathSum(NamedTuple):
    log_likelihood: Tensor  # [B], differentiable
    occupancy: Tensor  # [N, A]: the posterior probability that a path takes each arc


def sum_paths(
    weights: Tensor, band: Band, arcs: Sequence[Arc], fastemit_lambda: float = 0.0, backend: str = "auto"
) -> PathSum:
    """Forward-backward over `weights` [N, A], the log-weight of each arc out of each of the band's rows.

    FastEmit multiplies the gradient of the label arcs by 1 + `fastemit_lambda` and leaves the value alone.
    """
    return PathSum(*_SumPaths.apply(weights, band, tuple(arcs), fastemit_lambda, backend))


def best_path(weights: Tensor, band: Band, arcs: Sequence[Arc]) -> list[tuple[int, int, int]] | None:
    """The likeliest path through a band of one utterance, as (frame, position, arc) steps, if it has a path.

    The maximum is the sum at zero temperature. The path found is within log(paths) / `SHARPNESS` of the best.
    """
    total, occupancy = sum_paths(weights.detach().double() * SHARPNESS, band, arcs)
    if not total.isfinite().all():
        return None
    choices = occupancy.argmax(1).cpu().numpy()
    starts = band.starts[0].tolist()
    stride = int(band.strides[0])
    steps = []
    frame = 0
    position = 0
    frames = int(band.frames[0])
    while frame < frames:
        arc = int(choices[frame * stride + position - starts[frame]])
        steps.append((frame, position, arc))
        frame = frame + arcs[arc].frames
        position = position + arcs[arc].labels
    return steps


class _SumPaths(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, band: Band, arcs: tuple[Arc, ...], fastemit: float, backend: str
    ) -> tuple[Tensor, Tensor]:
        if backend == "k2":
            from asr.lattice.k2_backend import forward_backward
        elif TRITON.usable(weights.device, _check_triton):
            from asr.lattice.triton_backend import forward_backward
        else:
            from asr.lattice.numba_backend import forward_backward

        log_likelihood, occupancy = forward_backward(weights.detach().contiguous(), band, arcs)
        ctx.band = band
        ctx.arc_scale = [1.0 + fastemit * arc.labels for arc in arcs]
        ctx.save_for_backward(occupancy)
        ctx.mark_non_differentiable(occupancy)
        ctx.set_materialize_grads(False)
        return log_likelihood.to(weights.dtype), occupancy

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
        (occupancy,) = ctx.saved_tensors
        scale = grad[:, None] * torch.tensor(ctx.arc_scale, dtype=grad.dtype).to(grad.device, non_blocking=True)
        if ctx.band.padded:
            weights = (occupancy.view(len(grad), -1, scale.shape[1]) * scale[:, None]).flatten(0, 1)
        else:
            weights = scale.index_select(0, ctx.band.nodes.utterance).mul_(occupancy)
        return weights, None, None, None, None


def _check_triton(device: torch.device) -> tuple[Results, Results]:
    from asr.lattice import numba_backend, triton_backend

    band = full_band(torch.tensor([3, 2]), torch.tensor([2, 1]), device)
    weights = -torch.arange(2.0 * int(band.rows.sum()), device=device).view(-1, 2).cos().abs()
    arcs = Topology().arcs
    return triton_backend.forward_backward(weights, band, arcs), numba_backend.forward_backward(weights, band, arcs)
