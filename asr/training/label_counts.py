"""How many labels each training utterance has: counted in a small corpus, and estimated in a large one."""

import logging
from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from asr.core.errors import InputError, name_some
from asr.data.selection import Selection
from asr.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

ENCODE_CHUNK = 20_000
SAMPLE = 4_000  # transcripts of each split
NEW_TOKENIZER_HINT = "finetune.new_tokenizer=true trains one"


class LabelCounts(NamedTuple):
    by_utterance: NDArray[np.integer]
    by_label: NDArray[np.int64]
    unspellable: NDArray[np.int64]  # the places of utterances that are known to hold an unknown piece
    lacking: list[str]  # the characters that make them so


def count_labels(utterances: Selection, tokenizer: Tokenizer) -> LabelCounts:
    texts = (utterance.text for utterance in utterances)
    chunks = []
    for first in range(0, len(utterances), ENCODE_CHUNK):
        chunk = _count(list(islice(texts, ENCODE_CHUNK)), tokenizer)
        chunks.append(chunk._replace(unspellable=chunk.unspellable + first))
    return LabelCounts(
        by_utterance=np.concatenate([chunk.by_utterance for chunk in chunks]),
        by_label=np.sum([chunk.by_label for chunk in chunks], axis=0),
        unspellable=np.concatenate([chunk.unspellable for chunk in chunks]),
        lacking=sorted({character for chunk in chunks for character in chunk.lacking}),
    )


def estimate_labels(utterances: Selection, tokenizer: Tokenizer) -> LabelCounts:
    """From each transcript's length, at the rate of a sample of its split. The loader finds the unspellable ones."""
    by_utterance = np.empty(len(utterances), np.uint16)
    by_label = np.zeros(tokenizer.size, np.int64)
    first = 0
    for split in utterances.splits:
        texts = split.sample_texts(SAMPLE)
        sample = _count(texts, tokenizer)
        by_label += sample.by_label * len(split.index) // len(texts)
        labels_per_byte = sample.by_utterance.sum() / max(len("".join(texts).encode()), 1)
        for sizes in split.text_bytes():
            by_utterance[first : first + len(sizes)] = np.ceil(sizes * labels_per_byte).clip(
                max=np.iinfo(np.uint16).max
            )
            first += len(sizes)
        if share := len(sample.unspellable) / len(texts):
            message = f"about {share:.1%} of {split.name} of {split.corpus.folder} {cannot_be_spelt(sample.lacking)}"
            if share > 0.5:
                raise InputError(message)
            log.warning("%s; each is named and left out when its turn comes", message)
    return LabelCounts(by_utterance, by_label, unspellable=np.zeros(0, np.int64), lacking=[])


def cannot_be_spelt(lacking: Sequence[str]) -> str:
    return f"have characters that the tokenizer lacks: {name_some(lacking, 20)} ({NEW_TOKENIZER_HINT})"


def _count(texts: Sequence[str], tokenizer: Tokenizer) -> LabelCounts:
    rows = tokenizer.encode(texts, torch.get_num_threads())
    unspellable = np.flatnonzero([tokenizer.unknown in row for row in rows])
    return LabelCounts(
        by_utterance=np.array([len(row) for row in rows], np.int64),
        by_label=np.bincount(np.fromiter(chain.from_iterable(rows), np.int64), minlength=tokenizer.size),
        unspellable=unspellable,
        lacking=tokenizer.lacking(texts[place] for place in unspellable.tolist()),
    )
