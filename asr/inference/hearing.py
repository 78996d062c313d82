"""What is kept of a recognised recording, window by window, in order to align a text with it or to cut it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from asr.audio.pauses import SHORT_FRAME
from asr.audio.samples import frame_power
from asr.core.records import SAMPLE_RATE, Word
from asr.inference.listeners import Heard, placed


class HeardWindow(NamedTuple):
    """Times are seconds from the start of the recording."""

    start: float
    end: float
    channel: int | None
    words: tuple[Word, ...]
    power: NDArray[np.float32]  # of each `SHORT_FRAME`
    frames: Tensor | None  # [T, H] on the host, as the search read them

    @classmethod
    def of(cls, heard: Heard, keep_frames: bool) -> "HeardWindow":
        window = heard.window
        (best,) = placed(heard.candidates[:1], window.start, window.end, window.channel)
        return cls(
            start=window.start / SAMPLE_RATE,
            end=window.end / SAMPLE_RATE,
            channel=window.channel,
            words=best.words,
            power=frame_power(window.samples, SHORT_FRAME),
            frames=heard.frames.cpu() if keep_frames else None,
        )


class Hearing(NamedTuple):
    """The windows leave out long pauses. Those of one channel are in order."""

    windows: list[HeardWindow]
    seconds: float

    @property
    def words(self) -> list[Word]:
        return [word for window in self.windows for word in window.words]
