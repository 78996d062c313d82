"""Layers that run faster on the CPU once their weights are fixed."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.accelerate.cpu_subsampling import CpuSubsampling
from asr.accelerate.numba_depthwise import FixedConvolution
from asr.accelerate.numba_silu import FastSiLU
from asr.accelerate.swap import Converted
from asr.core import matmul
from asr.core.devices import compute_dtype
from asr.models.attention import RelativeAttention

ARRANGE_AFTER = 12  # calls, by when keeping the arrangement would have paid for itself
ARRANGED_FOR_ROWS = 256
MIN_MULTIPLICATIONS = 1 << 20  # a smaller product does not repay entering oneDNN

Matmul = Callable[[Tensor], Tensor]


def layers() -> list[type]:
    faster: list[type] = [CpuSubsampling, FastSiLU, FixedConvolution, FixedRelativeAttention]
    if matmul.HAS_ONEDNN and hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
        faster += [FixedLinear, FixedLSTM]
    return faster


class FixedMatmul:
    """``rows @ weight.T + bias`` for a weight that will not change.

    oneDNN rearranges a weight at every call, which for a few rows is most of the work. Keeping the result costs
    time and a second copy, so it is done only once the weight proves to be in repeated use.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = weight.detach()
        self.bias = None if bias is None else bias.detach()
        self.min_rows = MIN_MULTIPLICATIONS // weight.numel()
        self.calls = 0
        self.arranged: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}

    def __call__(self, rows: Tensor) -> Tensor:
        if rows.numel() < self.min_rows * rows.shape[-1]:
            return F.linear(rows, self.weight, self.bias)
        dtype = compute_dtype(rows)
        weight, bias = self.arranged.get(dtype) or self._weight_and_bias(dtype)
        return matmul.onednn_linear(rows.to(dtype), weight, bias)

    def _weight_and_bias(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        self.calls += 1
        weight = self.weight.to(dtype)
        bias = None if self.bias is None else self.bias.to(dtype)
        if self.calls > ARRANGE_AFTER:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, ARRANGED_FOR_ROWS)
            self.arranged[dtype] = weight, bias
        return weight, bias


class FixedLinear(Converted, nn.Linear):
    def prepare(self) -> None:
        self.matmul: Matmul = FixedMatmul(self.weight, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.matmul(x)


class FixedLSTM(Converted, nn.LSTM):
    """PyTorch's CPU LSTM rearranges all its weights at every call, and a search calls it for every token."""

    make_matmul: Callable[[Tensor, Tensor], Matmul] = FixedMatmul

    def prepare(self) -> None:
        self.gates = []
        if self.batch_first and self.bias and not (self.bidirectional or self.proj_size):
            for from_input, from_hidden, input_bias, hidden_bias in self.all_weights:
                weight = torch.cat([from_input, from_hidden], 1)
                self.gates.append(self.make_matmul(weight, input_bias + hidden_bias))

    def forward(self, x: Any, state: Any = None) -> Any:
        is_one_step = state is not None and isinstance(x, Tensor) and x.ndim == 3 and x.shape[1] == 1
        if not (self.gates and is_one_step):
            return super().forward(x, state)
        output = x[:, 0]
        hiddens, cells = [], []
        for gates, hidden, cell in zip(self.gates, *state, strict=True):
            input_gate, forget_gate, candidate, output_gate = gates(torch.cat([output, hidden], 1)).chunk(4, 1)
            cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), candidate.tanh())
            output = output_gate.sigmoid() * cell.tanh()
            hiddens.append(output)
            cells.append(cell)
        return output[:, None], (torch.stack(hiddens), torch.stack(cells))


class FixedRelativeAttention(Converted, RelativeAttention):
    """Keeps the embedded distances of the longest clip so far, since a shorter clip's are the middle of them."""

    def prepare(self) -> None:
        self.longest: Tensor | None = None

    def embed_distances(self, waves: Tensor) -> Tensor:
        longest = self.longest
        if longest is None or longest.shape[1] < len(waves) or longest.dtype != waves.dtype:
            longest = self.longest = super().embed_distances(waves).contiguous()
        return longest.narrow(1, (longest.shape[1] - len(waves)) // 2, len(waves))

    def score_distances(self, query: Tensor, waves: Tensor) -> Tensor:
        """One product for each head. A batched one would copy the distances for each clip."""
        batch, heads, frames, _ = query.shape
        if batch == 1 and not matmul.onednn_is_faster(query[:, 0]):
            return super().score_distances(query, waves)
        distances = self.embed_distances(waves)
        by_head = [matmul.fast_linear(query[:, head].flatten(0, 1), distances[head]) for head in range(heads)]
        return torch.stack([scores.view(batch, frames, -1) for scores in by_head], 1)
