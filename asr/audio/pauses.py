"""Where audio holds no speech, and where it is best cut.

Speech rises and falls with its syllables, however quiet it is. So a stretch counts as a pause only if its level is
steady in every band of frequencies. That is true of silence, hiss, hum and held tones. Anything else, such as music or
clatter, may hide speech and is left to the model.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asr.audio.samples import SILENT_POWER, Channels, Samples, frame_power, runs
from asr.core.kernels import exact, summing
from asr.core.records import SAMPLE_RATE

FRAME = SAMPLE_RATE // 50  # samples: 20 ms
SHORT_FRAME = FRAME // 2
SYLLABLE_FRAMES = 8  # levels are averaged over about one syllable

SPECTRUM_WINDOW = np.hanning(2 * FRAME).astype(np.float32)
BAND_EDGES = np.array([100, 500, 1000, 1500, 2200, 3000, 4000, 5500, 7600]) * len(SPECTRUM_WINDOW) // SAMPLE_RATE
EMPTY_BIN = 1e-4  # of the strongest bin's power; what lies below is leakage from it

ROUNDING_POWER = 2e-10  # about what rounding to 16 bits leaves in emphasised samples; changes below it mean nothing

# How far a level may range, in dB, and still be steady
OVERALL_RANGE = 6.0
BAND_RANGE = 3.0
ONE_BIN_RANGE = 16.5  # noise in n bins ranges by chance up to this over the root of n

CUT_WEIGHTS = np.hanning(43)  # 0.4 s, weighted so that a shorter pause is still cut at its centre

# Noise that was put between clips
FILLER_FRAMES = 35  # it lasts at least this many short frames, which a drawn-out "s" does not,
FILLER_RANGE = 4.5  # its level keeps within this many dB,
FILLER_STEP = 10.0  # the audio on each side is this much quieter,
FILLER_DEPTH = 15.0  # and the loud parts of the recording are this much louder,
LONG_FILLER_FRAMES = 100  # unless it lasts longer than any sound of speech and is steady in every band,
FILLER_EDGE = 2  # but for this many short frames at each end


@summing
def emphasised_power(samples: Samples) -> NDArray[np.float32]:
    """The power of each whole `SHORT_FRAME`, without the rumble that would drown the rest.

    It is cheap and rules out nearly all speech, so the functions below start from it and look closer only where needed.
    """
    power = np.empty(len(samples) // SHORT_FRAME, np.float32)
    for frame in range(len(power)):
        own = samples[frame * SHORT_FRAME : (frame + 1) * SHORT_FRAME]
        before = samples[frame * SHORT_FRAME - 1] if frame else own[1]
        total = (own[0] - before) ** 2
        for index in range(SHORT_FRAME - 1):
            total += (own[index + 1] - own[index]) ** 2
        power[frame] = total / SHORT_FRAME
    return power


def steady_frames(samples: Samples, power: NDArray[np.float32], span: int) -> NDArray[np.bool_]:
    """For each whole `FRAME`, whether it lies within `span` frames that are steady. `power` is `emphasised_power`."""
    steady = np.zeros(len(power) // 2, bool)
    if len(steady) < span:
        return steady
    overall = (power[:-1:2] + power[1::2]) / 2 + ROUNDING_POWER
    for first, last in _steady_stretches(overall[:, None], span, OVERALL_RANGE):
        bands, ranges = _band_power(_emphasised(samples[first * FRAME : last * FRAME]))
        for start, end in _steady_stretches(bands, span, ranges):
            steady[first + start : first + end] = True
    return steady


def filler_noise(samples: Samples, power: NDArray[np.float32]) -> list[tuple[int, int]]:
    """The stretches of even noise that start and stop abruptly out of silence, counted in `SHORT_FRAME`.

    Editors and telephone links put such noise between stretches of speech. It is no background, since it is missing on
    both sides. `power` is `emphasised_power`.
    """
    if len(power) < FILLER_FRAMES:
        return []
    found = []
    for first, last in _within_range(power[:, None], FILLER_FRAMES, FILLER_RANGE):
        # Of the two frames on each side, the nearer may hold some of the noise.
        sides = [side.tolist() for side in (power[max(first - 2, 0) : first], power[last : last + 2]) if len(side)]
        if sides and max(map(min, sides)) * _ratio(FILLER_STEP) < power[(first + last) // 2]:
            found.append((max(first - 1, 0), min(last + 1, len(power))))
    if not found:
        return []
    raw_power = frame_power(samples, SHORT_FRAME)
    faint = np.percentile(raw_power, 95) / _ratio(FILLER_DEPTH)

    def is_filler(first: int, last: int) -> bool:
        if last - first <= LONG_FILLER_FRAMES:
            return bool(np.median(raw_power[first:last]) < faint)
        first, last = first + FILLER_EDGE, last - FILLER_EDGE
        inside = samples[first * SHORT_FRAME : last * SHORT_FRAME]
        return bool(steady_frames(inside, power[first:last], LONG_FILLER_FRAMES // 2 - FILLER_EDGE).all())

    return [stretch for stretch in found if is_filler(*stretch)]


def level_range(samples: Samples) -> float:
    """By how many dB the loudest half syllable of `samples` stands above the quietest."""
    power = np.convolve(frame_power(samples, FRAME), np.ones(SYLLABLE_FRAMES // 2), "valid") + SILENT_POWER
    return float(10 * np.log10(power.max() / power.min()))


def quietest_point(samples: Samples | Channels, first: int, last: int) -> int:
    """The sample between `first` and `last` around which there is least sound, in all channels together."""
    reach = len(CUT_WEIGHTS) // 2
    start = max(first - reach * SHORT_FRAME, 0)
    power = np.atleast_2d(frame_power(samples[..., start : last + reach * SHORT_FRAME], SHORT_FRAME)).sum(0)
    loudness = power**0.25  # in power, a short pause would count for nothing beside its loud neighbours
    around = np.convolve(np.pad(loudness, reach, "reflect"), CUT_WEIGHTS, "valid")
    skipped = (first - start) // SHORT_FRAME
    best = skipped + int(around[skipped : (last - start) // SHORT_FRAME].argmin())
    return start + best * SHORT_FRAME + SHORT_FRAME // 2


def _emphasised(samples: Samples) -> Samples:
    """Each sample less the one before. The first repeats the second, so that the length stays."""
    differences = np.empty_like(samples)
    np.subtract(samples[1:], samples[:-1], out=differences[1:])
    differences[:1] = differences[1] if len(samples) > 1 else 0
    return differences


def _ratio(db: Any) -> Any:
    return 10 ** (db / 10)


def _steady_stretches(power: NDArray, span: int, ranges: float | NDArray) -> list[tuple[int, int]]:
    """As `_within_range`, for the mean of `power` over a syllable."""
    totals = np.cumsum(power, axis=0, dtype=np.float64)
    smoothed = totals[SYLLABLE_FRAMES - 1 :].copy()
    smoothed[1:] -= totals[:-SYLLABLE_FRAMES]
    stretches = _within_range(smoothed, span - SYLLABLE_FRAMES + 1, ranges)
    return [(first, last + SYLLABLE_FRAMES - 1) for first, last in stretches]


def _within_range(power: NDArray, span: int, ranges: float | NDArray) -> list[tuple[int, int]]:
    """The stretches made of spans in which each band of `power` [frames, bands] keeps within its range in dB."""
    ratios = np.full(power.shape[1], _ratio(ranges))
    return [(first, last + span - 1) for first, last in runs(_starts_a_span(power.astype(np.float64), span, ratios))]


@exact
def _starts_a_span(power: NDArray, span: int, ratios: NDArray) -> NDArray[np.bool_]:
    """For each frame, whether each band's highest power in the `span` from there is below its ratio to the lowest."""
    found = np.ones(max(len(power) - span + 1, 0), np.bool_)
    for first in range(len(found)):
        for band in range(power.shape[1]):
            highest = lowest = power[first, band] + SILENT_POWER
            frame = first
            while found[first] and frame < first + span:
                highest = max(highest, power[frame, band] + SILENT_POWER)
                lowest = min(lowest, power[frame, band] + SILENT_POWER)
                found[first] = highest < ratios[band] * lowest
                frame += 1
    return found


