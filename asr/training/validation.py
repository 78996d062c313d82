"""Dev WER during training, measured as `asr decode` would, on a schedule that spans launches."""

import logging
import math
import time
from collections.abc import Collection, Sequence
from typing import Any

import lightning
import torch

from asr.core.errors import InputError
from asr.core.records import Utterance
from asr.data.selection import Selection
from asr.evaluation.evaluate import transcripts_for
from asr.evaluation.tuning import spread
from asr.inference import Recognizer
from asr.scoring import Score, score
from asr.settings import schema
from asr.training.corpora import overlaps, short_names
from asr.training.module import TransducerModule

log = logging.getLogger(__name__)

UTTERANCES_PER_BATCH = 32  # what `limit_val_batches` counts in
STUCK_AFTER = 0.3  # share of the run
STUCK_EMPTY = 0.9  # share of the dev outputs


def dev_subset(dev: Sequence[Utterance], limit: float | None) -> list[Utterance]:
    """What `limit_val_batches` leaves, spread evenly, since a split lists its speakers one after another."""
    limit = 1.0 if limit is None else limit
    count = limit * UTTERANCES_PER_BATCH if isinstance(limit, int) else math.ceil(limit * len(dev))
    return list(spread(dev, count))


def dev_score(recognizer: Recognizer, dev: Sequence[Utterance]) -> tuple[Score, list[str]]:
    """Also returns the texts that the model wrote."""
    texts = {key: result.text for key, result in transcripts_for(recognizer, dev, None).items()}
    return score({utterance.id: utterance.text for utterance in dev}, texts), list(texts.values())


def overall_wer(scores: Collection[Score]) -> float:
    """Of several dev sets together, in per cent."""
    return 100 * sum(each.errors for each in scores) / sum(max(each.words, 1) for each in scores)


class Validator(lightning.Callback):
    """Follows Lightning's `check_val_every_n_epoch`, `val_check_interval` and `limit_val_batches`, and the last step.

    It runs before the other callbacks, which read `metrics`: empty unless this step was measured.
    """

    def __init__(self, settings: schema.Trainer) -> None:
        self.settings = settings
        self.dev: dict[str, list[Utterance]] = {}  # by folder
        self.model_labelled: set[str] = set()  # the folders whose dev data a model wrote, wholly or in part
        self.is_mix = False
        self.overlaps: list[str] = []  # sentences on dev audio that is also training audio
        self.metrics: dict[str, float] = {}
        self.seconds = 0.0  # spent here, in all

    def set_dev(self, dev: Selection, train: Selection) -> None:
        corpora = train.by_corpus()
        names = short_names(corpora)
        self.is_mix = len(corpora) > 1
        for corpus, places in dev.by_corpus().items():
            if subset := dev_subset(dev[places.start : places.stop], self.settings.limit_val_batches):
                self.dev[names[corpus]] = subset
        self.overlaps = overlaps(dev, train) if self.dev else []
        # A folder with no dev split is measured, if at all, on utterances that are held out of its training splits.
        with_dev = dev.by_corpus()
        measured = [*dev.splits, *(split for split in train.splits if split.corpus not in with_dev)]
        self.model_labelled = {names[split.corpus] for split in measured if split.corpus.splits[split.name].labelled_by}

    @property
    def metrics_by_folder(self) -> dict[str, str]:
        """The name of each folder's own dev WER, in a mix."""
        return {name: f"dev_wer/{name}" for name in self.dev if self.is_mix}

    def check_search(self, module: TransducerModule) -> None:
        """Refuse a search that cannot run now, and not after an epoch."""
        if self.dev:
            recognizer = Recognizer(module.network, module.data.tokenizer, module.settings.decoder)
            module.network.project(torch.zeros(1, module.network.encoder.dim), recognizer.search.reads_ctc)

    def warn_of_overlaps(self) -> None:
        for overlap in self.overlaps:
            log.warning(overlap)

    def on_train_start(self, trainer: lightning.Trainer, _: Any) -> None:
        if trainer.is_global_zero:
            self.warn_of_overlaps()

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        self.metrics = {}
        if not (module.stepped and self.dev and self._is_due(module)):
            return
        began = time.perf_counter()
        try:
            self.metrics = self._measure(module)
        except InputError as error:  # every rank raises it, and none of them need stop training
            log.warning("no dev WER at step %d: %s", module.progress.step, error)
        self.seconds += time.perf_counter() - began
        if trainer.is_global_zero and self.is_mix and self.metrics:
            each = (f"{name} {self.metrics[metric]:.2f} %" for name, metric in self.metrics_by_folder.items())
            log.info("dev WER at step %d: %s", module.progress.step, ", ".join(each))
        empty = self.metrics.get("dev_empty", 0.0)
        done = min(module.fraction(), 1.0)
        if trainer.is_global_zero and done > STUCK_AFTER and empty >= STUCK_EMPTY:
            log.warning(
                f"the run looks stuck: {empty:.0%} of dev outputs are empty, {done:.0%} of the way through. "
                "Train for more steps, or change optim.lr"
            )

    def _is_due(self, module: TransducerModule) -> bool:
        progress = module.progress
        interval = self.settings.val_check_interval  # steps if it is an int, and a share of the epoch if a float
        if module.fraction() >= 1:
            return True
        if interval is None or (isinstance(interval, float) and interval == 1):
            return progress.consumed == 0 and progress.epoch % (self.settings.check_val_every_n_epoch or 1) == 0
        steps = interval if isinstance(interval, int) else interval * progress.batches / module.positions_per_step
        return progress.step % max(round(steps), 1) == 0

    def _measure(self, module: TransducerModule) -> dict[str, float]:
        recognizer = module.recognizer()
        scores = {}
        texts: list[str] = []
        for name, dev in self.dev.items():  # two folders may use the same ids
            scores[name], own_texts = dev_score(recognizer, dev)
            texts += own_texts
        metrics = {"dev_wer": overall_wer(scores.values()), "dev_empty": sum(not text for text in texts) / len(texts)}
        return metrics | {metric: scores[name].wer for name, metric in self.metrics_by_folder.items()}
