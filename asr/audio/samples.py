"""The two shapes of audio, and small tools to measure them."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # [samples]
Channels = NDArray[np.float32]  # [channels, samples]

SILENT_POWER = 1e-14  # added before a logarithm; far below the last bit of 16-bit audio


def frame_power(samples: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """The mean square of each whole frame of `size` samples, along the last axis."""
    count = samples.shape[-1] // size
    frames = samples[..., : count * size].reshape(*samples.shape[:-1], count, size)
    return np.einsum("...i,...i->...", frames, frames) / np.float32(size)


def decibels(power: NDArray[np.float32]) -> NDArray[np.float32]:
    return 10 * np.log10(power + np.float32(SILENT_POWER))


def runs(mask: NDArray[np.bool_]) -> list[list[int]]:
    """The start and the end of each stretch in which `mask` is true."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    return (padded[1:] != padded[:-1]).nonzero()[0].reshape(-1, 2).tolist()
