"""The subsampling on the CPU, a few clips at a time.

Its first layer's output is the model's largest tensor. In small pieces it stays in the processor's cache, where
computing it twice is quicker than keeping it for the backward pass.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asr.accelerate.swap import Converted
from asr.models import Encoded
from asr.models.packing import round_size
from asr.models.subsampling import Subsampling

CACHED_VALUES = 1 << 21  # of the first convolution's output
MIN_SPAN = 16  # output frames


class PiecewiseSubsampling(Converted, Subsampling):
    def forward(self, features: Tensor, lengths: Tensor, lead: int, dense: bool) -> Encoded:
        if not dense:
            frames = features.shape[1] - lead
            features = F.pad(features, (0, 0, 0, round_size(frames, 4 * self.factor) - frames))
        return super().forward(features, lengths, lead, dense)

    def convolve(self, features: Tensor, lengths: Tensor) -> Tensor:
        clips = max(CACHED_VALUES // self._first_output_size(features[:1]), 1)
        pieces = zip(features.split(clips), lengths.split(clips), strict=True)
        convolve = super().convolve
        if torch.is_grad_enabled():
            return torch.cat([checkpoint(convolve, *piece, use_reentrant=False) for piece in pieces])
        return torch.cat([self._convolve_in_spans(*piece) for piece in pieces])

    def _convolve_in_spans(self, features: Tensor, lengths: Tensor) -> Tensor:
        """One long clip can outgrow the cache too, so it is convolved a stretch at a time."""
        span = max(CACHED_VALUES // self._first_output_size(features[:, : self.factor]), MIN_SPAN) * self.factor
        parts = []
        for start in range(0, features.shape[1], span):
            lead = self.factor if start else 0
            part = super().convolve(features[:, start - lead : start + span], lengths - (start - lead))
            parts.append(part[:, lead // self.factor :])
        return torch.cat(parts, 1)

    def _first_output_size(self, features: Tensor) -> int:
        return features.numel() // 4 * self.first.out_channels

    def halve(self, convolution: nn.Module, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # its bfloat16 gradient is six times slower
            return super().halve(convolution, x.float())

    def zero_padding(self, x: Tensor, lengths: Tensor) -> Tensor:
        has_padding = lengths.min() < x.shape[1]
        return super().zero_padding(x, lengths) if has_padding or torch.is_grad_enabled() else x
