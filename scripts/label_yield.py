"""How much `asr label` keeps of a split that has transcripts, and how right that is.

asr decode MODEL data/librispeech --splits test-other --out results/all cache.dir=cache
asr label MODEL corpora/LibriSpeech/test-other data/labelled cache.dir=cache
python scripts/label_yield.py data/librispeech test-other results/all data/labelled
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from asr.core.records import Utterance
from asr.data.corpus import Corpus
from asr.scoring.normalisers import NORMALISERS


def counts(reference: str, heard: Sequence[str], kept: Sequence[str], normaliser: str) -> Counter[str]:
    """Words and errors, in all and in the `kept` texts. A missed word counts if either neighbour was kept."""
    normalise = NORMALISERS[normaliser]
    said = normalise(reference).split()
    written: list[str] = []
    is_kept: list[bool] = []
    for flag, words in groupby(zip(_kept_flags(heard, kept), heard, strict=True), key=lambda pair: pair[0]):
        own = normalise(" ".join(word for _, word in words)).split()
        written += own
        is_kept += [flag] * len(own)
    all_errors = Levenshtein.distance(said, normalise(" ".join(heard)).split())
    found = Counter({"words": len(said), "errors": all_errors, "kept words": sum(is_kept)})
    for step in Levenshtein.editops(said, written):
        first = max(step.dest_pos - (step.tag == "delete"), 0)
        if any(is_kept[first : step.dest_pos + 1]):
            found["kept errors"] += 1
            found["kept words"] += {"delete": 1, "insert": -1, "replace": 0}[step.tag]
    return found


def _kept_flags(heard: Sequence[str], kept: Sequence[str]) -> list[bool]:
    """The kept texts are runs of the heard words, in order."""
    flags = [False] * len(heard)
    place = 0
    for words in map(str.split, kept):
        first = next(i for i in range(place, len(heard)) if list(heard[i : i + len(words)]) == words)
        place = first + len(words)
        flags[first:place] = [True] * len(words)
    return flags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    parser.add_argument("results", type=Path)
    parser.add_argument("labelled", type=Path)
    arguments = parser.parse_args()
    references = Corpus(arguments.data).read(arguments.split)
    rows = map(json.loads, (arguments.results / f"{arguments.split}.hyp.jsonl").read_text().splitlines())
    heard = {row["id"]: row["text"].split() for row in rows}
    kept: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in Corpus(arguments.labelled).read("train"):
        kept[Path(utterance.audio).stem].append(utterance)

    seconds = sum(part.duration for parts in kept.values() for part in parts)
    print(f"kept {100 * seconds / sum(own.duration for own in references):.1f} % of the time, pauses included")
    for normaliser in ("whisper", "plain"):
        totals: Counter[str] = Counter()
        for own in references:
            totals.update(counts(own.text, heard[own.id], [part.text for part in kept[own.id]], normaliser))
        share = 100 * totals["kept words"] / totals["words"]
        wer = 100 * totals["errors"] / totals["words"]
        kept_wer = 100 * totals["kept errors"] / totals["kept words"]
        print(f"{normaliser}: kept {share:.1f} % of the words, at a WER of {kept_wer:.2f} % against {wer:.2f} %")


if __name__ == "__main__":
    main()
