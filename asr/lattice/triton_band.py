"""`asr.lattice.band.band_starts` on CUDA, in two launches and with no temporaries the size of the lattice."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from asr.core.devices import block_size


def band_starts(occupancy: Tensor, limits: Tensor) -> Tensor:
    batch, frames, positions, _ = occupancy.shape
    starts = torch.empty(batch, frames, dtype=torch.int64, device=occupancy.device)
    wide = block_size(positions)
    long = block_size(frames)
    with torch.cuda.device_of(occupancy):
        window_kernel[(frames, batch)](occupancy.contiguous(), limits, starts, positions, BLOCK=wide)
        connect_kernel[(batch,)](limits, starts, frames, BLOCK=long, num_warps=min(max(long // 256, 1), 16))
    return starts


@triton.jit(do_not_specialize=["positions"])
def window_kernel(
    occupancy: tl.tensor, limits: tl.tensor, starts: tl.tensor, positions: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """One program per frame: the start of the window that keeps most."""
    utterance = tl.program_id(1).to(tl.int64)
    batch = tl.num_programs(1)
    frame = utterance * tl.num_programs(0) + tl.program_id(0)
    width = tl.load(limits + batch + utterance)
    last = tl.load(limits + 2 * batch + utterance)
    start = tl.arange(0, BLOCK)
    fits = start <= last
    blank = occupancy + (frame * positions + start) * 2
    kept = -tl.load(blank - 1, mask=fits & (start > 0), other=0.0)  # the label arc from below
    slot = width * 0
    while slot < width:
        kept += tl.load(blank + 2 * slot, mask=fits, other=0.0)
        slot += 1
    best = tl.argmax(tl.where(fits, kept, float("-inf")), 0)
    tl.store(starts + frame, tl.minimum(best.to(tl.int64), last))


@triton.jit
def _lesser(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit(do_not_specialize=["max_frames"])
def connect_kernel(limits: tl.tensor, starts: tl.tensor, max_frames: tl.tensor, BLOCK: tl.constexpr) -> None:
    """One program per utterance. Lanes run from the last frame back, so a scan is a minimum over later frames."""
    utterance = tl.program_id(0).to(tl.int64)
    batch = tl.num_programs(0)
    frames = tl.load(limits + utterance)
    last = tl.load(limits + 2 * batch + utterance)
    frame = max_frames - 1 - tl.arange(0, BLOCK).to(tl.int64)
    own = starts + utterance * max_frames + frame
    chosen = tl.where(frame < frames - 1, tl.load(own, mask=frame >= 0, other=0), last)
    steepest = tl.load(limits + 3 * batch + utterance) * frame
    slack = tl.associative_scan(steepest - tl.associative_scan(chosen, 0, _lesser), 0, _lesser)
    tl.store(own, steepest - tl.maximum(slack, 0), mask=frame >= 0)
