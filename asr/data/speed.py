"""Speed perturbation, as a matrix product. The filter is torchaudio's default one, which Lhotse uses too."""

import math
from fractions import Fraction
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

ZERO_CROSSINGS = 6  # of the windowed sinc, on each side
ROLL_OFF = 0.99  # share of the band that is kept
LARGEST_DENOMINATOR = 200  # of the fraction that stands for a speed


def change_speed(clip: Tensor, speed: float) -> Tensor:
    """`clip` [S] played `speed` times as fast, which changes its length and pitch together."""
    ratio = _ratio(speed)
    if ratio == 1:
        return clip
    weights, stride, reach = _filter(ratio)
    length = length_at(speed, len(clip))
    blocks = math.ceil(length / weights.shape[1])
    rows = F.pad(clip, (reach, (blocks + 1) * stride - len(clip) - reach)).view(blocks + 1, stride)
    # A block of output reads its own row of input, and the start of the next.
    changed = rows[:-1] @ weights[:stride]
    return changed.addmm_(rows[1:, : 2 * reach], weights[stride:]).view(-1)[:length]


def length_at(speed: float, samples: int) -> int:
    return math.ceil(samples / _ratio(speed))


@cache
def _ratio(speed: float) -> Fraction:
    return Fraction(speed).limit_denominator(LARGEST_DENOMINATOR)


@cache
def _filter(ratio: Fraction) -> tuple[Tensor, int, int]:
    """Weights [stride + 2 reach, outputs] for a block of `stride` inputs, and the filter's reach in inputs."""
    cutoff = ROLL_OFF * min(1 / float(ratio), 1.0)
    reach = math.ceil(ZERO_CROSSINGS / cutoff)
    periods = math.ceil(2 * reach / ratio.numerator)
    stride = periods * ratio.numerator
    inputs = torch.arange(-reach, stride + reach, dtype=torch.float64)
    outputs = torch.arange(periods * ratio.denominator, dtype=torch.float64) * float(ratio)
    distance = (cutoff * (inputs[:, None] - outputs)).clamp(-ZERO_CROSSINGS, ZERO_CROSSINGS)
    window = torch.cos(distance * math.pi / (2 * ZERO_CROSSINGS)) ** 2
    weights = cutoff * torch.sinc(distance) * window
    return weights.where(weights.abs() > 1e-12, 0).float(), stride, reach  # denormal products would be slow
