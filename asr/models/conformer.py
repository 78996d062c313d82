"""The Conformer encoder (Gulati et al. 2020). Its blocks work on packed frames [N, dim]."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.core.devices import compute_dtype
from asr.core.errors import InputError
from asr.models.attention import Attention, Context, Past, RelativeAttention, RotaryAttention
from asr.models.cache import FRAMES_DONE, KEYS, Cache, StreamState
from asr.models.encoder import Encoded, Encoder
from asr.models.subsampling import Subsampling

ATTENTION = {"rotary": RotaryAttention, "relative": RelativeAttention}
CONVOLUTION_NORM = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d}
# Names in a stream's state.
LAST_FEATURES = "last_features"
CONVOLUTION_INPUTS = ".convolution_inputs"


class Conformer(Encoder):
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
        if positions not in ATTENTION or conv_norm not in CONVOLUTION_NORM:
            raise InputError(
                f"positions is rotary or relative and conv_norm layer or batch, got {positions}, {conv_norm}"
            )
        self.bins = bins
        self.dim = dim
        self.heads = heads
        self.kernel = kernel
        self.subsampling = subsampling
        self.chunks = tuple(chunks or ())
        self.left_context = left_context or 0
        _check_streaming(self.chunks, self.left_context)

        self.subsample = Subsampling(bins, subsampling_channels, dim, subsampling)
        self.dropout = nn.Dropout(dropout)
        self.blocks = Blocks()
        for _ in range(layers):
            attention = ATTENTION[positions](dim, heads)
            convolution = Convolution(dim, kernel, conv_norm, causal=bool(chunks))
            self.blocks.append(Block(dim, expansion, dropout, attention, convolution))

    def forward(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """With a `chunk` size, a mask gives each frame just what `step` would."""
        if chunk is None and self.chunks and self.training:
            chunk = self.chunks[int(torch.randint(len(self.chunks), ()))]
        lead = self.subsampling if self.chunks else 0  # zeros, as in a new stream's cache
        x, lengths, packing = self.subsample(F.pad(features, (0, 0, lead, 0)), lengths, lead, dense=False)
        mask = self._chunk_mask(packing.valid, chunk) if chunk else packing.valid[:, None, None]
        positions = self.blocks.first.attention.positions(packing, compute_dtype(x))
        x = self.blocks(self.dropout(x), Context(packing, positions, mask))
        return Encoded(x, lengths, packing)

    def finish(self, lower: Encoded, done: int) -> Encoded:
        """Run the remaining blocks on what the first `done` of them gave for whole clips."""
        x, lengths, packing = lower
        positions = self.blocks.first.attention.positions(packing, compute_dtype(x))
        context = Context(packing, positions, packing.valid[:, None, None])
        for block in list(self.blocks)[done:]:
            x = block(x, context)
        return Encoded(x, lengths, packing)

    def _chunk_mask(self, valid: Tensor, chunk: int) -> Tensor:
        """[B, 1, queries, keys], from `valid` [B, T]."""
        frame = torch.arange(valid.shape[1], device=valid.device)
        chunk_start = frame // chunk * chunk
        ahead = frame - chunk_start[:, None]  # how far each key lies past the start of each query's chunk
        visible = valid[:, None, None] & (ahead >= -self.visible_left(chunk)) & (ahead < chunk)
        return visible | ~valid[:, None, :, None]  # padding may look anywhere, since no row may be empty

    def visible_left(self, chunk: int) -> int:
        """How many frames before a chunk of this size its frames attend to."""
        return self.left_context

    def subsample_chunk(self, features: Tensor, lengths: Tensor, cache: Cache) -> Encoded:
        return self.subsample(cache.extend(LAST_FEATURES, features), lengths, self.subsampling, dense=True)

    def initial_cache(self, batch: int, room: int = 0) -> StreamState:
        zeros = self.subsample.output.weight.new_zeros
        state = {FRAMES_DONE: zeros(batch, dtype=torch.int64), LAST_FEATURES: zeros(batch, self.subsampling, self.bins)}
        for layer in range(len(self.blocks)):
            state[f"{layer}{KEYS}"] = zeros(batch, self.left_context + room, 2 * self.dim)
            state[f"{layer}{CONVOLUTION_INPUTS}"] = zeros(batch, self.kernel - 1, self.dim)
        return state

    def step(self, features: Tensor, lengths: Tensor, cache: Cache) -> Tensor:
        x, _, packing = self.subsample_chunk(features, lengths, cache)
        done = cache[FRAMES_DONE][:, None]
        back = torch.arange(self.left_context, 0, -1, device=x.device)
        heard = (back <= done) & (back <= self.visible_left(packing.valid.shape[1]))  # a young stream has less
        mask = cache.order_keys(torch.cat([heard, packing.valid], 1))
        positions = self.blocks.first.attention.stream_positions(packing, compute_dtype(x), cache, self.left_context)
        context = Context(packing, positions, mask[:, None, None])
        cache[FRAMES_DONE] = done[:, 0] + packing.valid.shape[1]
        for layer, block in enumerate(self.blocks):
            past_keys = partial(cache.extend_keys, f"{layer}{KEYS}")
            past_inputs = partial(cache.extend, f"{layer}{CONVOLUTION_INPUTS}")
            x = block(x, context, past_keys, past_inputs)
        return packing.pad(x)

    def initialise(self) -> None:
        """The subsampling keeps the features' scale, and every block passes them through.

        PyTorch's own weights leave the features at a twentieth of that, beneath the noise of the blocks.
        """
        self.subsample.initialise()
        for name, weight in self.blocks.named_parameters():
            if ".output." in name:
                nn.init.zeros_(weight)

    def output_scale(self) -> float:
        norm = cast(Block, self.blocks[-1]).norm
        return float((norm.weight.square() + norm.bias.square()).detach().mean()) ** 0.5

    def repeated_blocks(self) -> list[nn.Module]:
        return list(self.blocks)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, chunks={self.chunks}"


def _check_streaming(chunks: Sequence[int], left_context: int) -> None:
    if not (chunks or left_context):
        return
    if not (any(chunks) and min(chunks) >= 0 and left_context > 0):
        raise InputError("a streaming encoder needs both chunks, such as [4,8,16,0], and a left_context, in frames")


class Blocks(nn.ModuleList):
    @property
    def first(self) -> "Block":
        return cast(Block, self[0])

    def forward(self, x: Tensor, context: Context) -> Tensor:
        for block in self:
            x = block(x, context)
        return x


class Block(nn.Module):
    def __init__(self, dim: int, expansion: int, dropout: float, attention: Attention, convolution: nn.Module) -> None:
        super().__init__()
        self.feed_forward_in = FeedForward(dim, expansion)
        self.attention = attention
        self.convolution = convolution
        self.feed_forward_out = FeedForward(dim, expansion)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, context: Context, past_keys: Past = None, past_inputs: Past = None) -> Tensor:
        x = x.add(self.dropout(self.feed_forward_in(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, context, past_keys))
        x = x + self.dropout(self.convolution(x, context, past_inputs))
        x = x.add(self.dropout(self.feed_forward_out(x)), alpha=0.5)
        return self.norm(x)


class FeedForward(nn.Module):
    def __init__(self, dim: int, expansion: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.expand = nn.Linear(dim, expansion * dim)
        self.activation = nn.SiLU()
        self.output = nn.Linear(expansion * dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.activation(self.expand(self.norm(x))))


class Convolution(nn.Module):
    def __init__(self, dim: int, kernel: int, norm: str, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.lead = kernel - 1 if causal else kernel // 2  # the earlier frames that each frame sees
        self.norm = nn.LayerNorm(dim)
        self.expand = nn.Linear(dim, 2 * dim)
        # As a 2-D convolution over channels-last frames it needs no transposed copy.
        self.depthwise = nn.Conv2d(dim, dim, (kernel, 1), padding=(0 if causal else self.lead, 0), groups=dim)
        self.depthwise_norm = CONVOLUTION_NORM[norm](dim)
        self.activation = nn.SiLU()
        self.output = nn.Linear(dim, dim)

    def forward(self, x: Tensor, context: Context, past: Past) -> Tensor:
        gated = F.glu(self.expand(self.norm(x)))
        mixed = self.convolve_rows(gated, context, past)
        if self.training and not isinstance(self.depthwise_norm, nn.LayerNorm):  # spare rows must not count in a batch
            real = max(context.packing.real_rows, 2)
            normed = F.pad(self.depthwise_norm(mixed[:real]), (0, 0, 0, len(mixed) - real))
        else:
            normed = self.depthwise_norm(mixed)
        return self.output(self.activation(normed))

    def convolve_rows(self, rows: Tensor, context: Context, past: Past) -> Tensor:
        """The depthwise convolution of `rows` [N, dim] over time, within each utterance."""
        padded = context.packing.pad(rows)
        if past:
            padded = past(padded)
        elif self.causal:
            padded = F.pad(padded, (0, 0, self.lead, 0))
        return context.packing.pack(self.convolve(padded))

    def convolve(self, padded: Tensor) -> Tensor:
        """[B, T, dim], from the same or, if it is causal, from `lead` more frames."""
        mixed = self.depthwise(padded[:, :, None].permute(0, 3, 1, 2))  # [B, dim, T, 1]
        return mixed.permute(0, 2, 3, 1).flatten(2)
