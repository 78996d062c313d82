"""Audio of any length as windows of bounded length, which meet in pauses.

Each is recognised as an utterance of its own, as in training. Overlap does harm: given a piece of the neighbouring
sentence, or its predictor state, Parakeet skips whole sentences.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from asr.audio.reading import Samples
from asr.core.records import SAMPLE_RATE

WHOLE_SECONDS = 40  # a longer clip is cut
WINDOW_SECONDS = 8, 20  # at the quietest stretch within these lengths
PAUSE_SECONDS = 0.4


class Window(NamedTuple):
    samples: Samples
    start: int  # in samples
    last: bool

    @property
    def end(self) -> int:
        return self.start + len(self.samples)


def cut_windows(pieces: Iterable[Samples], frame: int) -> Iterator[Window]:
    """Each starts on a whole `frame` of samples."""
    held: list[Samples] = [np.zeros(0, np.float32)]
    start = size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size > WHOLE_SECONDS * SAMPLE_RATE:
            samples = np.concatenate(held)
            while len(samples) > WHOLE_SECONDS * SAMPLE_RATE:
                seam = _quietest(samples, frame)
                yield Window(samples[:seam], start, False)
                samples, start = samples[seam:], start + seam
            held, size = [samples], len(samples)
    yield Window(np.concatenate(held), start, True)


def _quietest(samples: Samples, frame: int) -> int:
    first, last = (seconds * SAMPLE_RATE // frame for seconds in WINDOW_SECONDS)
    power = np.square(samples[first * frame : last * frame]).reshape(-1, frame).mean(1)
    # Weighted towards the middle, so that a pause shorter than the span is still cut at its centre.
    span = np.hanning(round(PAUSE_SECONDS * SAMPLE_RATE / frame) // 2 * 2 + 2)
    return (first + int(np.convolve(power, span, "valid").argmin()) + len(span) // 2) * frame
