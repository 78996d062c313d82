"""Several channels as one, or as the few that carry different speech."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asr.audio.samples import SILENT_POWER, Channels, Samples, decibels, frame_power, runs
from asr.core.records import SAMPLE_RATE

INVERTED = -0.1  # a channel whose correlation with the others is below this is turned over before it is added
SAME_WAVES = 0.5  # channels whose samples correlate more than this are mixed
SAME_LEVELS = 0.45  # and so are those whose levels do
ACTIVE_RANGE_DB = 20  # below a channel's loudest frames
DOMINANT = 10  # a mix belongs to a channel that has this many times the power of the rest

LEVEL_FRAME = SAMPLE_RATE // 20
CROSSTALK_FRAME = 2048  # samples: long enough to hold a room's early echoes


class Voice(NamedTuple):
    """Mono samples, and the channel that they come from. That is None for a mix of equals."""

    samples: Samples
    channel: int | None


class Downmixer:
    """The mean of the channels, piece by piece. A channel that would cancel the others is turned over first."""

    def __init__(self) -> None:
        self._covariance: NDArray | float = 0.0  # of all pieces so far

    def __call__(self, channels: Channels) -> Samples:
        if len(channels) == 1:
            return channels[0]
        covariance = self._covariance = self._covariance + _covariance(channels)
        signs = np.zeros(len(channels), np.float32)
        for index in range(len(channels)):
            with_mix = signs @ covariance[index]
            scale = np.sqrt(abs(signs @ covariance @ signs * covariance[index, index]))
            signs[index] = -1 if with_mix < INVERTED * scale else 1
        signs /= len(channels)
        return signs @ channels


def mix_down(channels: Channels) -> Samples:
    """A whole clip through a `Downmixer`."""
    return Downmixer()(channels)


def separate_voices(channels: Channels) -> list[Voice]:
    """One voice for each set of channels that carry the same sound. Ordinary stereo is one voice; a call is two."""
    if len(channels) == 1 or channels.shape[1] < CROSSTALK_FRAME:
        return [Voice(mix_down(channels), None)]
    covariance = _covariance(channels)
    groups: list[list[int]] = []
    for channel in range(len(channels)):
        for group in groups:
            if all(_carry_the_same(channels, covariance, channel, member) for member in group):
                group.append(channel)
                break
        else:
            groups.append([channel])

    power = covariance.diagonal()
    if len(groups) == 1:
        loudest = int(power.argmax())
        is_dominant = power[loudest] > DOMINANT * (power.sum() - power[loudest])
        return [Voice(mix_down(channels), loudest if is_dominant else None)]
    mixes = [mix_down(channels[group]) for group in groups]
    voices = []
    for group, mix in zip(groups, mixes, strict=True):
        own = mix
        for other in mixes:
            if other is not mix:
                own = _without_crosstalk(own, other)
        voices.append(Voice(own, group[int(power[group].argmax())]))
    return voices


def _covariance(channels: NDArray) -> NDArray[np.float64]:
    """Between the rows, not yet divided by their length."""
    sums = channels.sum(1).astype(np.float64)
    products = np.array([[one @ other for other in channels] for one in channels], np.float64)
    return products - np.outer(sums, sums) / max(channels.shape[1], 1)


def _carry_the_same(channels: Channels, covariance: NDArray, one: int, other: int) -> bool:
    if abs(_correlation(covariance, one, other)) > SAME_WAVES:
        return True
    # Microphones that stand apart hear the same speech as different waves, but its level rises and falls alike.
    levels = decibels(frame_power(channels[[one, other]], LEVEL_FRAME))
    levels -= np.percentile(levels, 99, axis=1, keepdims=True)
    is_active = (levels > -ACTIVE_RANGE_DB).any(0)  # silences that they share would prove nothing
    return _correlation(_covariance(levels[:, is_active]), 0, 1) > SAME_LEVELS


def _correlation(covariance: NDArray, one: int, other: int) -> float:
    variances = abs(covariance[one, one] * covariance[other, other])
    return covariance[one, other] / (np.sqrt(variances) + SILENT_POWER)


def _without_crosstalk(own: Samples, other: Samples) -> Samples:
    """`own`, silenced where it holds only a weaker copy of `other`, so that no words are written twice.

    One filter from `other` to `own` is fitted to the frames in which `other` is the louder. A frame is a copy if that
    filter explains most of it, which it cannot do for another speaker's words.
    """
    own_spectra = _spectra(own)
    other_spectra = _spectra(other)
    power = _power(own_spectra)
    is_weaker = power < _power(other_spectra)
    if is_weaker.sum() < SAMPLE_RATE / CROSSTALK_FRAME:  # under a second, which any filter could explain
        return own
    source = other_spectra[is_weaker]
    # A frame in which both speak counts for less.
    weighted = source.conj() / (power[is_weaker, None] + np.median(power[is_weaker]) + SILENT_POWER)
    response = (own_spectra[is_weaker] * weighted).sum(0) / ((source * weighted).real.sum(0) + SILENT_POWER)
    is_copy = is_weaker & (_power(own_spectra - response * other_spectra) < power / 2)

    is_own_sound = ~is_copy & (power > 4 * np.percentile(power, 10))
    is_near_own_sound = np.convolve(is_own_sound, np.ones(3))[1:-1] > 0
    cleaned = own.copy()
    for first, last in runs(~is_near_own_sound):
        if is_copy[first:last].any():
            cleaned[first * CROSSTALK_FRAME : last * CROSSTALK_FRAME] = 0
    return cleaned


def _spectra(samples: Samples) -> NDArray[np.complexfloating]:
    frames = np.pad(samples, (0, -len(samples) % CROSSTALK_FRAME)).reshape(-1, CROSSTALK_FRAME)
    return np.fft.rfft(frames * np.hanning(CROSSTALK_FRAME).astype(np.float32))


def _power(spectra: NDArray[np.complexfloating]) -> NDArray[np.float32]:
    return (spectra.real**2 + spectra.imag**2).sum(1)
