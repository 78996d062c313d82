"""A run's data: the checked training set, its tokenizer, and each rank's loader."""

import gc
import hashlib
import logging
import math
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities.data import suggested_max_num_workers
from omegaconf import DictConfig
from torch import Tensor
from torch.utils.data import DataLoader

from asr.audio.reading import read_utterance
from asr.core.errors import InputError, name_some
from asr.core.records import Utterance
from asr.data.augment import WaveformAugment
from asr.data.batches import Batching, BatchOrder, EpochPlan
from asr.data.corpus import Corpus
from asr.data.loading import Batch, BatchReader
from asr.models import LogMel
from asr.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

STATISTICS_UTTERANCES = 200
ENCODE_CHUNK = 20_000
MAX_WORKERS, WORKER_GRACE_SECONDS = 8, 120
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)]


def split_names(setting: str | Sequence[str] | None) -> list[str]:
    return [setting] if isinstance(setting, str) else list(setting or ())


def read_splits(corpus: Corpus, splits: str | Sequence[str] | None, setting: str) -> list[Utterance]:
    names = split_names(splits)
    try:
        corpus.require(*names)
    except InputError as error:
        raise InputError(f"{error}. Set data.{setting}=[NAME,...]{', or [] for none' * (setting == 'dev')}") from None
    return [utterance for name in names for utterance in corpus.read(name)]


def fingerprint(utterances: Sequence[Utterance]) -> dict[str, Any]:
    """Identifies a training set, wherever its audio has moved to: its texts, and the audio that goes with each."""
    texts, segments = hashlib.sha256(), hashlib.sha256()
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


def make_tokenizer(config: DictConfig, utterances: Sequence[Utterance]) -> Tokenizer:
    if config.path:
        return Tokenizer.from_file(Path(config.path))
    return Tokenizer.train([utterance.text for utterance in utterances], config.kind, config.vocab_size)


