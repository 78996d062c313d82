"""Augmentation: gain and noise on each waveform, in the loader, and SpecAugment on the batch, on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asr.audio.reading import Samples, read_utterance
from asr.core.devices import upload
from asr.core.records import SAMPLE_RATE, Utterance

KNOTS = 6


@dataclass(frozen=True)
class WaveformAugment:
    """A `noise_share` of the clips get a stretch of one of `noises`, at an SNR within `snr_db`. All get a gain."""

    gain_db: float = 0.0
    noises: Sequence[Utterance] = ()
    noise_share: float = 0.0
    snr_db: Sequence[float] = (10.0, 20.0)
    silence_seconds: float = 0.0  # half of the clips end in up to this much digital silence, as flushed streams do

    def __call__(self, clip: Samples, rng: np.random.Generator) -> Samples:
        if self.noises and rng.random() < self.noise_share:
            source = self.noises[int(rng.integers(len(self.noises)))]
            seconds = len(clip) / SAMPLE_RATE
            start = (source.start or 0.0) + rng.uniform(0, max(source.duration - seconds, 0))
            noise = read_utterance(source._replace(start=start, duration=min(seconds, source.duration)))
            noise = np.resize(noise, len(clip))  # a short noise repeats
            if noise_power := float(np.square(noise).mean()):
                ratio = (
                    float(np.square(clip).mean())
                    / noise_power
                    / 10 ** (rng.uniform(min(self.snr_db), max(self.snr_db)) / 10)
                )
                clip = clip + noise * ratio**0.5
        if self.silence_seconds:
            clip = np.pad(clip, (0, max(round(rng.uniform(-1, 1) * self.silence_seconds * SAMPLE_RATE), 0)))
        return clip * 10 ** (rng.uniform(-self.gain_db, self.gain_db) / 20)


@dataclass(frozen=True)
class SpecAugment:
    """Park et al. 2019. Each utterance gets its own masks. A time mask covers up to `time_width` of its length."""

    frequency_masks: int = 2
    frequency_width: float = 27  # bins
    time_masks: int = 10
    time_width: float = 0.05
    warp: float = 0.0  # bins: each band moves up or down, as from one speaker to another
    colour: float = 0.0  # standard deviations: each band gets louder or softer, as from one microphone to another
    ramp: float = 0.0  # share of the run over which the masks grow from nothing

    def at(self, done: float) -> "SpecAugment":
        """As it is once that share of the run is done."""
        grown = min(done / self.ramp, 1.0) if self.ramp else 1.0
        return replace(self, frequency_width=grown * self.frequency_width, time_width=grown * self.time_width)

    def __call__(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Zero parts of normalised `features` [B, T, bins]. Every random number comes from the host's generator."""
        batch, frames, bins = features.shape
        device = features.device
        if self.warp:
            band = torch.arange(bins, device=device)
            source = (band + self.warp * upload(_curves(batch, bins), device)).clamp(0, bins - 1)
            shares = (1 - (source[:, None] - band[:, None]).abs()).relu()  # [B, bins, bins], for interpolation
            with torch.autocast(device.type, enabled=False):
                features = features @ shares
        if self.colour:
            features = features + upload(self.colour * _curves(batch, bins), device)[:, None]
        bin_masks = _draw_masks(torch.full((batch,), bins), self.frequency_masks, self.frequency_width / bins)
        frame_masks = _draw_masks(lengths, self.time_masks, self.time_width)
        features = features * _unmasked(bin_masks, bins, device)[:, None]
        return features.mul_(_unmasked(frame_masks, frames, device)[..., None])


def _curves(batch: int, bins: int) -> Tensor:
    """[B, bins]: straight lines between a few random values from -1 to 1."""
    return F.interpolate(torch.rand(batch, 1, KNOTS) * 2 - 1, bins, mode="linear", align_corners=True)[:, 0]


def _draw_masks(lengths: Tensor, masks: int, share: float) -> Tensor:
    """Starts and ends [2, B, masks, 1] of spans inside each length, each up to `share` of it."""
    lengths = lengths[:, None, None]
    width = (torch.rand(len(lengths), masks, 1) * (lengths * share + 1)).floor()
    start = (torch.rand(len(lengths), masks, 1) * (lengths - width + 1)).floor()
    return torch.stack([start, start + width])


def _unmasked(masks: Tensor, size: int, device: torch.device) -> Tensor:
    """[B, size]: 0 under the `masks`, and 1 elsewhere."""
    start, end = upload(masks, device)
    position = torch.arange(size, device=device)
    return (~((position >= start) & (position < end)).any(1)).float()
