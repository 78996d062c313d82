"""Where audio holds no speech, and where it is best cut.

Speech rises and falls with its syllables, however quiet it is. So a stretch counts as a pause only if its level is
steady in every band of frequencies. That is true of silence, hiss, hum and held tones. Anything else, such as music or
clatter, may hide speech and is left to the model.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asr.audio.samples import SILENT_POWER, Channels, Samples, frame_power, runs
from asr.core.records import SAMPLE_RATE

FRAME = SAMPLE_RATE // 50  # samples: 20 ms
SYLLABLE_FRAMES = 8  # levels are averaged over about one syllable

SPECTRUM_WINDOW = np.hanning(2 * FRAME).astype(np.float32)
BAND_EDGES = np.array([100, 500, 1000, 1500, 2200, 3000, 4000, 5500, 7600]) * len(SPECTRUM_WINDOW) // SAMPLE_RATE
EMPTY_BIN = 1e-4  # of the strongest bin's power; what lies below is leakage from it

# How far a level may range, in dB, and still be steady
OVERALL_RANGE = 6.0
BAND_RANGE = 3.0
ONE_BIN_RANGE = 15.0  # noise in n bins ranges by chance up to this over the root of n

CUT_FRAME = SAMPLE_RATE // 100
CUT_WEIGHTS = np.hanning(43)  # 0.4 s, weighted so that a shorter pause is still cut at its centre


def steady_frames(samples: Samples, span: int) -> NDArray[np.bool_]:
    """For each whole `FRAME` of `samples`, whether it lies within `span` frames that are steady."""
    steady = np.zeros(len(samples) // FRAME, bool)
    if len(steady) < span:
        return steady
    emphasised = np.diff(samples, prepend=2 * samples[0] - samples[1])  # or rumble would drown the rest
    # The overall level is cheap and rules out nearly all speech, so only what passes gets a spectrum.
    overall = frame_power(emphasised, FRAME)[:, None]
    for first, last in _steady_stretches(overall, span, OVERALL_RANGE):
        bands, ranges = _band_power(emphasised[first * FRAME : last * FRAME])
        for start, end in _steady_stretches(bands, span, ranges):
            steady[first + start : first + end] = True
    return steady


def level_range(samples: Samples) -> float:
    """By how many dB the loudest half syllable of `samples` stands above the quietest."""
    power = np.convolve(frame_power(samples, FRAME), np.ones(SYLLABLE_FRAMES // 2), "valid") + SILENT_POWER
    return float(10 * np.log10(power.max() / power.min()))


def quietest_point(samples: Samples | Channels, first: int, last: int) -> int:
    """The sample between `first` and `last` around which there is least sound, in all channels together."""
    reach = len(CUT_WEIGHTS) // 2
    start = max(first - reach * CUT_FRAME, 0)
    power = np.atleast_2d(frame_power(samples[..., start : last + reach * CUT_FRAME], CUT_FRAME)).sum(0)
    around = np.convolve(np.pad(power, reach, "reflect"), CUT_WEIGHTS, "valid")
    skipped = (first - start) // CUT_FRAME
    best = skipped + int(around[skipped : (last - start) // CUT_FRAME].argmin())
    return start + best * CUT_FRAME + CUT_FRAME // 2


def _steady_stretches(power: NDArray, span: int, ranges: float | NDArray) -> list[tuple[int, int]]:
    """The frames covered by spans in which every band of `power` [frames, bands] keeps within its range in dB."""
    count = len(power) - SYLLABLE_FRAMES + 1
    smoothed = sum((power[shift : shift + count] for shift in range(1, SYLLABLE_FRAMES)), power[:count])
    spans = sliding_window_view(smoothed + SILENT_POWER, span - SYLLABLE_FRAMES + 1, axis=0)
    starts_steady_span = (spans.max(-1) < 10 ** (ranges / 10) * spans.min(-1)).all(1)
    return [(first, last + span - 1) for first, last in runs(starts_steady_span)]


def _band_power(samples: Samples) -> tuple[NDArray, NDArray]:
    """Each frame's power in each band, [frames, bands], and the range in dB that steady sound has in each band.

    Each bin is divided by its mean, so that a strong hum does not hide faint speech in the rest of its band.
    """
    windows = sliding_window_view(np.pad(samples, FRAME // 2, "reflect"), len(SPECTRUM_WINDOW))[::FRAME]
    spectra = np.fft.rfft(windows * SPECTRUM_WINDOW)
    power = spectra.real**2 + spectra.imag**2
    mean = power.mean(0)
    scale = mean + EMPTY_BIN * mean.max() + SILENT_POWER
    weights = mean / scale + EMPTY_BIN
    bins_in_use = _band_sums(weights) ** 2 / _band_sums(weights**2)
    return _band_sums(power / scale + EMPTY_BIN), np.maximum(BAND_RANGE, ONE_BIN_RANGE / np.sqrt(bins_in_use))


def _band_sums(bins: NDArray) -> NDArray:
    return np.add.reduceat(bins, BAND_EDGES, axis=-1)[..., :-1]
