"""Self-attention on packed frames. Shapes: N rows, B utterances, T frames."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.models.cache import FRAMES_DONE, Cache
from asr.models.packing import Packing

Past = Callable[[Tensor], Tensor] | None  # in a stream, puts the frames [B, T, D] of earlier chunks before these


class Context(NamedTuple):
    """What every block of one pass reads."""

    packing: Packing
    positions: tuple[Tensor, ...]  # from the attention's `positions`
    mask: Tensor  # [B, 1, queries or 1, keys], true where a query may look


class Attention(nn.Module):
    """What the two kinds share."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_dim = dim // heads
        self.norm = nn.LayerNorm(dim)
        self.project = nn.Linear(dim, 3 * dim)
        self.output = nn.Linear(dim, dim)

    def positions(self, packing: Packing, dtype: torch.dtype, first: Tensor | None = None) -> tuple[Tensor, ...]:
        """What all blocks need to know of the frames' positions. In streams, the frames start from `first` [B, 1]."""
        raise NotImplementedError

    def stream_positions(self, packing: Packing, dtype: torch.dtype, cache: Cache, left: int) -> tuple[Tensor, ...]:
        """As `positions`, for the next chunk of the streams in `cache`, which keep `left` earlier frames."""
        return self.positions(packing, dtype, first=cache[FRAMES_DONE][:, None])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        """Each is [B, heads, T, head_dim]. `mask` is boolean, or is added to the scores."""
        return F.scaled_dot_product_attention(query, key, value, mask)

    def _query_key_value(self, padded: Tensor, past: Past) -> tuple[Tensor, ...]:
        """From [B, T, 3 * dim]. In a stream, the keys and values include those of the earlier chunks."""
        if past is None:
            return self._split_heads(padded, 3)
        dim = self.heads * self.head_dim
        return *self._split_heads(padded[..., :dim], 1), *self._split_heads(past(padded[..., dim:]), 2)

    def _split_heads(self, padded: Tensor, parts: int) -> tuple[Tensor, ...]:
        """[B, T, parts * dim] as so many tensors [B, heads, T, head_dim]."""
        heads = padded.reshape(padded.shape[0], padded.shape[1], parts, self.heads, self.head_dim)
        return tuple(part.transpose(1, 2) for part in heads.unbind(2))


class RotaryAttention(Attention):
    """Su et al. 2021. Positions rotate the queries and keys, so the fused attention kernels apply."""

    def positions(self, packing: Packing, dtype: torch.dtype, first: Tensor | None = None) -> tuple[Tensor, ...]:
        """Cosines and signed sines [N, 1, head_dim] of each row's position."""
        frame = torch.arange(packing.valid.shape[1], device=packing.valid.device).expand_as(packing.valid)
        # After hours of a stream's frames, float32 could no longer tell neighbouring angles apart.
        position = frame.float() if first is None else (first + frame).double()
        cos, sin = _waves(packing.pack(position[..., None]), self.head_dim)
        return torch.cat([cos, cos], 1).to(dtype)[:, None], torch.cat([-sin, sin], 1).to(dtype)[:, None]

    def forward(self, x: Tensor, context: Context, past: Past) -> Tensor:
        projected = self.project(self.norm(x)).reshape(-1, 3 * self.heads, self.head_dim)
        query_key, value = projected.split([2 * self.heads, self.heads], 1)
        cos, sin = context.positions
        query_key = query_key * cos + query_key.roll(self.head_dim // 2, 2) * sin
        return self.output(self.attend_rows(query_key, value, context, past))

    def attend_rows(self, query_key: Tensor, value: Tensor, context: Context, past: Past) -> Tensor:
        """[N, dim], from `query_key` [N, 2 * heads, head_dim] and `value` [N, heads, head_dim]."""
        padded = context.packing.pad(torch.cat([query_key, value], 1).flatten(1))  # [B, T, 3 * dim]
        query, key, value = self._query_key_value(padded, past)
        return _merge_heads(self.attend(query, key, value, context.mask), context.packing)


class RelativeAttention(Attention):
    """Transformer-XL's (Dai et al. 2019), as in the original Conformer and in NeMo."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__(dim, heads)
        self.project_distance = nn.Linear(dim, dim, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, self.head_dim))
        self.distance_bias = nn.Parameter(torch.zeros(heads, 1, self.head_dim))

    def positions(self, packing: Packing, dtype: torch.dtype, first: Tensor | None = None) -> tuple[Tensor, ...]:
        """Sines and cosines [2T, dim] of the distances from query back to key, from T down to 1 - T."""
        return (self._distance_waves(packing.valid.shape[1], packing.valid.device, dtype),)

    def stream_positions(self, packing: Packing, dtype: torch.dtype, cache: Cache, left: int) -> tuple[Tensor, ...]:
        """The waves for all K keys, and [B, 1, T, K]: which of them lies between each query and each key."""
        batch, frames = packing.valid.shape
        device = packing.valid.device
        key = cache.order_keys(torch.arange(left + frames, device=device).repeat(batch, 1))
        columns = frames - torch.arange(frames, device=device)[:, None] + key[:, None, None]
        return self._distance_waves(left + frames, device, dtype), columns

    def _distance_waves(self, frames: int, device: torch.device, dtype: torch.dtype) -> Tensor:
        distance = frames - torch.arange(2 * frames, device=device)
        cos, sin = _waves(distance[:, None].float(), self.heads * self.head_dim)
        return torch.stack([sin, cos], 2).flatten(1).to(dtype)

    def forward(self, x: Tensor, context: Context, past: Past) -> Tensor:
        query, key, value = self._query_key_value(context.packing.pad(self.project(self.norm(x))), past)
        batch, heads, frames, _ = query.shape
        waves = context.positions[0]
        distance_query = (query + self.distance_bias.to(query.dtype)) * self.head_dim**-0.5
        by_distance = self.score_distances(distance_query, waves)  # [B, heads, T, 2T]
        if past:
            by_key = by_distance.gather(3, context.positions[1].expand(-1, heads, -1, -1))
        else:  # query i meets key j in column T - i + j, so rows one shorter line the keys up
            by_key = by_distance.flatten(2)[..., frames:].reshape(batch, heads, frames, -1)[..., :frames]
        bias = by_key + torch.where(context.mask, 0.0, -torch.inf).to(by_key.dtype)
        attended = self.attend(query + self.content_bias.to(query.dtype), key, value, bias)
        return self.output(_merge_heads(attended, context.packing))

    def score_distances(self, query: Tensor, waves: Tensor) -> Tensor:
        """[B, heads, T, 2T]: each query against each distance."""
        return query @ self.embed_distances(waves).transpose(1, 2)

    def embed_distances(self, waves: Tensor) -> Tensor:
        """[heads, 2T, head_dim]."""
        return self.project_distance(waves).reshape(-1, self.heads, self.head_dim).transpose(0, 1)


def _merge_heads(attended: Tensor, packing: Packing) -> Tensor:
    """[B, heads, T, head_dim] as rows [N, dim]."""
    return packing.pack(attended.transpose(1, 2).flatten(2))


def _waves(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Cosines and sines [n, size / 2] of `position` [n, 1]."""
    angle = position * 10_000 ** (-torch.arange(0, size, 2, device=position.device) / size)
    if angle.dtype == torch.float64:
        angle = (angle - (angle / math.tau).floor() * math.tau).float()
    return angle.cos(), angle.sin()