class Feed:
    def __init__(self, run: DictConfig, utterances: list[Utterance], tokenizer: Tokenizer) -> None:
        config = self.config = run.data
        self.tokenizer, self.seed, self.limit = tokenizer, run.seed, run.trainer.limit_train_batches
        noises = (
            read_splits(Corpus(Path(config.noise.dir)), config.noise.splits, "noise.splits") if config.noise.dir else []
        )
        self.augment = WaveformAugment(
            config.gain_db, noises, config.noise.share, list(config.noise.snr_db), config.silence_seconds
        )
        if run.finetune.cache:  # it knows a clip by its samples
            self.augment = WaveformAugment()
        if tokenizer.needs_lower_case(utterance.text for utterance in utterances):
            log.info("the transcripts are all in capitals and the vocabulary is not, so they are read in lower case")
            utterances = [utterance._replace(text=utterance.text.lower()) for utterance in utterances]
        durations = np.array([utterance.duration for utterance in utterances])
        tokens, unspellable = np.zeros(len(utterances), np.int64), np.zeros(len(utterances), bool)
        self.label_counts = np.zeros(tokenizer.size, np.int64)
        for first in range(0, len(utterances), ENCODE_CHUNK):
            chunk = slice(first, first + ENCODE_CHUNK)
            rows = tokenizer.encode([utterance.text for utterance in utterances[chunk]], torch.get_num_threads())
            tokens[chunk], unspellable[chunk] = [len(row) for row in rows], [tokenizer.unknown in row for row in rows]
            self.label_counts += np.bincount(np.fromiter(chain.from_iterable(rows), np.int64), minlength=tokenizer.size)

        crowded = tokens > config.max_tokens_per_second * (durations + 1)
        lacking = name_some(tokenizer.lacking(utterances[index].text for index in np.flatnonzero(unspellable)), 20)
        keep = np.ones(len(utterances), bool)
        for wrong, cause in (
            (durations > config.max_seconds, f"are longer than data.max_seconds={config.max_seconds}"),
            (crowded, f"have more labels than data.max_tokens_per_second={config.max_tokens_per_second} allows"),
            (
                unspellable,
                f"have characters that the tokenizer lacks: {lacking} (finetune.new_tokenizer=true trains one)",
            ),
        ):
            if ids := [utterances[index].id for index in np.flatnonzero(wrong)]:
                message = f"{len(ids):,} of {len(utterances):,} training utterances {cause}"
                if 2 * len(ids) > len(utterances):
                    raise InputError(f"{message}: {name_some(ids)}")
                log.warning("%s and are left out: %s", message, name_some(ids, 20))
            keep &= ~wrong
        if not keep.any():
            raise InputError(f"no training utterances are left of {len(utterances)}")
        self.utterances = [utterances[index] for index in np.flatnonzero(keep)]
        self.durations, self.tokens = durations[keep], tokens[keep]
        self._plan: tuple[int, EpochPlan] | None = None

    def plan(self, epoch: int) -> EpochPlan:
        if self._plan is None or self._plan[0] != epoch:
            plan = EpochPlan(self.utterances, self.durations, self.tokens, self._batching(), epoch)
            if self.limit is not None:  # a count or a share of the epoch, as in Lightning
                count = self.limit if isinstance(self.limit, int) else int(self.limit * len(plan.batches))
                del plan.batches[max(count, 1) :]
            self._plan = epoch, plan
        return self._plan[1]

    def _batching(self) -> Batching:
        config = self.config
        if config.step_seconds:  # no device's limit may shape a step
            return Batching(config.step_seconds, math.inf, list(config.speeds), self.seed, whole_steps=True)
        return Batching(config.batch_seconds, config.batch_tokens, list(config.speeds), self.seed)

    def loader(self, epoch: int, consumed: int, rank: int, ranks: int, accumulate: int, gpus: int) -> DataLoader[Batch]:
        workers = self.config.num_workers
        if workers is None:  # on the CPU, workers would only take cores from the model
            workers = _workers_per_gpu(gpus) if gpus else 0
        if workers:
            gc.freeze()  # or each forked worker's collector would touch, and so copy, the whole corpus
        orders = _Orders(self.plan(epoch), consumed, rank, ranks, accumulate)
        return _Loader(
            BatchReader(self.tokenizer, self.augment),
            batch_size=None,
            sampler=orders,
            num_workers=workers,
            pin_memory=gpus > 0,
            worker_init_fn=_outlast_stop_signals,
        )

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


def _workers_per_gpu(gpus: int) -> int:
    """A share of the machine's cores, and no more than a scheduler has given this process."""
    share = (os.cpu_count() or 1) // gpus - 1
    return max(min(share, suggested_max_num_workers(1), MAX_WORKERS), 1)


@dataclass
class _Orders:
    plan: EpochPlan
    consumed: int
    rank: int
    ranks: int
    accumulate: int

    def __len__(self) -> int:
        left = len(self.plan.batches) - self.consumed
        return math.ceil(left / self.plan.batches_per_step(self.ranks * self.accumulate)) * self.accumulate

    def __iter__(self) -> Iterator[BatchOrder]:
        return self.plan.orders(self.consumed, self.rank, self.ranks, self.accumulate)


class _Loader(DataLoader[Batch]):
    """Workers start with the stop signals held back, or one that came before their handlers would kill them."""

    def __iter__(self) -> Any:
        if not hasattr(signal, "pthread_sigmask"):
            return super().__iter__()
        if self.num_workers and multiprocessing.get_start_method() != "fork":
            resource_tracker.ensure_running()  # starting it would let the signals through again
        before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            return super().__iter__()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _outlast_stop_signals(_worker: int) -> None:
    """Schedulers and Ctrl-C signal the whole process group. Workers must live until the checkpoint is written."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "alarm"):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(WORKER_GRACE_SECONDS))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
