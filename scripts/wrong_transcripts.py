"""How many planted wrong transcripts `asr inspect` puts at the top of its ranking.

Half of them are swapped between utterances, and half are cut to their first 30 to 80 % of words.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from asr import cli
from asr.core.records import Utterance
from asr.data.corpus import Corpus
from asr.data.prepare import prepare
from asr.data.sources import Source

WRONG_SHARE = 0.02
TOP_SHARE = 0.03


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for `asr inspect`")
    parser.add_argument("--shortest", type=int, metavar="N", help="only that many utterances, to save time")
    arguments = parser.parse_intermixed_args()
    rng = random.Random(0)
    utterances = Corpus(arguments.data).read(arguments.split)
    utterances = sorted(utterances, key=lambda utterance: utterance.duration)[: arguments.shortest]
    planted = plant(utterances, rng)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        ranking = Path(scratch, "ranking.jsonl")
        prepare("table", Source({"train": utterances}), data)
        options = ["--ranking", str(ranking), "--limit", str(len(utterances))]
        assert cli.main(["inspect", str(data), arguments.model, *arguments.overrides, *options]) == 0
        rows = [json.loads(line) for line in ranking.read_text().splitlines()]
    top = rows[: round(TOP_SHARE * len(utterances))]
    for rank, row in enumerate(rows, 1):
        if row["id"] in planted or rank <= len(top):
            print(rank, row["excess"], row["id"], planted.get(row["id"], "as published"))
    found = sum(row["id"] in planted for row in top)
    hours = sum(utterance.duration for utterance in utterances) / 3600
    print(f"{found} of {len(planted)} planted are in the first {len(top)} of {len(utterances)} ({hours:.2f} h)")


def plant(utterances: list[Utterance], rng: random.Random) -> dict[str, str]:
    """Changes some of `utterances` in place, and returns what was done to each, by id."""
    places = rng.sample(range(len(utterances)), round(WRONG_SHARE * len(utterances)))
    swapped = places[: len(places) // 2]
    texts = {place: utterances[swapped[number - 1]].text for number, place in enumerate(swapped)}
    for place in places[len(swapped) :]:
        words = utterances[place].text.split()
        texts[place] = " ".join(words[: int(len(words) * rng.uniform(0.3, 0.8))])
    for place, text in texts.items():
        utterances[place] = utterances[place]._replace(text=text)
    return {utterances[place].id: "swapped" if place in swapped else "cut" for place in places}


if __name__ == "__main__":
    main()
