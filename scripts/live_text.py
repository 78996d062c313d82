"""An offline model's errors and delay when it streams, beside its offline errors and NeMo's buffered streaming.

python scripts/live_text.py nvidia/parakeet-tdt-0.6b-v3 data/librispeech test-other precision=int8 --clips 100

Audio is fed as fast as it is taken, and a clock plays it out: a step begins when its audio would have arrived and the
step before has ended. A word's delay runs from its end, by the model's own time for it, to when it became stable.
On one thread the clock counts processor time. `--nemo` takes Parakeet TDT 0.6B, and needs NeMo installed.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from joined_clips import shuffled
from tqdm import tqdm

import asr
from asr.audio.reading import read_utterance
from asr.audio.samples import Samples
from asr.core.records import SAMPLE_RATE, Utterance
from asr.data.corpus import Corpus
from asr.inference import Recognizer
from asr.scoring import score

PIECE = SAMPLE_RATE // 10


class Live(NamedTuple):
    text: str
    delays: Sequence[float]
    seconds: float  # of work


def now() -> float:
    return time.process_time() if torch.get_num_threads() == 1 else time.perf_counter()


def streamed(recognizer: Recognizer, samples: Samples) -> Live:
    stream = recognizer.stream()
    words = []
    delays = []
    clock = work = 0.0
    for first in range(0, len(samples), PIECE):
        end = min(first + PIECE, len(samples))
        began = now()
        stream.feed(samples[first:end], last=end == len(samples))
        stable = stream.read().stable
        spent = now() - began
        work += spent
        clock = max(clock, end / SAMPLE_RATE) + spent
        words += [word.word for word in stable]
        delays += [clock - word.end for word in stable]
    return Live(" ".join(words), delays, work)


def report(name: str, references: Sequence[str], texts: Sequence[str]) -> None:
    said, written = ({str(index): text for index, text in enumerate(side)} for side in (references, texts))
    result = score(said, written, "whisper")
    counts = result.as_dict()
    print(f"{name}: {counts['errors']} errors in {counts['words']} words, {result.wer:.2f} %", flush=True)


def report_speed(clips: Sequence[Samples], work: float) -> None:
    seconds = sum(map(len, clips)) / SAMPLE_RATE
    print(f"{seconds:.0f} s of audio, at {seconds / work:.2f} times real time", flush=True)


def measure_ours(model: str, overrides: Sequence[str], clips: Sequence[Samples], references: Sequence[str]) -> None:
    without_chunks = [setting for setting in overrides if not setting.startswith("chunk_ms=")]
    report("offline", references, [result.text for result in asr.load(model, without_chunks).transcribe(clips)])
    recognizer = asr.load(model, overrides)
    lives = [streamed(recognizer, clip) for clip in clips]
    report("live", references, [live.text for live in lives])
    report_speed(clips, sum(live.seconds for live in lives))
    if delays := [delay for live in lives for delay in live.delays]:
        median, most, longest = np.percentile(delays, [50, 99, 100])
        print(f"delay: median {median:.2f} s, 99th percentile {most:.2f} s, longest {longest:.2f} s", flush=True)


def measure_nemo(model: Path, context: Sequence[float], clips: Sequence[Samples], references: Sequence[str]) -> None:
    from benchmarks.nemo_buffers import NemoBuffers

    peer = NemoBuffers(model, *context)
    report("NeMo offline", references, [peer.offline(clip) for clip in clips])
    began = now()
    texts = [peer.live(clip) for clip in tqdm(clips, "NeMo live", unit="stream", leave=False)]
    work = now() - began
    report("NeMo live", references, texts)
    report_speed(clips, work)


def recordings(utterances: Sequence[Utterance], joined: int) -> tuple[list[Samples], list[str]]:
    groups = [utterances[first : first + joined] for first in range(0, len(utterances), joined)]
    clips = [np.concatenate([read_utterance(utterance) for utterance in group]) for group in groups]
    return clips, [" ".join(utterance.text for utterance in group) for group in groups]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--clips", type=int, help="take this many of the split (default: all)")
    parser.add_argument("--joined", type=int, default=1, help="join this many clips into each stream")
    parser.add_argument(
        "--nemo", type=float, nargs=3, metavar=("LEFT", "CHUNK", "RIGHT"), help="the seconds of NeMo's buffer"
    )
    arguments = parser.parse_intermixed_args()
    utterances = shuffled(Corpus(arguments.data).read(arguments.split), arguments.clips)
    clips, references = recordings(utterances, arguments.joined)
    measure_ours(arguments.model, arguments.overrides, clips, references)
    if arguments.nemo:
        measure_nemo(Path(arguments.model), arguments.nemo, clips, references)


if __name__ == "__main__":
    main()
