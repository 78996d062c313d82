"""A run's data: the checked training utterances, their tokenizer, and each epoch's batches."""

import hashlib
import logging
import math
import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asr.audio.reading import read_utterance
from asr.core.errors import InputError, name_some
from asr.core.records import Utterance
from asr.data.augment import WaveformAugment
from asr.data.batch_source import Share
from asr.data.batches import Batching, BatchOrder, EpochPlan
from asr.data.corpus import Corpus
from asr.data.loading import BatchReader
from asr.models import LogMel
from asr.settings import schema
from asr.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

STATISTICS_UTTERANCES = 200
ENCODE_CHUNK = 20_000
NEW_TOKENIZER_HINT = "finetune.new_tokenizer=true trains one"


def split_names(setting: str | Sequence[str] | None) -> list[str]:
    return [setting] if isinstance(setting, str) else list(setting or ())


def read_splits(corpus: Corpus, splits: str | Sequence[str] | None, setting: str) -> list[Utterance]:
    names = split_names(splits)
    try:
        corpus.require(*names)
    except InputError as error:
        raise InputError(f"{error}. Set data.{setting}=[NAME,...]{', or [] for none' * (setting == 'dev')}") from None
    for name in names:
        if model := corpus.splits[name].labelled_by:
            log.info("%s of %s is model-labelled by %s", name, corpus.folder, model)
    return [utterance for name in names for utterance in corpus.read(name)]


def fingerprint(utterances: Sequence[Utterance]) -> dict[str, Any]:
    """Identifies a training set, wherever its audio has moved to: its texts, and the audio that goes with each."""
    texts = hashlib.sha256()
    segments = hashlib.sha256()
    for utterance in utterances:
        texts.update(f"{utterance.id}\t{utterance.duration:.2f}\t{utterance.text}\n".encode())
        name = os.path.basename(utterance.audio).rpartition(".")[0]  # noqa: PTH119 (Path takes seconds on a large corpus)
        segments.update(os.fsencode(f"{name}\t{utterance.start or 0:.2f}\t{utterance.channel}\n"))
    return {
        "utterances": len(utterances),
        "hours": round(sum(utterance.duration for utterance in utterances) / 3600, 3),
        "sha256": texts.hexdigest()[:16],
        "audio_segments": segments.hexdigest()[:16],
    }


def make_tokenizer(settings: schema.Tokenizer, utterances: Sequence[Utterance]) -> Tokenizer:
    if settings.path:
        return Tokenizer.from_file(Path(settings.path))
    return Tokenizer.train([utterance.text for utterance in utterances], settings.kind, settings.vocab_size)


class TrainingSet:
    """A `BatchSource` over a list of utterances in memory. A position is one batch of the epoch's `EpochPlan`."""

    def __init__(self, settings: schema.Train, utterances: list[Utterance], tokenizer: Tokenizer) -> None:
        self.settings = settings.data
        self.tokenizer = tokenizer
        self.seed = settings.seed
        self.limit = settings.trainer.limit_train_batches
        # A cache of encoder frames knows a clip by its samples.
        self.augment = WaveformAugment() if settings.finetune.cache else _waveform_augment(settings.data)
        self._plans: dict[int, EpochPlan] = {}  # only the newest
        if tokenizer.needs_lower_case(utterance.text for utterance in utterances):
            log.info("the transcripts are all in capitals and the vocabulary is not, so they are read in lower case")
            utterances = [utterance._replace(text=utterance.text.lower()) for utterance in utterances]
        self.utterances = utterances
        self.durations = np.array([utterance.duration for utterance in utterances])
        self._leave_out_unusable(unspellable=self._count_labels())

    def _count_labels(self) -> NDArray[np.bool_]:
        """Set `tokens`, by utterance, and `label_counts`, by label. Returns which utterances hold an unknown piece."""
        self.tokens = np.zeros(len(self.utterances), np.int64)
        self.label_counts = np.zeros(self.tokenizer.size, np.int64)
        unspellable = np.zeros(len(self.utterances), bool)
        for first in range(0, len(self.utterances), ENCODE_CHUNK):
            chunk = slice(first, first + ENCODE_CHUNK)
            rows = self.tokenizer.encode([each.text for each in self.utterances[chunk]], torch.get_num_threads())
            self.tokens[chunk] = [len(row) for row in rows]
            unspellable[chunk] = [self.tokenizer.unknown in row for row in rows]
            labels = np.fromiter(chain.from_iterable(rows), np.int64)
            self.label_counts += np.bincount(labels, minlength=self.tokenizer.size)
        return unspellable

    def _leave_out_unusable(self, unspellable: NDArray[np.bool_]) -> None:
        utterances = self.utterances
        max_seconds = self.settings.max_seconds
        max_rate = self.settings.max_tokens_per_second
        lacking = name_some(self.tokenizer.lacking(utterances[index].text for index in np.flatnonzero(unspellable)), 20)
        too_long = self.durations > max_seconds
        crowded = self.tokens > max_rate * (self.durations + 1)
        by_cause = {
            f"are longer than data.max_seconds={max_seconds}": too_long,
            f"have more labels than data.max_tokens_per_second={max_rate} allows": crowded,
            f"have characters that the tokenizer lacks: {lacking} ({NEW_TOKENIZER_HINT})": unspellable,
        }
        for cause, is_wrong in by_cause.items():
            if ids := [utterances[index].id for index in np.flatnonzero(is_wrong)]:
                message = f"{len(ids):,} of {len(utterances):,} training utterances {cause}"
                if 2 * len(ids) > len(utterances):
                    raise InputError(f"{message}: {name_some(ids)}")
                log.warning("%s and are left out: %s", message, name_some(ids, 20))
        keep = ~(too_long | crowded | unspellable)
        if not keep.any():
            raise InputError(f"no training utterances are left of {len(utterances)}")
        self.utterances = [utterances[index] for index in np.flatnonzero(keep)]
        self.durations = self.durations[keep]
        self.tokens = self.tokens[keep]

    @property
    def hours(self) -> float:
        return float(self.durations.sum()) / 3600

    def epoch_length(self, epoch: int) -> int:
        return len(self.plan(epoch).batches)

    def positions_per_step(self, slots: int) -> int:
        return self._batching().batches_per_step(slots)

    def orders(self, epoch: int, position: int, share: Share) -> Iterator[BatchOrder]:
        return self.plan(epoch).orders(position, share.rank, share.ranks, share.accumulate)

    def reader(self) -> BatchReader:
        return BatchReader(self.tokenizer, self.augment)

    def plan(self, epoch: int) -> EpochPlan:
        if epoch not in self._plans:
            plan = EpochPlan(self.utterances, self.durations, self.tokens, self._batching(), epoch)
            if self.limit is not None:  # a count or a share of the epoch, as in Lightning
                count = self.limit if isinstance(self.limit, int) else int(self.limit * len(plan.batches))
                del plan.batches[max(count, 1) :]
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


def _waveform_augment(data: schema.Data) -> WaveformAugment:
    noise = data.noise
    return WaveformAugment(
        gain_db=data.gain_db,
        noises=read_splits(Corpus(Path(noise.dir)), noise.splits, "noise.splits") if noise.dir else [],
        noise_share=noise.share,
        snr_db=noise.snr_db,
        silence_seconds=data.silence_seconds,
    )
