"""The subsampling on the CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.accelerate.numba_stem import stem
from asr.accelerate.swap import Converted
from asr.models import Encoded
from asr.models.packing import round_size
from asr.models.subsampling import Subsampling


class CpuSubsampling(Converted, Subsampling):
    def forward(self, features: Tensor, lengths: Tensor, lead: int, dense: bool) -> Encoded:
        if not dense:  # oneDNN prepares a kernel for each new shape
            frames = features.shape[1] - lead
            features = F.pad(features, (0, 0, 0, round_size(frames, 4 * self.factor) - frames))
        return super().forward(features, lengths, lead, dense)

    def stem(self, features: Tensor, lengths: Tensor) -> Tensor:
        if features.requires_grad or features.dtype != torch.float32:
            return super().stem(features, lengths)
        return stem(features, lengths, self.first, self.depthwise[0])

    def halve(self, convolution: nn.Module, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # its bfloat16 gradient is six times slower
            return super().halve(convolution, x.float())

    def zero_padding(self, x: Tensor, lengths: Tensor) -> Tensor:
        has_padding = lengths.min() < x.shape[1]
        return super().zero_padding(x, lengths) if has_padding or torch.is_grad_enabled() else x
