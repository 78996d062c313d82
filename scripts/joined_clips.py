"""A model's WER on a split's clips one by one, and on the same clips joined into one recording.

python scripts/joined_clips.py runs/demo/run runs/demo/data test
python scripts/joined_clips.py nvidia/parakeet-tdt-0.6b-v3 data/librispeech test-clean --clips 100 --normaliser whisper
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import asr
from asr.audio.reading import read_utterance
from asr.audio.samples import Samples
from asr.core.records import SAMPLE_RATE, Utterance
from asr.data.corpus import Corpus
from asr.inference import Recognizer
from asr.scoring import Score, score

NOISE_LEVEL = 0.003  # -50 dB
PAUSES = {  # the longest pause in seconds, and the level of its noise
    "no pauses": (0, 0.0),
    "0 to 1 s of zeros": (1, 0.0),
    "0 to 10 s of zeros": (10, 0.0),
    "0 to 10 s of noise": (10, NOISE_LEVEL),
}


def joined(clips: Sequence[Samples], pauses: Sequence[float], level: float = 0.0) -> Samples:
    """The clips with `pauses` seconds of white noise between them, whose standard deviation is `level`."""
    rng = np.random.default_rng(0)
    parts = [clips[0]]
    for pause, clip in zip(pauses, clips[1:], strict=True):
        parts += [rng.normal(0, level, round(pause * SAMPLE_RATE)).astype(np.float32), clip]
    return np.concatenate(parts)


def scores(recognizer: Recognizer, utterances: Sequence[Utterance], normaliser: str) -> Iterator[tuple[str, Score]]:
    """Each way of joining the clips, with its score. All are scored as one long text."""
    clips = [read_utterance(utterance) for utterance in utterances]
    reference = {"all": " ".join(utterance.text for utterance in utterances)}

    def score_of(inputs: Sequence[Samples]) -> Score:
        text = " ".join(result.text for result in recognizer.transcribe(inputs))
        return score(reference, {"all": text}, normaliser)

    yield "one by one", score_of(clips)
    shares = np.random.default_rng(0).random(len(clips) - 1)
    for name, (longest, level) in PAUSES.items():
        yield name, score_of([joined(clips, (longest * shares).tolist(), level)])


def shuffled(utterances: Sequence[Utterance], count: int | None) -> list[Utterance]:
    """In a fixed order, in which the speaker changes with nearly every clip."""
    return [utterances[index] for index in np.random.default_rng(0).permutation(len(utterances))[:count]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--clips", type=int, help="take this many of the split (default: all)")
    parser.add_argument("--normaliser", default="plain")
    arguments = parser.parse_intermixed_args()
    utterances = shuffled(Corpus(arguments.data).read(arguments.split), arguments.clips)
    for name, result in scores(asr.load(arguments.model, arguments.overrides), utterances, arguments.normaliser):
        print(f"{name}: {result.wer:.2f} %", flush=True)


if __name__ == "__main__":
    main()
