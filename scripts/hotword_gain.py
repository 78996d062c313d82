"""Errors on listed and on other words, with a list of hotwords for each utterance (Le et al. 2021).

LISTS has the columns id, reference, its rare words, and the list, the last two as JSON. Without it, lists are made
for SPLIT as those were: an utterance's words outside the 5,000 commonest of --counts, and 100 other rare words.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import asr
from asr.core.files import read_text
from asr.core.records import Transcript, Utterance
from asr.data.corpus import Corpus
from asr.scoring import score

COMMON, DISTRACTORS = 5000, 100


def made_lists(utterances: list[Utterance], text: list[Utterance]) -> dict[str, list[str]]:
    counts = Counter(word for utterance in text for word in utterance.text.lower().split())
    common, rng = {word for word, _ in counts.most_common(COMMON)}, random.Random(0)
    rare = sorted(counts.keys() - common)
    return {u.id: sorted({*u.text.lower().split(), *rng.sample(rare, DISTRACTORS)} - common) for u in utterances}


def rates(utterances: list[Utterance], texts: list[str], lists: dict[str, list[str]]) -> str:
    """A substitution or deletion counts by its reference word, and an insertion by the word inserted."""
    errors, words = Counter[bool](), Counter[bool]()
    result = score({u.id: u.text for u in utterances}, {u.id: t for u, t in zip(utterances, texts, strict=True)})
    for aligned in result.aligned:
        for said, written in aligned.pairs():
            listed = (said or written) in lists[aligned.id]
            errors[listed] += said != written
            words[listed] += said is not None
    parts = (f"{100 * errors[key] / words[key]:.2f} % ({errors[key]:,} of {words[key]:,})" for key in (True, False))
    return "listed {}, other {}, WER {:.2f} %".format(*parts, result.wer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    parser.add_argument("overrides", nargs="*", help="as for `asr decode`; cache.dir=DIR encodes only once")
    parser.add_argument("--lists", type=Path)
    parser.add_argument("--counts", default="train-clean-5", help="the split whose text says which words are rare")
    parser.add_argument("--weights", default="0,1.5", help="values of decoder.hotword_weight")
    parser.add_argument("--every", type=int, default=1, help="take only every so many utterances")
    arguments = parser.parse_intermixed_args()
    corpus = Corpus(arguments.data)
    utterances = sorted(corpus.read(arguments.split)[:: arguments.every], key=lambda utterance: utterance.duration)
    if arguments.lists:
        rows = [line.split("\t") for line in read_text(arguments.lists).splitlines()]
        lists = {row[0]: json.loads(row[3]) for row in rows}
    else:
        lists = made_lists(utterances, corpus.read(arguments.counts))
    for weight in map(float, arguments.weights.split(",")):
        settings = ["decoder=modified_beam", *arguments.overrides, f"decoder.hotword_weight={weight}"]
        hotwords = [lists[utterance.id] for utterance in utterances] if weight else None
        results = asr.load(arguments.model, settings).transcribe_each(utterances, hotwords)
        texts = [result.text for result in results if isinstance(result, Transcript)]
        print(f"weight {weight}: {rates(utterances, texts, lists)}", flush=True)


if __name__ == "__main__":
    main()
