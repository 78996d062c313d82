"""Runs such as "zero zero zero", spliced into training audio. Corpora have too few for a model to learn to count them.

The model's own CTC layer says where the words lie, so no word times or other model are needed.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from asr.audio.samples import Samples, frame_power
from asr.core.devices import upload
from asr.data.loading import Batch
from asr.losses.ctc import label_spans
from asr.models import Transducer
from asr.models.frontend import HOP
from asr.text.tokenizer import Tokenizer

FIRST_SPLICE = 0.3  # share of the run; before it the CTC layer cannot place words
LONGEST_RUN = 6
EDGE = 40 * HOP  # samples around the first and last label, within which the speech starts and ends


class SpokenWord(NamedTuple):
    labels: list[int]
    samples: Samples


def splice_runs(batch: Batch, network: Transducer, tokenizer: Tokenizer, share: float) -> Batch:
    """In a `share` of the utterances, one word is said several times over. Others make way, so no clip outgrows the
    batch."""
    rng = np.random.default_rng((batch.seed, 1))  # the loader drew from the seed alone
    rows = np.flatnonzero((rng.random(len(batch.ids)) < share) & (batch.label_lengths.numpy() > 0)).tolist()
    if not rows:
        return batch
    clips = batch.clips()
    labels = batch.label_rows()
    for row, spans in zip(rows, _label_times(batch, rows, network), strict=True):
        parts = _cut_into_words(clips[row], labels[row], spans, tokenizer)
        parts = _with_a_run(parts, batch.audio.shape[1], rng)
        clips[row] = np.concatenate([part.samples for part in parts])
        labels[row] = [label for part in parts for label in part.labels]
    return replace(
        batch.with_labels(labels),
        audio=upload(pad_sequence(list(map(torch.from_numpy, clips)), batch_first=True), batch.audio.device),
        samples=torch.tensor(list(map(len, clips))),
    )


@torch.no_grad()
def _label_times(batch: Batch, rows: list[int], network: Transducer) -> NDArray[np.int64]:
    """[rows, U, 2]: the samples at which each label starts and ends."""
    assert network.ctc is not None
    modes = {module: module.training for module in network.encoder.modules()}  # frozen parts have their own
    network.encoder.eval()
    features, lengths = network.frontend(torch.stack([batch.audio[row] for row in rows]), batch.samples[rows])
    encoded = network.encoder(network.normalise(features), lengths)
    for module, training in modes.items():
        module.training = training
    log_probs = encoded.packing.pad(network.ctc(encoded.rows).log_softmax(1, dtype=torch.float32))
    frames = label_spans(log_probs, batch.labels[rows], encoded.lengths, batch.label_lengths[rows])
    return (frames.nan_to_num() * network.encoder.subsampling * HOP).long().numpy(force=True)


def _cut_into_words(clip: Samples, labels: list[int], spans: NDArray, tokenizer: Tokenizer) -> list[SpokenWord]:
    """The first and last part are the silence around the words, and have no labels."""
    firsts = [place for place, label in enumerate(labels) if place == 0 or tokenizer.starts_word[label]]
    words = [range(first, stop) for first, stop in pairwise([*firsts, len(labels)])]
    # A word-start mark alone can be written anywhere in a pause.
    timing = [[place for place in word if tokenizer.is_spoken[labels[place]]] or word for word in words]
    starts = [spans[places[0], 0] for places in timing]
    ends = [spans[places[-1], 1] for places in timing]
    power = frame_power(clip, HOP)
    gaps = zip([starts[0] - EDGE, *ends], [*starts, ends[-1] + EDGE], strict=True)
    cuts = sorted(_quietest(power, first, last) for first, last in gaps)
    spellings = [[], *(labels[word.start : word.stop] for word in words), []]
    return list(map(SpokenWord, spellings, np.split(clip, cuts)))


def _quietest(power: NDArray, first: int, last: int) -> int:
    """The middle of the feature frame with least `power` between those samples."""
    start = min(max(first // HOP, 0), len(power) - 1)
    stop = max(last // HOP, start) + 1
    return (start + int(power[start:stop].argmin())) * HOP + HOP // 2


def _with_a_run(parts: list[SpokenWord], width: int, rng: np.random.Generator) -> list[SpokenWord]:
    """`parts` with one word repeated, in at most `width` samples. They stay as they are if it does not fit twice."""
    lead, *words, tail = parts
    room = width - len(lead.samples) - len(tail.samples)
    sizes = np.array([len(word.samples) for word in words])
    chosen = rng.integers(len(words))
    if not 0 < 2 * sizes[chosen] <= room:
        return parts
    copies = np.ones(len(words), int)
    copies[chosen] = min(rng.integers(2, LONGEST_RUN + 1), room // sizes[chosen])
    for other in rng.permutation(len(words)):
        if other != chosen and copies @ sizes > room:
            copies[other] = 0
    return [lead, *(word for word, count in zip(words, copies, strict=True) for _ in range(count)), tail]
