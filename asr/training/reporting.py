"""The progress bar, `metrics.csv`, and the metrics for loggers and callbacks."""

import csv
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from asr.core.files import read_text, write_text
from asr.core.ranks import from_all_ranks
from asr.training.criterion import PARTS
from asr.training.loggers import EventFile
from asr.training.module import TransducerModule
from asr.training.run_folder import METRICS
from asr.training.validation import Validator

LOSSES = ["loss", *(f"loss_{part}" for part in PARTS)]
STEP_METRICS = ["lr", "grad_norm", "audio_seconds_per_second"]
METRIC_NAMES = [*LOSSES, *STEP_METRICS, "dev_wer", "dev_empty"]
COLUMNS = ["step", "epoch", *METRIC_NAMES, "training_seconds"]


class Reporter(lightning.Callback):
    """Losses are nats per label, averaged over all ranks and over the steps since the last row."""

    def __init__(self, module: TransducerModule, validator: Validator, folder: Path) -> None:
        self.module, self.validator, self.folder, self.settings = module, validator, folder, module.config.trainer
        self.resources = ExitStack()
        self.shown: dict[str, str] = {}

    def on_train_start(self, trainer: lightning.Trainer, _: Any) -> None:
        self.since = self._clock()
        if not trainer.is_global_zero:
            return
        step, path = self.module.progress.step, self.folder / METRICS
        # Rows past the checkpoint, and one cut short by a kill, belong to steps that will be taken again.
        rows = [row.split(",") for row in read_text(path).split("\n")[1:-1]] if path.exists() else []
        rows = [row + [""] * (len(COLUMNS) - len(row)) for row in rows if int(row[0]) <= step]
        write_text(path, "".join(",".join(row) + "\n" for row in [COLUMNS, *rows]))
        self.began = self.since - float((rows and rows[-1][-1]) or 0)  # the time of earlier launches counts too
        with self._naming_the_folder():
            self.board = EventFile(self.folder / "tensorboard", step)
        self.bar = self.resources.enter_context(
            tqdm(
                total=1.0,
                initial=self.module.fraction(),
                bar_format="training {percentage:3.0f}%|{bar:20}| {elapsed} so far, {remaining} left{postfix}",
                mininterval=0.5 if sys.stderr.isatty() else 30,
                smoothing=0.02,
                disable=not self.settings.enable_progress_bar,
            )
        )
        self.resources.enter_context(logging_redirect_tqdm([logging.getLogger("asr")]))

    def on_train_epoch_start(self, trainer: lightning.Trainer, _: Any) -> None:
        trainer.callback_metrics.clear()  # so that no callback counts one measurement twice

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        module = self.module
        if not module.stepped:
            return
        if module.progress.step % max(self.settings.log_every_n_steps, 1) == 0 or module.fraction() >= 1:
            shares = from_all_ranks({name: float(value) for name, value in module.sums.items()})
            sums = {name: sum(share[name] for share in shares) for name in shares[0]}
            module.sums.clear()
            elapsed, self.since = self._clock() - self.since, self._clock()
            losses = {name: sums[name] / max(sums["labels"], 1) for name in LOSSES if name in sums}
            self._write(trainer, losses | module.step_metrics | {"audio_seconds_per_second": sums["seconds"] / elapsed})
            self.shown |= {"loss": f"{losses['loss']:.3f}", "audio s/s": f"{sums['seconds'] / elapsed:.0f}"}
        if metrics := self.validator.metrics:
            self._write(trainer, metrics)
            self.shown["dev WER"] = f"{metrics['dev_wer']:.2f}" + " (heard in training)" * bool(self.validator.overlaps)
        if trainer.is_global_zero:
            self.bar.set_postfix({"epoch": module.progress.epoch, "step": module.progress.step, **self.shown}, False)
            self.bar.update(min(module.fraction(), 1.0) - self.bar.n)

    def on_train_end(self, *_: Any) -> None:
        self.resources.close()

    def on_exception(self, *_: Any) -> None:
        self.resources.close()

    def _clock(self) -> float:
        """Seconds, not counting those spent on dev WER."""
        return time.perf_counter() - self.validator.seconds

    def _write(self, trainer: lightning.Trainer, metrics: dict[str, float]) -> None:
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        if not trainer.is_global_zero:
            return
        progress = self.module.progress
        epoch = progress.epoch + progress.consumed / progress.batches
        row = {"epoch": epoch, "training_seconds": self._clock() - self.began} | metrics
        with self._naming_the_folder(), (self.folder / METRICS).open("a") as file:
            table = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            table.writerow({"step": progress.step} | {name: f"{value:.6g}" for name, value in row.items()})
            self.board.add(metrics, progress.step)
            for logger in trainer.loggers:
                logger.log_metrics({"epoch": epoch} | metrics, progress.step)
                logger.save()

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        """A write to a full disk does not say where it went."""
        try:
            yield
        except OSError as error:
            error.filename = error.filename or str(self.folder)
            raise
