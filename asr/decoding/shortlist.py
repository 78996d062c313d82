"""Makes a step's `Shortlist` where the scores are: on the host, or on the model's device."""

import numpy as np
import torch
from torch import Tensor

from asr.decoding.beam_step import Shortlist, list_merging_labels, pick_labels
from asr.decoding.state import NONE, Batch
from asr.decoding.transducer import Scored
from asr.decoding.transfers import Array, to_device, to_host


def make_shortlist(
    batch: Batch, scored: Scored, vocab_size: int, likeliest: int, prior: Tensor | None
) -> tuple[Shortlist, Array | None]:
    """The shortlist with that many `likeliest` labels, and the entries of `prior` [n, labels] for the same labels."""
    route = _on_the_host if scored.symbols.is_cpu else _on_the_device
    return route(batch, scored, vocab_size, min(likeliest, vocab_size), prior)


def _on_the_host(
    batch: Batch, scored: Scored, vocab_size: int, likeliest: int, prior: Tensor | None
) -> tuple[Shortlist, Array | None]:
    symbols = scored.symbols.numpy()
    labels, label_scores = pick_labels(batch.arrays, symbols, vocab_size, likeliest)
    shortlist = Shortlist(labels, label_scores, symbols[:, vocab_size:].copy(), scored.host_durations())
    return shortlist, None if prior is None else np.take_along_axis(prior.numpy(), labels, 1)


def _on_the_device(
    batch: Batch, scored: Scored, vocab_size: int, likeliest: int, prior: Tensor | None
) -> tuple[Shortlist, Array | None]:
    """Only the shortlist crosses to the host, in one copy."""
    symbols = scored.symbols
    merging = np.full((len(symbols), batch.slots), NONE)
    list_merging_labels(batch.arrays, merging)
    top = symbols[:, :vocab_size].topk(likeliest).indices
    labels = torch.cat([top, to_device(merging, symbols.device)], 1)
    columns = labels.clamp(min=0)

    durations = symbols.new_zeros(len(symbols), 1) if scored.durations is None else scored.durations
    parts = [labels, symbols.gather(1, columns), symbols[:, vocab_size:], durations]
    if prior is not None:
        parts.append(prior.gather(1, columns))
    host_labels, label_scores, blank_scores, duration_scores, *priors = to_host(*parts)
    shortlist = Shortlist(host_labels.astype(np.int64), label_scores, blank_scores, duration_scores)
    return shortlist, priors[0] if priors else None
