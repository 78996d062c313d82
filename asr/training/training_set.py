"""A run's data: the checked training utterances, their tokenizer, and each epoch's batches."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asr.audio.reading import read_utterance
from asr.core.errors import InputError, name_some
from asr.data.augment import WaveformAugment
from asr.data.batch_source import Share
from asr.data.batches import Batching, BatchOrder, EpochPlan
from asr.data.corpus import Corpus
from asr.data.loading import BatchReader, FrameLookup
from asr.data.selection import Selection
from asr.data.shuffling import Draw
from asr.data.splicing import Splicing, WordCuts
from asr.models import LogMel
from asr.settings import schema
from asr.text.tokenizer import Tokenizer
from asr.training import corpora
from asr.training.corpora import read_splits
from asr.training.label_counts import LabelCounts, cannot_be_spelt, count_labels, estimate_labels

log = logging.getLogger(__name__)

STATISTICS_UTTERANCES = 200
TOKENIZER_UTTERANCES = 20_000  # of a large corpus or a mix


def make_tokenizer(settings: schema.Tokenizer, utterances: Selection, data: schema.Data | None = None) -> Tokenizer:
    """With `data`, each folder of a mix has its share in the text that a new tokenizer learns from."""
    if settings.path:
        return Tokenizer.from_file(Path(settings.path))
    by_corpus = utterances.by_corpus()
    if len(utterances) <= corpora.READ_WHOLE_UP_TO and len(by_corpus) == 1:
        return Tokenizer.train([utterance.text for utterance in utterances], settings.kind, settings.vocab_size)
    seconds = dict.fromkeys(by_corpus, 0.0)
    for split in utterances.splits:
        seconds[split.corpus] += split.corpus.splits[split.name].seconds
    shares = dict(zip(seconds, corpora.shares(data, list(seconds.values())), strict=True))
    texts: list[str] = []
    for split in utterances.splits:
        share = shares[split.corpus] * len(split.index) / len(by_corpus[split.corpus])
        count = math.ceil(share * min(len(utterances), TOKENIZER_UTTERANCES))
        texts += islice(cycle(split.sample_texts(count)), count)
        texts += split.index.summary.alphabet
    return Tokenizer.train(texts, settings.kind, settings.vocab_size)


class TrainingSet:
    """A `BatchSource` over the splits of one or more folders. A position is one batch of the epoch's `EpochPlan`."""

    def __init__(
        self, settings: schema.Train, utterances: Selection, tokenizer: Tokenizer, held_out: Sequence[NDArray] = ()
    ) -> None:
        """`held_out` are places in `utterances` that are not trained on."""
        self.held_out = held_out
        self.settings = settings.data
        self.tokenizer = tokenizer
        self.seed = settings.seed
        self.limit = settings.trainer.limit_train_batches
        # A cache of encoder frames knows a clip by its samples.
        self.augment = WaveformAugment() if settings.finetune.cache else _waveform_augment(settings.data)
        self.splicing = None if settings.finetune.cache else _splicing(settings.data)
        self.word_cuts: WordCuts | None = None  # splicing begins once the model has found them
        self.known_frames: FrameLookup | None = None  # a teacher's, once it is on its device
        self._plans: dict[int, EpochPlan] = {}  # only the newest
        self.utterances = _in_fitting_case(utterances, tokenizer)
        is_large = len(utterances) > corpora.READ_WHOLE_UP_TO
        self.durations = utterances.durations(np.float32 if is_large else np.float64)
        counts = (estimate_labels if is_large else count_labels)(self.utterances, tokenizer)
        self.tokens = counts.by_utterance
        self.label_counts = counts.by_label
        self._leave_out_unusable(counts)
        self.draws = self._mix()

    def _leave_out_unusable(self, counts: LabelCounts) -> None:
        total = len(self.utterances)
        max_seconds = self.settings.max_seconds
        max_rate = self.settings.max_tokens_per_second
        too_long = np.flatnonzero(self.durations > max_seconds)
        crowded = np.flatnonzero(self.tokens > max_rate * (self.durations + 1))
        by_cause = {
            f"are longer than data.max_seconds={max_seconds}": too_long,
            f"have more labels than data.max_tokens_per_second={max_rate} allows": crowded,
            cannot_be_spelt(counts.lacking): counts.unspellable,
        }
        for cause, places in by_cause.items():
            message = f"{len(places):,} of {total:,} training utterances {cause}"
            if 2 * len(places) > total:
                raise InputError(f"{message}: {name_some(places, 5, self._id_at)}")
            if len(places):
                log.warning("%s and are left out: %s", message, name_some(places, 20, self._id_at))
        left_out = np.unique(np.concatenate([*by_cause.values(), *self.held_out]))
        if len(left_out) == total:
            raise InputError(f"no training utterances are left of {total}")
        if len(left_out):
            self.utterances = Selection(self.utterances.splits, left_out)
            self.durations = np.delete(self.durations, left_out)
            self.tokens = np.delete(self.tokens, left_out)

    def _id_at(self, place: int) -> str:
        return self.utterances[place].id

    def _mix(self) -> list[Draw]:
        """An epoch has as much audio as the folders together, so a folder may come round more or less than once."""
        by_corpus = self.utterances.by_corpus()
        if empty := [corpus.folder for corpus, rows in by_corpus.items() if not rows]:
            raise InputError(f"no training utterances are left of {empty[0]}")
        seconds = [float(self.durations[rows.start : rows.stop].sum(dtype=np.float64)) for rows in by_corpus.values()]
        shares = corpora.shares(self.settings, seconds)
        names = corpora.short_names(by_corpus)
        draws = []
        for (corpus, rows), own_seconds, share in zip(by_corpus.items(), seconds, shares, strict=True):
            passes = share * sum(seconds) / own_seconds
            draws.append(Draw(rows, max(round(passes * len(rows)), 1)))
            if len(by_corpus) > 1:
                size = f"{len(rows):,} utterances, {own_seconds / 3600:,.2f} h"
                log.info("%s: %s; %.1f %% of the mix, %.3g passes an epoch", names[corpus], size, 100 * share, passes)
        return draws

    @property
    def hours(self) -> float:
        return float(self.durations.sum(dtype=np.float64)) / 3600

    def epoch_length(self, epoch: int) -> int:
        return len(self.plan(epoch))

    def positions_per_step(self, slots: int) -> int:
        return self._batching().batches_per_step(slots)

    def orders(self, epoch: int, position: int, share: Share) -> Iterator[BatchOrder]:
        cuts = self.word_cuts
        for order in self.plan(epoch).orders(position, share.rank, share.ranks, share.accumulate):
            yield order._replace(word_cuts=[cuts[row] for row in order.rows]) if cuts else order

    def reader(self) -> BatchReader:
        return BatchReader(self.tokenizer, self.augment, self.known_frames, self.splicing)

    def plan(self, epoch: int) -> EpochPlan:
        if epoch not in self._plans:
            storage = max(split.index.summary.storage for split in self.utterances.splits)
            plan = EpochPlan(self.utterances, self.durations, self.tokens, self._batching(), epoch, self.draws, storage)
            if self.limit is not None:  # a count or a share of the epoch, as in Lightning
                plan.shorten(max(self.limit if isinstance(self.limit, int) else int(self.limit * len(plan)), 1))
            self._plans = {epoch: plan}
        return self._plans[epoch]

    def _batching(self) -> Batching:
        data = self.settings
        if data.step_seconds:  # no device's limit may shape a step
            return Batching(data.step_seconds, math.inf, data.speeds, self.seed, whole_steps=True)
        return Batching(data.batch_seconds, data.batch_tokens, data.speeds, self.seed)

    def feature_statistics(self, frontend: LogMel) -> tuple[Tensor, Tensor]:
        """Mean and standard deviation of each bin, over utterances spread evenly through the training set."""
        features, errors = [], []
        for utterance in self.utterances[:: math.ceil(len(self.utterances) / STATISTICS_UTTERANCES)]:
            try:
                audio = torch.from_numpy(read_utterance(utterance))
                if len(audio):
                    features.append(frontend(audio[None], torch.tensor([len(audio)]))[0][0])
            except InputError as error:
                errors.append(error)
        if len(errors) >= len(features):
            raise InputError(f"{errors[0]}; most of the training audio cannot be read")
        std, mean = torch.std_mean(torch.cat(features).double(), 0, correction=0)
        return mean.float(), std.float().clamp(min=0.1)


def _in_fitting_case(utterances: Selection, tokenizer: Tokenizer) -> Selection:
    """Each folder is judged by itself."""
    splits = []
    for corpus in utterances.by_corpus():
        own = [split for split in utterances.splits if split.corpus is corpus]
        if in_lower_case := tokenizer.needs_lower_case(split.index.summary.alphabet for split in own):
            log.info(
                "the transcripts of %s are all in capitals and the vocabulary is not, so they are read in lower case",
                corpus.folder,
            )
        splits += [split._replace(in_lower_case=in_lower_case) for split in own]
    return Selection(splits)


def _splicing(data: schema.Data) -> Splicing | None:
    return Splicing(data.word_shuffle, data.word_runs) if data.word_shuffle or data.word_runs else None


def _waveform_augment(data: schema.Data) -> WaveformAugment:
    noise = data.noise
    return WaveformAugment(
        gain_db=data.gain_db,
        noises=read_splits(Corpus(Path(noise.dir)), noise.splits, "noise.splits") if noise.dir else (),
        noise_share=noise.share,
        snr_db=noise.snr_db,
        silence_seconds=data.silence_seconds,
    )
