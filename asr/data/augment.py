"""Augmentation: gain and noise on each waveform, in the loader, and SpecAugment on the batch, on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asr.audio.reading import Samples, read_audio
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
            source, seconds = self.noises[int(rng.integers(len(self.noises)))], len(clip) / SAMPLE_RATE
            start = (source.start or 0.0) + rng.uniform(0, max(source.duration - seconds, 0))
            noise = read_audio(source.audio, start=start, duration=min(seconds, source.duration))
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
        """Zero parts of normalised `features` [B, T, bins]. Masks come from the host's random generator."""
        batch, frames, bins = features.shape
        if self.warp:
            source = (torch.arange(bins) + self.warp * _curves(batch, bins)).clamp(0, bins - 1)
            shares = (1 - (source[:, None] - torch.arange(bins)[:, None]).abs()).relu()
            with torch.autocast(features.device.type, enabled=False):
                features = features @ shares.to(features, non_blocking=True)
        if self.colour:
            features = features + self.colour * _curves(batch, bins)[:, None].to(features, non_blocking=True)
        keep_bins = _keep(torch.full((batch,), bins), bins, self.frequency_masks, self.frequency_width / bins)
        keep_frames = _keep(lengths, frames, self.time_masks, self.time_width)
        keep_bins, keep_frames = (keep.to(features, non_blocking=True) for keep in (keep_bins, keep_frames))
        return (features * keep_bins[:, None]).mul_(keep_frames[..., None])


def _curves(batch: int, bins: int) -> Tensor:
    """[B, bins]: straight lines between a few random values from -1 to 1."""
    return F.interpolate(torch.rand(batch, 1, KNOTS) * 2 - 1, bins, mode="linear", align_corners=True)[:, 0]


def _keep(lengths: Tensor, size: int, masks: int, share: float) -> Tensor:
    """[B, size], false under `masks` spans, each up to `share` of the row's length and inside it."""
    lengths = lengths[:, None, None]
    width = (torch.rand(len(lengths), masks, 1) * (lengths * share + 1)).floor()
    start = (torch.rand(len(lengths), masks, 1) * (lengths - width + 1)).floor()
    position = torch.arange(size)
    return ~((position >= start) & (position < start + width)).any(1)
