"""What an adaptation is measured on: its own dev data, held out of training if need be, and a general dev set."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from asr.core.errors import InputError
from asr.core.records import Utterance
from asr.data.corpus import Corpus
from asr.data.selection import Selection
from asr.data.splits import SPLIT_NAMES
from asr.training.adapting.recipe import dev_share
from asr.training.corpora import read_splits
from asr.training.validation import dev_subset

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 200


def held_out_places(train: Selection, dev_names: Sequence[str]) -> dict[Corpus, NDArray[np.int64]]:
    """For each folder that has no dev split, the places in `train` that serve as one, spread evenly over it.

    Transcripts that a model wrote would favour that model, so they serve only where people wrote none.
    """
    held_out = {}
    for corpus, places in train.by_corpus().items():
        if corpus.splits.keys().isdisjoint(dev_names):
            if len(places) < 2:
                raise InputError(f"{corpus.folder} has no dev split, and too few utterances to hold one out")
            own = [(split.name, rows) for split, rows in train.by_split() if split.corpus is corpus and rows]
            by_people = [rows for name, rows in own if not corpus.splits[name].labelled_by]
            candidates = np.concatenate([np.arange(rows.start, rows.stop) for rows in by_people or [places]])
            count = min(max(round(HELD_OUT_SHARE * len(candidates)), 1), MOST_HELD_OUT)
            held_out[corpus] = candidates[np.arange(count) * len(candidates) // count]
    return held_out


def general_dev(folder: str, device: torch.device) -> list[Utterance]:
    """The dev splits of a prepared `folder`, or its only split; as much of them as is measured on `device`."""
    corpus = Corpus(Path(folder))
    names = list(corpus.splits) if len(corpus.splits) == 1 else list(filter(_is_dev, corpus.splits))
    if not names:
        raise InputError(f"finetune.general: {folder} has no dev split; it has {', '.join(corpus.splits)}")
    splits = read_splits(corpus, names, "dev").splits
    utterances = [each._replace(id=f"{split.name}/{each.id}") for split in splits for each in split.index]
    return dev_subset(utterances, dev_share(sum(each.duration for each in utterances) / 3600, device))


def _is_dev(split: str) -> bool:
    return any(SPLIT_NAMES.get(word) == "dev" for word in re.split(r"[^a-z]+", split.lower()))