def _band_power(samples: Samples) -> tuple[NDArray, NDArray]:
    """Each frame's power in each band, [frames, bands], and the range in dB that steady sound has in each band.

    Each bin is divided by its mean, so that a strong hum does not hide faint speech in the rest of its band.
    """
    windows = sliding_window_view(samples[FRAME // 2 :], len(SPECTRUM_WINDOW))[::FRAME]
    spectra = np.fft.rfft(windows * SPECTRUM_WINDOW)
    # The first and last frames repeat their neighbours, since padding the samples would be a change of sound.
    power = np.pad(spectra.real**2 + spectra.imag**2, ((1, 1), (0, 0)), "edge")
    power += ROUNDING_POWER * np.square(SPECTRUM_WINDOW).sum()
    mean = power.mean(0)
    scale = mean + EMPTY_BIN * mean.max()
    weights = mean / scale + EMPTY_BIN
    bins_in_use = _band_sums(weights) ** 2 / _band_sums(weights**2)
    return _band_sums(power / scale + EMPTY_BIN), np.maximum(BAND_RANGE, ONE_BIN_RANGE / np.sqrt(bins_in_use))


def _band_sums(bins: NDArray) -> NDArray:
    return np.add.reduceat(bins, BAND_EDGES, axis=-1)[..., :-1]
