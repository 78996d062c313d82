"""Where the words of the training audio lie, for `data/splicing.py`.

The model's own CTC layer says so, a few times in a run. No word times or other model are needed.
"""

import hashlib
import logging
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from asr.audio.samples import Samples, frame_power
from asr.core.devices import upload
from asr.core.ranks import from_all_ranks
from asr.data.batches import BatchOrder
from asr.data.loading import Batch
from asr.data.splicing import Cuts, WordCuts, word_places
from asr.losses.ctc import label_spans
from asr.models import Transducer
from asr.models.frontend import HOP
from asr.text.tokenizer import Tokenizer
from asr.training.dropout import without_dropout
from asr.training.training_set import TrainingSet

log = logging.getLogger(__name__)

FIND_AT = (0.1, 0.3, 0.6)  # shares of the run; before the first the CTC layer cannot place words, and then it improves
EDGE = 40 * HOP  # samples around the first and last label, within which the speech starts and ends


class WordFinder:
    """Keeps `data.word_cuts` up to date. They go into checkpoints, since the weights that found them are gone."""

    def __init__(self, network: Transducer, data: TrainingSet, stored: dict[str, Any] | None) -> None:
        self.network = network
        self.data = data
        self.is_used = data.splicing is not None and _can_place_words(network)
        self.found_at = 0.0  # the share of the run that was done
        if stored and self.is_used and stored["utterances"] == self._utterances_digest:
            self.found_at = stored["found_at"]
            data.word_cuts = WordCuts(stored["samples"].numpy(), stored["bounds"].numpy())

    @cached_property
    def _utterances_digest(self) -> str:
        """A run may be resumed with another `data.max_seconds`, which moves the utterances to other rows."""
        return hashlib.sha256(self.data.durations.data).hexdigest()

    def is_due(self, done: float) -> bool:
        return self.is_used and any(self.found_at < share <= done for share in FIND_AT)

    def find(self, orders: Iterable[BatchOrder], batches: Iterable[Batch], done: float) -> None:
        """Every rank must call this with its share of an epoch: its `orders`, and the loader that reads them."""
        log.info("finding the words in the training audio, to splice them")
        self.data.word_cuts = None  # so that the loader gives the clips unspliced
        own: dict[int, Cuts] = {}
        with torch.no_grad(), without_dropout(self.network.encoder):
            for batch, order in zip(batches, orders, strict=True):
                found = _cuts_of_batch(self.network, self.data.tokenizer, batch)
                for row, speed, cuts in zip(order.rows, order.speeds, found, strict=True):
                    own[row] = (cuts * speed).astype(np.int32)
        by_row = {row: cuts for share in from_all_ranks(own) for row, cuts in share.items()}
        self.data.word_cuts = WordCuts.of(by_row, len(self.data.utterances))
        self.found_at = done

    def state(self) -> dict[str, Any] | None:
        cuts = self.data.word_cuts
        if cuts is None:
            return None
        return {
            "utterances": self._utterances_digest,
            "found_at": self.found_at,
            "samples": torch.from_numpy(cuts.samples),
            "bounds": torch.from_numpy(cuts.bounds),
        }


def _can_place_words(network: Transducer) -> bool:
    return network.ctc is not None and not network.is_causal  # which writes words after their sound


def _cuts_of_batch(network: Transducer, tokenizer: Tokenizer, batch: Batch) -> list[Cuts]:
    """In samples of the batch's clips. There are none for a clip with no labels, or one that is too short for them."""
    assert network.ctc is not None
    features, lengths = network.frontend(upload(batch.audio, network.device), batch.samples)
    encoded = network.encoder(network.normalise(features), lengths)
    log_probs = encoded.packing.pad(network.ctc(encoded.rows).log_softmax(1, dtype=torch.float32))
    frames = label_spans(log_probs, batch.labels, encoded.lengths, batch.label_lengths)  # [B, U, 2]
    spans = (frames.nan_to_num(-1) * network.subsampling * HOP).long().numpy(force=True)
    rows = zip(batch.clips(), batch.label_rows(), spans, strict=True)
    return [np.array(_cuts(clip, labels, own, tokenizer), np.int32) for clip, labels, own in rows]


def _cuts(clip: Samples, labels: list[int], spans: NDArray[np.int64], tokenizer: Tokenizer) -> list[int]:
    """`spans` [U, 2] are the samples at which each label starts and ends. They are negative if CTC has no path."""
    if not labels or spans[len(labels) - 1, 1] < 0:
        return []
    # A word-start mark alone can be written anywhere in a pause.
    words = word_places(labels, tokenizer)
    timing = [[place for place in word if tokenizer.is_spoken[labels[place]]] or word for word in words]
    starts = [spans[places[0], 0] for places in timing]
    ends = [spans[places[-1], 1] for places in timing]
    power = frame_power(clip, HOP)
    gaps = zip([starts[0] - EDGE, *ends], [*starts, ends[-1] + EDGE], strict=True)
    return sorted(_quietest(power, first, last) for first, last in gaps)


def _quietest(power: NDArray, first: int, last: int) -> int:
    """The middle of the feature frame with least `power` between those samples."""
    start = min(max(first // HOP, 0), len(power) - 1)
    stop = max(last // HOP, start) + 1
    return (start + int(power[start:stop].argmin())) * HOP + HOP // 2
