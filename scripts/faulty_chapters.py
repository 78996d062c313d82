"""A long recording with a faulty transcript, made from a prepared split, and how well `asr segment` does on it.

python scripts/faulty_chapters.py make data/librispeech test-clean chapters --chapters 10 --minutes 3
asr segment nvidia/parakeet-tdt-0.6b-v3 chapters chapters data/chapters
python scripts/faulty_chapters.py score chapters data/chapters

A sentence is one of the split's utterances. The text has neither punctuation nor anything else that shows the faults.
"""

import argparse
import json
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
    """One recording, from the first `minutes` of a chapter of each of `count` speakers."""
    rng = np.random.default_rng(0)
    by_speaker = {}
    for name, group in groupby(sorted(utterances), key=lambda utterance: utterance.id.rpartition("-")[0]):
        by_speaker[name.partition("-")[0]] = list(group)
    chapters = [by_speaker[speaker] for speaker in rng.permutation(list(by_speaker))]
    foreign = [utterance.text for chapter in chapters[count:] for utterance in chapter]
    spoken = []
    for chapter in chapters[:count]:
        spoken += chapter[: 1 + np.searchsorted(np.cumsum([own.duration for own in chapter]), 60 * minutes)]

    clips = [read_utterance(utterance) for utterance in spoken]
    edges = np.cumsum([0, *map(len, clips)]) / SAMPLE_RATE
    faults = round(FAULT_SHARE * len(spoken))
    removed = rng.choice(len(spoken), faults, replace=False)
    sentences = [Sentence(edges[i], edges[i + 1], own.text, i not in removed) for i, own in enumerate(spoken)]
    texts = [sentence.text for sentence in sentences if sentence.is_in_text]
    for _ in range(faults):
        texts.insert(rng.integers(len(texts) + 1), foreign[rng.integers(len(foreign))])
    folder.mkdir(parents=True)
    soundfile.write(folder / "chapters.flac", np.concatenate(clips), SAMPLE_RATE)
    (folder / "chapters.txt").write_text(" ".join(texts))
    (folder / TRUTH).write_text(json.dumps(sentences))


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
    everything = [Sentence(*row) for row in json.loads((folder / TRUTH).read_text())]
    kept_words = sum(len(utterance.text.split()) for utterance in kept)
    errors = sum(word_errors(utterance, everything) for utterance in kept)
    matching = [sentence for sentence in everything if sentence.is_in_text]
    words = sum(len(sentence.text.split()) for sentence in matching)
    seconds = sum(sentence.end - sentence.start for sentence in matching)
    print(f"{len(everything)} sentences, of which {len(matching)} are in the text: {words} words, {seconds:.0f} s")
    print(f"kept {len(kept)} utterances, {kept_words} words: {100 * kept_words / words:.1f} % of the words")
    print(f"and {100 * sum(utterance.duration for utterance in kept) / seconds:.1f} % of the time, pauses included")
    print(f"{errors} errors: {100 - 100 * errors / kept_words:.2f} % right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    making = commands.add_parser("make")
    making.add_argument("data", type=Path)
    making.add_argument("split")
    making.add_argument("folder", type=Path)
    making.add_argument("--chapters", type=int, default=10)
    making.add_argument("--minutes", type=float, default=3)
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
