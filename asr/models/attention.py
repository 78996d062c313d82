"""Self-attention on packed frames."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from asr.core.devices import product
from asr.models.layers import LayerNorm, Linear, attend
from asr.models.packing import Packing

Past = Callable[[Tensor], Tensor] | None  # in a stream, puts the frames [B, T, D] of earlier chunks before these


class Context(NamedTuple):
    """What every layer of one pass reads."""

    positions: tuple[Tensor, ...]
    mask: Tensor  # [B, 1, queries or 1, keys], true where a query may look


class Attention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_dim = heads, dim // heads
        self.norm = LayerNorm(dim)
        self.project = Linear(dim, 3 * dim)
        self.output = Linear(dim, dim)

    def _split(self, padded: Tensor, parts: int) -> tuple[Tensor, ...]:
        """[B, T, parts * dim] as so many tensors [B, heads, T, head_dim]."""
        heads = padded.reshape(padded.shape[0], padded.shape[1], parts, self.heads, self.head_dim)
        return tuple(part.transpose(1, 2) for part in heads.unbind(2))

    def _merge(self, attended: Tensor, packing: Packing) -> Tensor:
        return self.output(packing.pack(attended.transpose(1, 2).flatten(2)))


class RotaryAttention(Attention):
    """Su et al. 2021. Positions rotate the queries and keys, so the fused attention kernels apply."""

    def positions(self, packing: Packing, dtype: torch.dtype, first: Tensor | int = 0) -> tuple[Tensor, ...]:
        """Cosines and signed sines [N, 1, head_dim] of each row's position. Streams start from `first` [B, 1]."""
        frame = first + torch.arange(packing.valid.shape[1], device=packing.valid.device).expand_as(packing.valid)
        # After hours of frames, float32 could no longer tell neighbouring angles apart.
        position = packing.pack(frame[..., None].to(torch.float32 if isinstance(first, int) else torch.float64))
        cos, sin = (x.to(dtype)[:, None] for x in _waves(position, self.head_dim))
        return torch.cat([cos, cos], 2), torch.cat([-sin, sin], 2)

    def forward(self, x: Tensor, packing: Packing, context: Context, past: Past) -> Tensor:
        cos, sin = context.positions
        projected = self.project(x, self.norm).reshape(-1, 3 * self.heads, self.head_dim)
        query_key, value = projected.split([2 * self.heads, self.heads], 1)
        query_key = query_key * cos + query_key.roll(self.head_dim // 2, 2) * sin
        padded = packing.pad(torch.cat([query_key, value], 1).flatten(1))
        if past is None:
            query, key, value = self._split(padded, 3)
        else:
            dim = self.heads * self.head_dim
            (query,), (key, value) = self._split(padded[..., :dim], 1), self._split(past(padded[..., dim:]), 2)
        return self._merge(attend(query, key, value, context.mask), packing)


class RelativeAttention(Attention):
    """Transformer-XL's (Dai et al. 2019), as in the original Conformer and in NeMo."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__(dim, heads)
        self.project_distance = Linear(dim, dim, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, self.head_dim))
        self.distance_bias = nn.Parameter(torch.zeros(heads, 1, self.head_dim))
        self.longest: Tensor | None = None  # with fixed weights, the projected distances of the longest clip so far

    def _distances(self, waves: Tensor) -> Tensor:
        """[heads, head_dim, 2T]."""
        known = self.longest
        if known is None or known.shape[2] < len(waves) or known.dtype != waves.dtype:
            known = self.project_distance(waves).reshape(-1, self.heads, self.head_dim).permute(1, 2, 0)
            if not self.project_distance.fixed:
                return known
            known = self.longest = known.mT.contiguous().mT
        return known.narrow(2, (known.shape[2] - len(waves)) // 2, len(waves))

    def positions(self, packing: Packing, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """Sines and cosines [2T, dim] of the distances from query back to key, from T down to 1 - T."""
        frames = packing.valid.shape[1]
        distance = frames - torch.arange(2 * frames, device=packing.valid.device)
        cos, sin = _waves(distance[:, None].float(), self.heads * self.head_dim)
        return (torch.stack([sin, cos], 2).flatten(1).to(dtype),)

    def forward(self, x: Tensor, packing: Packing, context: Context, past: None) -> Tensor:
        query, key, value = self._split(packing.pad(self.project(x, self.norm)), 3)
        batch, heads, frames, _ = query.shape
        scaled = (query + self.distance_bias.to(query.dtype)) * self.head_dim**-0.5
        distances = self._distances(context.positions[0])
        if self.project_distance.fixed:  # a product for each head, without a copy of the distances for each clip
            by_head = [product(scaled[:, head].flatten(0, 1), distances[head].T) for head in range(heads)]
            by_distance = torch.stack([part.view(batch, frames, -1) for part in by_head], 1)
        else:
            by_distance = scaled @ distances
        # Query i meets key j in column T - i + j, so rows one shorter line the keys up.
        by_key = by_distance.flatten(2)[..., frames:].reshape(batch, heads, frames, -1)[..., :frames]
        bias = by_key + torch.where(context.mask, 0.0, -torch.inf).to(by_key.dtype)
        return self._merge(attend(query + self.content_bias.to(query.dtype), key, value, bias), packing)


def _waves(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines [n, size / 2] of `position` [n, 1]."""
    angle = position * 10_000 ** (-torch.arange(0, size, 2, device=position.device) / size)
    if angle.dtype == torch.float64:
        angle = (angle - (angle / math.tau).floor() * math.tau).float()
    return angle.cos(), angle.sin()
