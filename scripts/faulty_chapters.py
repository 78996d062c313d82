"""Long recordings with faulty transcripts, made from a prepared split, and how well `asr segment` does on them.

python scripts/faulty_chapters.py make data/librispeech test-clean chapters --chapters 10 --minutes 6
asr segment nvidia/parakeet-tdt-0.6b-v3 chapters chapters data/chapters
python scripts/faulty_chapters.py score chapters data/chapters

A sentence is one of the split's utterances. The text has neither punctuation nor anything else that shows the faults.
"""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

from asr.audio.reading import read_utterance
from asr.core.records import SAMPLE_RATE, Utterance
from asr.data.corpus import Corpus

FAULT_SHARE = 0.05  # of the sentences are removed from the text, and as many foreign ones are put in
TRUTH = ".truth.json"
EDGE_SECONDS = 0.35  # LibriSpeech's utterances begin and end with about this much of a pause


class Sentence(NamedTuple):
    start: float
    end: float
    text: str
    is_in_text: bool


def make(utterances: Sequence[Utterance], folder: Path, count: int, minutes: float) -> None:
    """The first `minutes` of a chapter, for each of `count` speakers."""
    rng = np.random.default_rng(0)
    by_speaker = {}
    for name, own in groupby(sorted(utterances), key=lambda utterance: utterance.id.rpartition("-")[0]):
        by_speaker[name.partition("-")[0]] = name, list(own)
    chapters = [by_speaker[speaker] for speaker in rng.permutation(list(by_speaker))]
    foreign = [utterance.text for _, own in chapters[count:] for utterance in own]
    folder.mkdir(parents=True)
    truth = {}
    for name, own in chapters[:count]:
        clips = [read_utterance(utterance) for utterance in own]
        edges = np.cumsum([0, *map(len, clips)]) / SAMPLE_RATE
        size = int(np.searchsorted(edges[:-1], 60 * minutes))
        faults = max(round(FAULT_SHARE * size), 1)
        removed = rng.choice(size, faults, replace=False)
        sentences = [Sentence(edges[i], edges[i + 1], own[i].text, i not in removed) for i in range(size)]
        texts = [sentence.text for sentence in sentences if sentence.is_in_text]
        for _ in range(faults):
            texts.insert(rng.integers(len(texts) + 1), foreign[rng.integers(len(foreign))])
        soundfile.write(folder / f"{name}.flac", np.concatenate(clips[:size]), SAMPLE_RATE)
        (folder / f"{name}.txt").write_text(" ".join(texts))
        truth[name] = sentences
    (folder / TRUTH).write_text(json.dumps(truth))


def word_errors(kept: Utterance, sentences: Sequence[Sentence]) -> int:
    """Against the sentences that it covers. Of one that it covers in part, any first or last words may count."""
    start = kept.start or 0.0
    end = start + kept.duration
    covered = [own for own in sentences if min(end, own.end) - max(start, own.start) > EDGE_SECONDS]
    if not covered:
        return len(kept.text.split())
    said = " ".join(sentence.text for sentence in covered).split()
    most_before = len(covered[0].text.split()) - 1 if start > covered[0].start + 2 * EDGE_SECONDS else 0
    most_after = len(covered[-1].text.split()) - 1 if end < covered[-1].end - 2 * EDGE_SECONDS else 0
    return min(
        Levenshtein.distance(kept.text.split(), said[before : len(said) - after])
        for before in range(most_before + 1)
        for after in range(most_after + 1)
    )


def score(folder: Path, kept: Sequence[Utterance]) -> None:
    """A sentence's speech is its words, so that pauses which were trimmed count neither way."""
    truth = {name: [Sentence(*row) for row in rows] for name, rows in json.loads((folder / TRUTH).read_text()).items()}
    totals: Counter[str] = Counter()
    for utterance in kept:
        totals["words"] += len(utterance.text.split())
        totals["errors"] += word_errors(utterance, truth[Path(utterance.audio).stem])
    everything = [sentence for sentences in truth.values() for sentence in sentences]
    matching = [sentence for sentence in everything if sentence.is_in_text]
    words = sum(len(sentence.text.split()) for sentence in matching)
    seconds = sum(sentence.end - sentence.start for sentence in matching)
    print(f"{len(everything)} sentences, of which {len(matching)} are in the text: {words} words, {seconds:.0f} s")
    print(f"kept {len(kept)} utterances, {totals['words']} words: {100 * totals['words'] / words:.1f} % of the words")
    print(f"and {100 * sum(utterance.duration for utterance in kept) / seconds:.1f} % of the time, pauses included")
    print(f"{totals['errors']} errors: {100 - 100 * totals['errors'] / totals['words']:.2f} % right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    making = commands.add_parser("make")
    making.add_argument("data", type=Path)
    making.add_argument("split")
    making.add_argument("folder", type=Path)
    making.add_argument("--chapters", type=int, default=10)
    making.add_argument("--minutes", type=float, default=6)
    scoring = commands.add_parser("score")
    scoring.add_argument("folder", type=Path)
    scoring.add_argument("data", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "make":
        make(Corpus(arguments.data).read(arguments.split), arguments.folder, arguments.chapters, arguments.minutes)
    else:
        score(arguments.folder, Corpus(arguments.data).read("train"))


if __name__ == "__main__":
    main()
