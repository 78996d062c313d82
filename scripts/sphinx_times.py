"""A split's word times as CTM, from the HMM aligner in the `pocketsphinx` package.

A transducer says when it wrote a word. An HMM gives each 10 ms to one word, so its times are the better ones to cut at.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import pocketsphinx

from asr.audio.reading import read_utterance
from asr.data.corpus import Corpus

FRAME_SECONDS = 0.01
PRONUNCIATION_NUMBER = re.compile(r"\(\d+\)$")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    arguments = parser.parse_args()
    aligner = pocketsphinx.Decoder(lm=None, bestpath=False, loglevel="ERROR")
    for utterance in Corpus(arguments.data).read(arguments.split):
        words = utterance.text.lower().split()
        aligner.set_align_text(" ".join(words))
        aligner.start_utt()
        aligner.process_raw((32767 * read_utterance(utterance)).astype(np.int16).tobytes(), full_utt=True)
        aligner.end_utt()
        segments = [each for each in aligner.seg() or () if PRONUNCIATION_NUMBER.sub("", each.word) in words]
        if len(segments) != len(words):
            raise SystemExit(f"{utterance.id} could not be aligned")
        for word, segment in zip(words, segments, strict=True):
            start = segment.start_frame * FRAME_SECONDS
            seconds = (segment.end_frame + 1) * FRAME_SECONDS - start
            print(f"{utterance.id} 1 {start:.2f} {seconds:.2f} {word}")


if __name__ == "__main__":
    main()
