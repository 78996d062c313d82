"""The Conformers of NeMo that `Conformer` cannot stand for: the original one, and the cache-aware streaming ones."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.models.cache import FRAMES_DONE, Cache
from asr.models.conformer import LAST_FEATURES, Conformer
from asr.models.encoder import Encoded, Length, subsampled
from asr.models.packing import Packing, valid_frames


class NemoConformer(Conformer):
    """Its subsampling convolutions are depthwise-`separable` or whole.

    With `chunks` they are causal, as in Noroozi et al. 2024: a frame ends with the first of its own feature frames.
    That is the usual subsampling of features that come `lead` frames late. A frame then attends to whole chunks only,
    and a whole clip is heard in chunks of the first size.
    """

    def __init__(self, bins: int, separable: bool, **sizes: Any) -> None:
        super().__init__(bins, **sizes)
        self.lead = self.subsampling - 1 if self.chunks else 0
        channels = sizes["subsampling_channels"]
        self.subsample: Any = NemoSubsampling(bins, channels, self.dim, self.subsampling, separable, bool(self.chunks))

    def forward(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        if chunk is None and self.chunks and not self.training:
            chunk = self.chunks[0]
        return super().forward(F.pad(features, (0, 0, self.lead, 0)), lengths + self.lead, chunk)

    def output_length(self, length: Length) -> Length:
        return subsampled(length + self.lead, self.subsampling)

    def visible_left(self, chunk: int) -> int:
        return self.left_context // chunk * chunk

    def subsample_chunk(self, features: Tensor, lengths: Tensor, cache: Cache) -> Encoded:
        extended = cache.extend(LAST_FEATURES, features)
        return self.subsample(extended, lengths, self.subsampling, dense=True, done=cache[FRAMES_DONE])

    def initialise(self) -> None:
        """PyTorch's own weights, as in NeMo."""


class NemoSubsampling(nn.Module):
    """Convolutions of stride 2, each followed by a ReLU. L frames become ceil(L / factor)."""

    def __init__(self, bins: int, channels: int, dim: int, factor: int, separable: bool, causal: bool) -> None:
        super().__init__()
        self.factor = factor
        self.causal = causal
        stages = range(factor // 4)
        self.first = nn.Conv2d(1, channels, 3, 2, (1, 0))
        groups = channels if separable else 1
        self.depthwise = nn.ModuleList(nn.Conv2d(channels, channels, 3, 2, (1, 0), groups=groups) for _ in stages)
        self.pointwise = nn.ModuleList(nn.Linear(channels, channels) if separable else nn.Identity() for _ in stages)
        self.output = nn.Linear(channels * subsampled(bins + (factor - 1) * causal, factor), dim)

    def forward(self, features: Tensor, lengths: Tensor, lead: int, dense: bool, done: Tensor | None = None) -> Encoded:
        """As `Subsampling`. In streams, `done` [B] counts the encoder frames of the earlier chunks."""
        starts = torch.full((1,), lead + self.factor - 1 if self.causal else 0, device=features.device)
        if done is not None:
            starts = starts - done * self.factor
        ends = lengths + lead
        x = features[..., None]  # [B, T, bins, channels]
        for halve, mix in zip([self.first, *self.depthwise], [nn.Identity(), *self.pointwise], strict=True):
            has_begun = torch.arange(x.shape[1], device=x.device) >= starts[:, None]
            x = x * (valid_frames(ends, x.shape[1], x.device) & has_begun)[:, :, None, None].to(x.dtype)
            x = F.pad(x, (0, 0, 2 if self.causal else 1, 1))  # NeMo's causal padding applies to the bins as well
            x = mix(halve(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)).relu()
            starts = starts // 2
            ends = subsampled(ends, 2)
        x = x[:, lead // self.factor :]
        lengths = subsampled(lengths, self.factor)
        packing = Packing(lengths, x.shape[1], x.device, dense)
        return Encoded(self.output(packing.pack(x.flatten(2))), lengths, packing)
