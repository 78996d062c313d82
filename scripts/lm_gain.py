"""A model's word errors on a split, with no LM and with each given one, at the default weight and several beams.

python scripts/lm_gain.py runs/an4 data/an4 test --lms an4.arpa,books.arpa
"""

import argparse
from itertools import product
from pathlib import Path

import asr
from asr.data.corpus import Corpus
from asr.scoring import score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("split")
    parser.add_argument("overrides", nargs="*", help="as for `asr decode`; cache.dir=DIR encodes only once")
    parser.add_argument("--lms", required=True, help="ARPA files, between commas")
    parser.add_argument("--decoders", default="modified_beam", help="the searches that use each LM, such as lm_beam")
    parser.add_argument("--beams", default="4,8,16")
    parser.add_argument("--every", type=int, default=1, help="take only every so many utterances")
    parser.add_argument("--normaliser", default="plain")
    arguments = parser.parse_intermixed_args()
    utterances = Corpus(arguments.data).read(arguments.split)[:: arguments.every]
    references = {utterance.id: utterance.text for utterance in utterances}
    searches = [("modified_beam", "null"), *product(arguments.decoders.split(","), arguments.lms.split(","))]
    for beam in arguments.beams.split(","):
        for decoder, lm in searches:
            settings = [f"decoder={decoder}", f"decoder.beam={beam}", f"decoder.lm={lm}", *arguments.overrides]
            results = asr.load(arguments.model, settings).transcribe(utterances)
            texts = {key: result.text for key, result in zip(references, results, strict=True)}
            found = score(references, texts, arguments.normaliser)
            print(f"{decoder} {beam}, LM {lm}: {found.errors:,} errors, WER {found.wer:.2f} %", flush=True)


if __name__ == "__main__":
    main()
