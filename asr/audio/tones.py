"""Audio that is nothing but a machine's tones: beeps, a busy signal, a keypad, a sweep.

Such sound changes, so it is no pause, and models write a word for it. It can hide no speech if nothing is left once the
tones are taken out.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asr.audio.pauses import FRAME
from asr.audio.samples import Samples

TAPER = np.kaiser(2 * FRAME, 14)  # a tone leaks less than -100 dB beyond five bins
TONES = 2  # at once, as from a telephone
TONE_BINS = 6  # on each side of its peak, which leaves room for a sweep

# What is left counts as nothing if it is both about what rounding to 16 bits leaves, and 45 dB below the whole.
NOTHING_POWER = 2e-10
NOTHING_SHARE = 3e-5

EDGE_FRAMES = 3  # a tone that starts or stops clicks in at most this many frames
FRAMES_AT_ONCE = EDGE_FRAMES + 1


def is_only_tones(samples: Samples) -> bool:
    if len(samples) < len(TAPER) + FRAMES_AT_ONCE * FRAME:
        return False
    frames = sliding_window_view(samples, len(TAPER))[::FRAME]
    # The first few frames settle nearly all speech, which spares a pass over its samples.
    if _power_without_tones(frames[:FRAMES_AT_ONCE]).min() > NOTHING_POWER:
        return False
    nothing = min(NOTHING_POWER, NOTHING_SHARE * float(samples @ samples) / len(samples))
    other_sound = 0  # frames in a row
    for first in range(0, len(frames), FRAMES_AT_ONCE):
        for power in _power_without_tones(frames[first : first + FRAMES_AT_ONCE]):
            other_sound = other_sound + 1 if power > nothing else 0
            if other_sound > EDGE_FRAMES:
                return False
    return True


def _power_without_tones(frames: NDArray) -> NDArray:
    """The power that each of `frames` [N, samples] has outside its strongest peaks."""
    waves = np.fft.rfft(frames * TAPER)
    spectra = waves.real**2 + waves.imag**2
    bins = np.arange(spectra.shape[1])
    for _ in range(TONES):
        peaks = spectra.argmax(1, keepdims=True)
        spectra[abs(bins - peaks) <= TONE_BINS] = 0
    return spectra.sum(1) / (len(bins) * (TAPER @ TAPER))
