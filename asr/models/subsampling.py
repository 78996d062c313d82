"""From 10 ms feature frames to 40 or 80 ms encoder frames."""

from typing import Any

from torch import Tensor, nn

from asr.core.errors import InputError
from asr.models.encoder import Encoded, subsampled
from asr.models.packing import Packing, valid_frames


class Subsampling(nn.Module):
    """A convolution of stride 2, then one or two depthwise-separable ones. L frames become ceil(L / factor).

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
        self.pointwise = nn.ModuleList(nn.Linear(channels, channels) for _ in stages)
        self.output = nn.Linear(channels * subsampled(bins, factor), dim)

    def forward(self, features: Tensor, lengths: Tensor, lead: int, dense: bool) -> Encoded:
        """Subsample `features` [B, T, bins]. `dense` is as in `Packing`.

        The first `lead` frames, 0 or `factor`, are only context, and `lengths` leaves them out.
        """
        x = self.convolve(features, lengths + lead)[:, lead // self.factor :]
        lengths = subsampled(lengths, self.factor)
        packing = Packing(lengths, x.shape[1], x.device, dense)
        return Encoded(self.output(packing.pack(x.flatten(2)).relu()), lengths, packing)

    def convolve(self, features: Tensor, lengths: Tensor) -> Tensor:
        """[B, T / factor, bins / factor, channels], before the last ReLU."""
        x = self.pointwise[0](self.stem(features, lengths))
        if self.factor == 8:
            x = self.zero_padding(x, subsampled(lengths, 4)).relu_()
            x = self.pointwise[1](self.halve(self.depthwise[1], x))
        return x

    def stem(self, features: Tensor, lengths: Tensor) -> Tensor:
        """The first two convolutions: [B, T / 4, bins / 4, channels]. What lies between is the largest tensor."""
        x = self.halve(self.first, self.zero_padding(features[..., None], lengths))
        x = self.zero_padding(x, subsampled(lengths, 2)).relu_()
        return self.halve(self.depthwise[0], x)

    def halve(self, convolution: nn.Module, x: Tensor) -> Tensor:
        """Apply `convolution` to `x` [B, T, bins, channels]."""
        return convolution(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def zero_padding(self, x: Tensor, lengths: Tensor) -> Tensor:
        """`x` [B, T, bins, channels] with zeros past each length, which is what an utterance alone would meet."""
        return x * valid_frames(lengths, x.shape[1], x.device)[:, :, None, None].to(x.dtype)

    def initialise(self) -> None:
        """Weights that keep the features' scale.

        The last layer keeps its random bias. Without one, a frame that SpecAugment has masked would be all zeros, and
        each block's norm would multiply that frame's gradient by several hundred.
        """
        layer: Any
        for layer in (self.first, *self.depthwise, *self.pointwise, self.output):
            is_rectified = layer is self.first or layer in self.pointwise
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if is_rectified else "linear")
            if layer is not self.output:
                nn.init.zeros_(layer.bias)
