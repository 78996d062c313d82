"""From 10 ms feature frames to 40 or 80 ms encoder frames."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asr.core.errors import InputError
from asr.models.layers import Linear, convolve, eager_on_cpu
from asr.models.packing import Packing, is_tracing, round_size, valid_frames

CACHED_VALUES = 1 << 21  # of the first convolution's output


class Subsampling(nn.Module):
    """A strided convolution, then depthwise-separable ones. L frames become ceil(L / factor).

    An output frame sees its own `factor` input frames and those of the frame before, so it adds no look-ahead.
    """

    def __init__(self, bins: int, channels: int, dim: int, factor: int) -> None:
        super().__init__()
        if factor not in (4, 8):
            raise InputError(f"subsampling must be 4 or 8, got {factor}")
        self.factor = factor
        stages = range(factor // 4)
        self.first = nn.Conv2d(1, channels, 3, 2, 1)
        self.depthwise = nn.ModuleList(nn.Conv2d(channels, channels, 3, 2, 1, groups=channels) for _ in stages)
        self.pointwise = nn.ModuleList(Linear(channels, channels) for _ in stages)
        self.output = Linear(channels * -(-bins // factor), dim)

    def forward(self, features: Tensor, lengths: Tensor, lead: int, dense: bool) -> tuple[Tensor, Tensor, Packing]:
        """`features` [B, T, bins] as packed rows [N, dim], with their lengths and packing.

        The first `lead` frames, 0 or `factor`, are only context, and `lengths` leaves them out.
        """
        if not (dense or is_tracing()):
            frames = features.shape[1] - lead
            features = F.pad(features, (0, 0, 0, round_size(frames, 4 * self.factor) - frames))
        if eager_on_cpu(features):
            # The first layer's output is the model's largest. A few clips at a time it stays in the cache, where
            # computing it twice is quicker than keeping it.
            clips = max(CACHED_VALUES // (features[0].numel() // 4 * self.first.out_channels), 1)
            groups = zip(features.split(clips), (lengths + lead).split(clips), strict=True)
            run = (
                partial(checkpoint, self._convolve, use_reentrant=False) if torch.is_grad_enabled() else self._in_spans
            )
            x = torch.cat([run(*group) for group in groups])
        else:
            x = self._convolve(features, lengths + lead)
        x, lengths = x[:, lead // self.factor :], (lengths + self.factor - 1) // self.factor
        packing = Packing(lengths, x.shape[1], x.device, dense)
        return self.output(packing.pack(x.flatten(2)).relu()), lengths, packing

    def _in_spans(self, features: Tensor, lengths: Tensor) -> Tensor:
        """One long clip can outgrow the cache too, so it is convolved a stretch at a time."""
        per_frame = len(features) * self.factor * features.shape[2] // 4 * self.first.out_channels
        span, parts = max(CACHED_VALUES // per_frame, 16) * self.factor, []
        for start in range(0, features.shape[1], span):
            lead = self.factor if start else 0
            part = self._convolve(features[:, start - lead : start + span], lengths - (start - lead))
            parts.append(part[:, lead // self.factor :])
        return torch.cat(parts, 1)

    def _convolve(self, features: Tensor, lengths: Tensor) -> Tensor:
        x, lengths = _halve(self.first, features[..., None], lengths)
        for depthwise, pointwise in zip(self.depthwise, self.pointwise, strict=True):
            x, lengths = _halve(depthwise, x, lengths, rectify=True)
            x = pointwise(x)
        return x


def _halve(layer: Any, x: Tensor, lengths: Tensor, rectify: bool = False) -> tuple[Tensor, Tensor]:
    """A convolution of stride 2 on `x` [B, T, bins, channels], which sees zeros past each length."""
    with torch.autocast("cpu", enabled=False):  # its bfloat16 gradient is six times slower there
        x = x.float() if x.is_cpu else x
        if torch.is_grad_enabled() or not eager_on_cpu(x) or lengths.min() < x.shape[1]:
            x = x * valid_frames(lengths, x.shape[1], x.device)[:, :, None, None].to(x.dtype)
        x = x.relu_() if rectify else x
        return convolve(layer, x), (lengths + 1) // 2
