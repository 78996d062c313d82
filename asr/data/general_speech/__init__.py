"""Some minutes of synthetic English prose, on which an adapted model is held to its source. See the README here."""

from functools import cache
from itertools import pairwise
from pathlib import Path

from asr.audio.reading import read_audio
from asr.audio.samples import Samples
from asr.core.records import SAMPLE_RATE

FOLDER = Path(__file__).parent


@cache
def general_speech() -> list[Samples]:
    """A clip for each sentence."""
    samples = read_audio(FOLDER / "speech.opus")
    ends = [round(float(seconds) * SAMPLE_RATE) for seconds in (FOLDER / "ends.txt").read_text().split()]
    return [samples[start:end] for start, end in pairwise([0, *ends])]
