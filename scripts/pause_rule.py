"""Our rule for pauses beside Silero VAD at its defaults: the speech that each discards, and the other sound it keeps.

pip install silero-vad
PYTHONPATH=tests python scripts/pause_rule.py data/librispeech dev-clean
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import silero_vad
import sounds
import torch
from joined_clips import shuffled

from asr.audio.pauses import FRAME
from asr.audio.reading import read_utterance
from asr.audio.samples import Samples, decibels, frame_power
from asr.data.corpus import Corpus
from asr.inference.segmenting import Span, WindowLimits, speech_spans

Detector = Callable[[Samples], list[Span]]

SPEECH_RANGE_DB = 20  # a frame of the clean clip is speech if it is this close to the loud ones
MARGIN_MS = 250  # Silero gets the margin that ours keeps


def silero() -> Detector:
    model = silero_vad.load_silero_vad(onnx=True)

    def spans(samples: Samples) -> list[Span]:
        found = silero_vad.get_speech_timestamps(torch.from_numpy(samples), model, speech_pad_ms=MARGIN_MS)
        return [Span(span["start"], span["end"]) for span in found]

    return spans


def versions(clip: Samples, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    yield "clean", clip
    yield "50 dB quieter, in 16 bits", np.round(clip * 10**-2.5 * 32768) / 32768
    backgrounds = {"pink noise": sounds.noise("pink", len(clip), rng), "a melody": sounds.melody(len(clip), rng)}
    for name, background in backgrounds.items():
        for excess in (0, 10):
            scale = 10 ** (excess / 20) * clip.std() / background.std()
            yield f"under {name}, {excess} dB louder than the speech", clip + scale * background


def speech_discarded(detector: Detector, clips: list[Samples]) -> dict[str, float]:
    """For each version of the clips, the share of their speech frames that lie outside the detector's spans."""
    rng = np.random.default_rng(0)
    lost: dict[str, list[bool]] = {}
    for clip in clips:
        levels = decibels(frame_power(clip, FRAME))
        is_speech = levels > np.percentile(levels, 95) - SPEECH_RANGE_DB
        for name, version in versions(clip, rng):
            is_lost = np.ones_like(is_speech)
            for start, end in detector(version.astype(np.float32)):
                is_lost[start // FRAME : end // FRAME + 1] = False
            lost.setdefault(name, []).extend(is_lost[is_speech])
    return {name: float(np.mean(frames)) for name, frames in lost.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    parser.add_argument("--clips", type=int, default=100)
    arguments = parser.parse_args()
    utterances = shuffled(Corpus(arguments.data).read(arguments.split), arguments.clips)
    clips = [read_utterance(utterance) for utterance in utterances]
    detectors: dict[str, Detector] = {"ours": partial(speech_spans, limits=WindowLimits()), "Silero": silero()}
    for name, detector in detectors.items():
        for version, share in speech_discarded(detector, clips).items():
            print(f"{name}, {version}: {100 * share:.2f} % of the speech discarded")
        for kind, makers in {"steady": sounds.STEADY, "changing": sounds.CHANGING}.items():
            kept = [bool(detector(samples)) for _, samples in sounds.without_speech(makers, each=10)]
            print(f"{name}, {kind} sound without speech: {sum(kept)} of {len(kept)} clips kept")


if __name__ == "__main__":
    main()
