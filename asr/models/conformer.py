"""The Conformer encoder (Gulati et al. 2020), on packed frames."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asr.core.devices import compute_dtype
from asr.core.errors import InputError
from asr.models.attention import Context, Past, RelativeAttention, RotaryAttention
from asr.models.cache import Cache
from asr.models.layers import Dropout, LayerNorm, Linear, convolve
from asr.models.packing import Packing
from asr.models.subsampling import Subsampling

ATTENTION = {"rotary": RotaryAttention, "relative": RelativeAttention}


class Conformer(nn.Module):
    """With `chunks` it can stream. Its convolutions are then causal, and a frame attends to its own chunk and the
    `left_context` frames before that. Each training step draws its chunk size from `chunks`; 0 is the whole clip.
    """

    def __init__(
        self,
        bins: int,
        dim: int,
        layers: int,
        heads: int,
        kernel: int,
        subsampling: int,
        subsampling_channels: int,
        expansion: int = 4,
        dropout: float = 0.1,
        positions: str = "rotary",
        conv_norm: str = "layer",
        chunks: Sequence[int] | None = None,
        left_context: int | None = None,
    ) -> None:
        super().__init__()
        if min(dim, layers, heads, kernel, subsampling_channels, expansion) < 1 or not 0 <= dropout < 1:
            raise InputError("the encoder's sizes must be 1 or more, and its dropout at least 0 and below 1")
        if dim % (2 * heads):
            raise InputError(f"the encoder's dim ({dim}) must be a multiple of twice its heads ({heads})")
        if kernel % 2 == 0:
            raise InputError(f"the encoder's kernel must be odd, got {kernel}")
        if positions not in ATTENTION or conv_norm not in ("layer", "batch"):
            raise InputError(
                f"positions is rotary or relative and conv_norm layer or batch, got {positions}, {conv_norm}"
            )
        if (chunks or left_context) and not (chunks and min(chunks) >= 0 < max(chunks) and (left_context or 0) > 0):
            raise InputError("a streaming encoder needs both chunks, such as [4,8,16,0], and a left_context, in frames")
        if chunks and positions != "rotary":
            raise InputError("a streaming encoder needs positions=rotary")
        self.dim, self.subsampling, self.bins, self.kernel = dim, subsampling, bins, kernel
        self.chunks, self.left_context = tuple(chunks or ()), left_context or 0
        self.recompute = False  # activation checkpointing
        self.subsample = Subsampling(bins, subsampling_channels, dim, subsampling)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(
            Block(
                dim,
                expansion,
                dropout,
                ATTENTION[positions](dim, heads),
                Convolution(dim, kernel, conv_norm, causal=bool(chunks)),
            )
            for _ in range(layers)
        )

    def initialise(self) -> None:
        """Weights to train from: the subsampling keeps the features' scale, and every block passes them through.

        PyTorch's own leave the features at a twentieth of that, beneath the noise of the blocks.
        """
        front: Any = self.subsample
        for layer in (front.first, *front.depthwise, *front.pointwise, front.output):
            rectified = layer is front.first or layer in front.pointwise
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if rectified else "linear")
            nn.init.zeros_(layer.bias)
        for name, weight in self.blocks.named_parameters():
            if ".output." in name:
                nn.init.zeros_(weight)

    def output_scale(self) -> float:
        """About the root mean square of its frames, which the last norm sets."""
        norm: Any = self.blocks[-1].norm
        return float((norm.weight.square() + norm.bias.square()).detach().mean()) ** 0.5

    def forward(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> tuple[Tensor, Tensor, Packing]:
        """`features` [B, T, bins] as packed rows [N, dim], with their lengths and packing.

        With a `chunk` size, a mask gives each frame just what `step` would.
        """
        if chunk is None and self.chunks and self.training:
            chunk = self.chunks[int(torch.randint(len(self.chunks), ()))]
        lead = self.subsampling if self.chunks else 0  # zeros, as in a new stream's cache
        x, lengths, packing = self.subsample(F.pad(features, (0, 0, lead, 0)), lengths, lead, dense=False)
        mask = packing.valid[:, None, None]
        if chunk:
            frame = torch.arange(mask.shape[3], device=x.device)
            ahead = frame - (frame // chunk * chunk)[:, None]  # of the query's chunk's first frame
            mask = (mask & (ahead >= -self.left_context) & (ahead < chunk)) | ~mask.mT  # no row may be empty
        context = Context(self._attention.positions(packing, compute_dtype(x)), mask)
        x = self.dropout(x)
        for block in self.blocks:
            if self.recompute and self.training:
                x = checkpoint(block, x, packing, context, use_reentrant=False)
            else:
                x = block(x, packing, context)
        return x, lengths, packing

    def initial_cache(self, batch: int, room: int = 0) -> tuple[Tensor, ...]:
        """Frames so far [B], the last features, then each block's keys and values and its convolution's inputs.

        A `SharedCache` needs `room` for the keys of one more chunk.
        """
        block = (self.left_context + room, 2 * self.dim), (self.kernel - 1, self.dim)
        like = self.subsample.output.weight
        caches = (like.new_zeros(batch, *shape) for shape in [(self.subsampling, self.bins), *block * len(self.blocks)])
        return like.new_zeros(batch, dtype=torch.int64), *caches

    def step(self, features: Tensor, lengths: Tensor, cache: Cache) -> Tensor:
        """One chunk of `features` [B, T, bins] as frames [B, T', dim]. `cache` moves on.

        Only a stream's last chunk may have fewer than T real frames.
        """
        done = cache[0]
        x, _, packing = self.subsample(cache.extend(1, features), lengths, self.subsampling, dense=True)
        heard = torch.arange(-self.left_context, 0, device=x.device) >= -done[:, None]
        mask = cache.order_keys(torch.cat([heard, packing.valid], 1))[:, None, None]
        context = Context(self._attention.positions(packing, compute_dtype(x), done[:, None]), mask)
        cache[0] = done + packing.valid.shape[1]
        for layer, block in enumerate(self.blocks, 1):
            x = block(x, packing, context, partial(cache.extend_keys, 2 * layer), partial(cache.extend, 2 * layer + 1))
        return packing.pad(x)

    @property
    def _attention(self) -> Any:
        return self.blocks[0].attention


class Block(nn.Module):
    def __init__(self, dim: int, expansion: int, dropout: float, attention: nn.Module, convolution: nn.Module) -> None:
        super().__init__()
        self.feed_forward_in = FeedForward(dim, expansion)
        self.attention, self.convolution = attention, convolution
        self.feed_forward_out = FeedForward(dim, expansion)
        self.dropout = Dropout(dropout)
        self.norm = LayerNorm(dim)

    def forward(self, x: Tensor, packing: Packing, context: Context, keys: Past = None, inputs: Past = None) -> Tensor:
        x = x.add(self.dropout(self.feed_forward_in(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, packing, context, keys))
        x = x + self.dropout(self.convolution(x, packing, inputs))
        return self.norm(x.add(self.dropout(self.feed_forward_out(x)), alpha=0.5))


class FeedForward(nn.Module):
    def __init__(self, dim: int, expansion: int) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        self.expand = Linear(dim, expansion * dim)
        self.output = Linear(expansion * dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.expand(x, self.norm), F.silu)


class Convolution(nn.Module):
    def __init__(self, dim: int, kernel: int, norm: str, causal: bool) -> None:
        super().__init__()
        self.lead = kernel - 1 if causal else 0
        self.norm = LayerNorm(dim)
        self.expand = Linear(dim, 2 * dim)
        # As a 2-D convolution over channels-last frames it needs no transposed copy.
        self.depthwise = nn.Conv2d(dim, dim, (kernel, 1), padding=(0 if causal else kernel // 2, 0), groups=dim)
        self.depthwise_norm = LayerNorm(dim) if norm == "layer" else nn.BatchNorm1d(dim)
        self.output = Linear(dim, dim)

    def forward(self, x: Tensor, packing: Packing, past: Past) -> Tensor:
        gated = packing.pad(F.glu(self.expand(x, self.norm)))
        if past:
            gated = past(gated)
        elif self.lead:
            gated = F.pad(gated, (0, 0, self.lead, 0))
        mixed = packing.pack(convolve(self.depthwise, gated[:, :, None]).flatten(2))
        if self.training and not isinstance(self.depthwise_norm, LayerNorm):  # spare rows must not count in a batch
            real = max(packing.real_rows, 2)
            normed = F.pad(self.depthwise_norm(mixed[:real]), (0, 0, 0, len(mixed) - real))
        else:
            normed = self.depthwise_norm(mixed)
        return self.output(normed, F.silu)
