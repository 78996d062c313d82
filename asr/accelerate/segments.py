"""Attention and convolution straight on packed rows, for a GPU. Nothing is padded, and no shape but N varies."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asr.core.devices import CheckedRoute, Results, next_power_of_two, upload

FLASH = CheckedRoute("Flash attention", tolerance=0.03)
MIN_LONGEST = 128
MIN_SEGMENTS = 16
HEAD_ALIGNMENT = 8  # Flash attention takes heads in multiples of this
MAX_HEAD_DIM = 192


class Segments(NamedTuple):
    """The stretches of N packed rows that belong together: the utterances, then the spare rows.

    Their number and `longest` are rounded up, so that one CUDA graph serves many batches.
    """

    bounds: Tensor  # int32 [segments + 1]: the row at which each starts, then N
    spans: Tensor  # int32 [N, 2]: the start and end of each row's segment
    longest: int  # no segment has more rows

    @classmethod
    def of(cls, lengths: Tensor, rows: int, device: torch.device) -> "Segments":
        """For utterances of `lengths` [B], on the host, at the start of so many `rows`."""
        longest = max(next_power_of_two(int(lengths.max())), MIN_LONGEST)
        ends = lengths.numpy().cumsum()
        spare_starts = np.arange(ends[-1], rows, longest)
        starts = np.concatenate([[0], ends[:-1], spare_starts])
        count = max(next_power_of_two(len(starts)), MIN_SEGMENTS)
        bounds = np.pad(starts, (0, count + 1 - len(starts)), constant_values=rows).astype(np.int32)
        spans = np.stack([bounds[:-1], bounds[1:]], 1).repeat(np.diff(bounds), 0)
        return cls(upload(torch.from_numpy(bounds), device), upload(torch.from_numpy(spans), device), longest)


def attend_segments(query: Tensor, key: Tensor, value: Tensor, segments: Segments) -> Tensor:
    """Attention within each segment. Every tensor is [N, heads, head_dim], in half precision."""
    head_dim = query.shape[2]
    if spare := -head_dim % HEAD_ALIGNMENT:
        query, key, value = (F.pad(tensor, (0, spare)) for tensor in (query, key, value))
    # `torch.nn.attention.varlen` wraps this operator, but in newer releases prefers cuDNN, which plans for each shape.
    attended, *_ = torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        cum_seq_q=segments.bounds,
        cum_seq_k=segments.bounds,
        max_q=segments.longest,
        max_k=segments.longest,
        dropout_p=0.0,
        is_causal=False,
        return_debug_mask=False,
        scale=head_dim**-0.5,
    )
    return attended[..., :head_dim] if spare else attended


def check_flash(device: torch.device) -> tuple[Results, Results]:
    """Two utterances and two spare rows, with the gradient, against attention on each stretch by itself."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        inputs = torch.arange(10.0 * 3 * 2 * 12).square().cos().view(10, 3, 2, 12).bfloat16().float().requires_grad_()
        query, key, value = inputs.to(device, torch.bfloat16).unbind(1)
        found = attend_segments(query, key, value, Segments.of(torch.tensor([3, 5]), 10, device)).float()
        by_stretch = [F.scaled_dot_product_attention(*part.permute(1, 2, 0, 3)) for part in inputs.split([3, 5, 2])]
        expected = torch.cat(by_stretch, 1).transpose(0, 1)

        def with_gradient(attended: Tensor) -> Results:
            return [attended.detach(), *torch.autograd.grad(attended.square().sum() / 2, inputs)]

        return with_gradient(found), with_gradient(expected)
