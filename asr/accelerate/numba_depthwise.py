"""The blocks' depthwise convolution on the CPU, for fixed weights.

oneDNN prepares a kernel for each new length and rearranges the weight at every call, which outweighs so few sums.
"""

import numba
import torch
from torch import Tensor

from asr.accelerate.numba_stem import weight_table
from asr.accelerate.swap import Converted
from asr.core.devices import compute_dtype
from asr.core.kernels import Array, can_take, exact, kernel
from asr.models.conformer import Convolution


class FixedConvolution(Converted, Convolution):
    def prepare(self) -> None:
        self.table = weight_table(self.depthwise).float().numpy(force=True)

    def convolve(self, padded: Tensor) -> Tensor:
        if compute_dtype(padded) != torch.float32 or padded.requires_grad or not can_take(padded):
            return super().convolve(padded)
        batch, frames, dim = padded.shape
        given_lead = self.lead if self.causal else 0
        mixed = padded.new_empty(batch, frames - given_lead, dim)
        _convolve(padded.contiguous(), self.table, self.lead - given_lead, mixed)
        return mixed


@kernel
def _convolve(inputs: Array, table: Array, lead: int, outputs: Array) -> None:
    """Both are [B, T, D]. An output frame's first tap lies `lead` frames before its own number; outside, all is 0."""
    frames = outputs.shape[1]
    for index in numba.prange(len(outputs) * frames):
        clip, frame = divmod(numba.int64(index), frames)
        _convolve_frame(inputs[clip], table, frame - lead, outputs[clip, frame])


@exact
def _convolve_frame(inputs: Array, table: Array, first: int, output: Array) -> None:
    taps = len(table) - 1
    for channel in range(len(output)):
        output[channel] = table[taps, channel]  # the bias
    for tap in range(max(-first, 0), min(taps, len(inputs) - first)):
        frame = inputs[first + tap]
        weights = table[tap]
        for channel in range(len(output)):
            output[channel] += frame[channel] * weights[channel]
