"""The lattice on CUDA.

One program sweeps one utterance in one direction, a frame at a time. Label arcs within a frame are a
first-order recurrence, so one associative scan settles the frame. The forward and backward sweeps run side
by side; a second kernel turns them into occupancies.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from asr.core.devices import block_size
from asr.core.topology import Arc
from asr.lattice.band import OFFSET, Band


def forward_backward(weights: Tensor, band: Band, arcs: Sequence[Arc]) -> tuple[Tensor, Tensor]:
    """Log-likelihoods float64 [B] and occupancies [N, A] for contiguous `weights` [N, A]."""
    batch, max_frames = band.starts.shape
    block = block_size(int(band.widths.max()))
    shared = (weights, band.starts.contiguous(), band.table, torch.tensor(arcs).to(weights.device, non_blocking=True))
    sizes = {"ARCS": len(arcs), "BLOCK": block, "num_warps": min(max(block // 64, 1), 8)}
    sums = torch.empty(2, len(weights), dtype=torch.float64, device=weights.device)
    occupancy = torch.zeros_like(weights)
    within = arcs.index(Arc(0, 1)) if Arc(0, 1) in arcs else -1

    with torch.cuda.device_of(weights):
        sweep_kernel[(batch, 2)](*shared, sums, len(weights), max_frames, WITHIN=within, **sizes)
        occupancy_kernel[(max_frames, batch)](*shared, sums[0], sums[1], occupancy, max_frames, **sizes)
    return sums[1].index_select(0, band.table[:, OFFSET]), occupancy


@triton.jit
def _log_add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    top = tl.maximum(a, b)
    shift = tl.where(top == float("-inf"), 0.0, top)
    return shift + tl.log(tl.exp(a - shift) + tl.exp(b - shift))


@triton.jit
def _chain(step_a: tl.tensor, sum_a: tl.tensor, step_b: tl.tensor, sum_b: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Compose two maps of the form x -> log_add(x + step, sum)."""
    return step_a + step_b, _log_add(sum_a + step_b, sum_b)


@triton.jit
def _locate(starts: tl.tensor, layout: tl.tensor, t: tl.tensor, u: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The rows of nodes (t, u) of one utterance, and which of them the band holds."""
    has_frame = (t >= 0) & (t < tl.load(layout))
    slot = u - tl.load(starts + t, mask=has_frame, other=0)
    row = tl.load(layout + 4) + t * tl.load(layout + 3) + slot
    return row, has_frame & (slot >= 0) & (slot < tl.load(layout + 2))


@triton.jit(do_not_specialize=["rows", "max_frames"])
def sweep_kernel(
    weights: tl.tensor,
    all_starts: tl.tensor,
    table: tl.tensor,
    steps: tl.tensor,
    both_sums: tl.tensor,
    rows: tl.tensor,
    max_frames: tl.tensor,
    WITHIN: tl.constexpr,
    ARCS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Alpha into ``both_sums[0]``, beta into ``both_sums[1]``. WITHIN is the index of arc (0, 1), or -1."""
    utterance = tl.program_id(0).to(tl.int64)
    direction = tl.program_id(1).to(tl.int64)
    backward = direction == 1
    sign = 2 * direction - 1  # towards the nodes that are already summed
    sums = both_sums + direction * rows
    starts = all_starts + utterance * max_frames
    layout = table + utterance * 5
    frames = tl.load(layout)
    labels = tl.load(layout + 1)
    width = tl.load(layout + 2)
    lane = tl.arange(0, BLOCK)
    slot = tl.where(backward, width - 1 - lane, lane)

    done = frames * 0
    while done < frames:
        t = tl.where(backward, frames - 1 - done, done)
        u = tl.load(starts + t) + slot
        row, live = _locate(starts, layout, t, u)
        total = tl.where((direction == 0) & (t == 0) & (u == 0), 0.0, float("-inf")).to(tl.float64)
        for arc in tl.static_range(ARCS):
            if arc != WITHIN:
                other_t = t + sign * tl.load(steps + 2 * arc)
                other_u = u + sign * tl.load(steps + 2 * arc + 1)
                other, held = _locate(starts, layout, other_t, other_u)
                ends = backward & (other_t == frames) & (other_u == labels)
                beyond = tl.where(ends, 0.0, tl.load(sums + other, mask=live & held, other=float("-inf")))
                source = tl.where(backward, row, other)
                weight = tl.load(weights + source * ARCS + arc, mask=live & (held | ends), other=float("-inf"))
                total = _log_add(total, beyond + weight.to(tl.float64))
        if WITHIN >= 0:
            source = row - 1 + direction
            step = tl.load(weights + source * ARCS + WITHIN, mask=live & (lane > 0), other=float("-inf"))
            _, total = tl.associative_scan((step.to(tl.float64), total), 0, _chain)
        tl.store(sums + row, total, mask=live)
        tl.debug_barrier()  # the next frame reads what other threads have just stored
        done += 1


@triton.jit(do_not_specialize=["max_frames"], do_not_specialize_on_alignment=["beta"])
def occupancy_kernel(
    weights: tl.tensor,
    all_starts: tl.tensor,
    table: tl.tensor,
    steps: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    occupancy: tl.tensor,
    max_frames: tl.tensor,
    ARCS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program per frame: exp(alpha + weight + beta - log-likelihood) for every arc out of it."""
    t = tl.program_id(0).to(tl.int64)
    utterance = tl.program_id(1).to(tl.int64)
    starts = all_starts + utterance * max_frames
    layout = table + utterance * 5
    frames = tl.load(layout)
    labels = tl.load(layout + 1)
    total = tl.load(beta + tl.load(layout + 4) + tl.zeros([BLOCK], tl.int64))
    u = tl.load(starts + t) + tl.arange(0, BLOCK)
    row, live = _locate(starts, layout, t, u)
    live = live & (total > float("-inf"))
    arrived = tl.load(alpha + row, mask=live, other=0.0) - total

    for arc in tl.static_range(ARCS):
        next_t = t + tl.load(steps + 2 * arc)
        next_u = u + tl.load(steps + 2 * arc + 1)
        target, held = _locate(starts, layout, next_t, next_u)
        ends = (next_t == frames) & (next_u == labels)
        exists = live & (held | ends)
        beyond = tl.load(beta + target, mask=live & held, other=0.0)
        weight = tl.load(weights + row * ARCS + arc, mask=exists, other=0.0)
        tl.store(occupancy + row * ARCS + arc, tl.exp(arrived + weight.to(tl.float64) + beyond), mask=exists)
