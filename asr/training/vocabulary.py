"""A source model with room for the characters and pieces of new transcripts."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from asr.core.errors import name_some
from asr.data.selection import Selection
from asr.models.predictors import WindowPredictor
from asr.store import StoredModel
from asr.text.growing import grow_tokenizer
from asr.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

SAMPLE = 50_000  # transcripts of each split


def grown_tokenizer(tokenizer: Tokenizer, utterances: Selection, pieces: int | None) -> Tokenizer:
    """`tokenizer` itself if it can spell the transcripts, unless more `pieces` are asked for."""
    texts: list[str] = []
    for split in utterances.splits:
        alphabet = split.index.summary.alphabet
        own = [*split.sample_texts(SAMPLE), *alphabet]
        texts += map(str.lower, own) if tokenizer.needs_lower_case([alphabet]) else own
    grown = grow_tokenizer(tokenizer, texts, pieces)
    if new := grown.pieces[tokenizer.size :]:
        log.info("the vocabulary grows by %d to %d pieces: %s", len(new), grown.size, name_some(new, 20))
    return grown


def new_rows(origin: StoredModel, tokenizer: Tokenizer) -> dict[str, slice]:
    """For each weight that has a row for every label, where the rows of `tokenizer`'s new labels lie."""
    old = origin.tokenizer.size
    if tokenizer.size == old:
        return {}
    network = replace(origin, tokenizer=tokenizer).build_empty()
    rows = {}
    for name, weight in network.named_parameters():
        if weight.shape != origin.weights[name].shape:
            blank_is_first = name.startswith("predictor.") and isinstance(network.predictor, WindowPredictor)
            rows[name] = slice(old + blank_is_first, tokenizer.size + blank_is_first)
    return rows


def with_vocabulary(origin: StoredModel, tokenizer: Tokenizer) -> StoredModel:
    """Each new row is the mean of the old labels' rows, so a new label is never likeliest until it has been taught."""
    weights = dict(origin.weights)
    for name, rows in new_rows(origin, tokenizer).items():
        weights[name] = _with_rows(weights[name], rows)
    return replace(origin, tokenizer=tokenizer, weights=weights)


def _with_rows(weight: Tensor, rows: slice) -> Tensor:
    before, after = weight[: rows.start], weight[rows.start :]
    mean = before.mean(0).expand(rows.stop - rows.start, *weight.shape[1:])
    return torch.cat([before, mean, after])
