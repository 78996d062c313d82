"""How often models write a digit as many times as it is said. Runs of 1 to 8 are spliced from a split's real speech.

A digit between two other words is cut out and played several times over.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import asr
from asr.audio.reading import Samples, read_utterance
from asr.core.markdown import markdown_table
from asr.core.records import SAMPLE_RATE, Utterance
from asr.data.corpus import Corpus
from asr.scoring.delay import read_ctm
from asr.scoring.normalisers import plain

DIGITS = plain("zero one two three four five six seven eight nine").split()
LENGTHS, CLIPS_PER_DIGIT = range(1, 9), 3
SEARCH_SECONDS, QUIET_SAMPLES = (-0.08, 0.12), 320  # where a cut may fall around a word's end, and what is quiet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    parser.add_argument("times", type=Path, help="the split's CTM file, from sphinx_times.py or `asr align`")
    parser.add_argument("models", nargs="+", metavar="LABEL=MODEL")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for decoding")
    parser.add_argument("--rough", action="store_true", help="the times are rough, so cut at quiet points near them")
    arguments = parser.parse_args()
    sources = list(spoken_digits(Corpus(arguments.data).read(arguments.split), arguments.times, arguments.rough))
    rows = [[f"Right of {len(sources)}, by length of run", *map(str, LENGTHS), "All, %"]]
    for label, _, model in (entry.rpartition("=") for entry in arguments.models):
        recognizer, right = asr.load(model, arguments.set), []
        for length in LENGTHS:
            clips = [np.concatenate([before, *[word] * length, after]) for _, (before, word, after) in sources]
            written = zip(recognizer.transcribe(clips), sources, strict=True)
            right.append(sum(plain(result.text).split().count(digit) == length for result, (digit, _) in written))
        rows.append([label, *map(str, right), f"{100 * np.mean(right) / len(sources):.0f}"])
    print(markdown_table(rows))


def spoken_digits(utterances: list[Utterance], ctm: Path, is_rough: bool) -> Iterator[tuple[str, list[Samples]]]:
    """Each digit that an utterance holds just once, with the audio before it, its own and that after it."""
    times = read_ctm(ctm, [utterance.id for utterance in utterances])
    for digit in DIGITS:
        found = []
        for utterance in utterances:
            words = [plain(word) for word, _ in times[utterance.id]]
            if words.count(digit) == 1 and 0 < (place := words.index(digit)) < len(words) - 1:
                found.append((utterance, [end for _, end in times[utterance.id][place - 1 : place + 1]]))
        for utterance, ends in found[:: max(len(found) // CLIPS_PER_DIGIT, 1)][:CLIPS_PER_DIGIT]:
            samples = read_utterance(utterance)
            cuts = [quiet_point(samples, end) if is_rough else round(end * SAMPLE_RATE) for end in ends]
            yield digit, np.split(samples, cuts)


def quiet_point(samples: Samples, seconds: float) -> int:
    first, last = (round((seconds + offset) * SAMPLE_RATE) for offset in SEARCH_SECONDS)
    energy = np.convolve(np.square(samples), np.ones(QUIET_SAMPLES), "same")
    return max(first, 0) + int(energy[max(first, 0) : last].argmin())


if __name__ == "__main__":
    main()
