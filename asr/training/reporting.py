"""The progress bar, `metrics.csv`, and the metrics for loggers and callbacks."""

import csv
import io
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
from asr.settings import schema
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

    def __init__(self, settings: schema.Trainer, validator: Validator, folder: Path) -> None:
        self.settings = settings
        self.validator = validator
        self.folder = folder
        self.resources = ExitStack()
        self.columns = COLUMNS
        self.shown: dict[str, str] = {}  # beside the bar

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.last_row_at = self._clock()
        if not trainer.is_global_zero:
            return
        if module.distillation:
            self.columns = [*COLUMNS, "loss_distillation"]
        self.began = self.last_row_at - self._rewind_metrics(module.progress.step)
        with self._naming_the_folder():
            self.board = EventFile(self.folder / "tensorboard", module.progress.step)
        self.bar = self.resources.enter_context(
            tqdm(
                total=1.0,
                initial=module.fraction(),
                bar_format="training {percentage:3.0f}%|{bar:20}| {elapsed} so far, {remaining} left{postfix}",
                mininterval=0.5 if sys.stderr.isatty() else 30,
                smoothing=0.02,
                disable=not self.settings.enable_progress_bar,
            )
        )
        self.resources.enter_context(logging_redirect_tqdm([logging.getLogger("asr")]))

    def on_train_epoch_start(self, trainer: lightning.Trainer, _: Any) -> None:
        trainer.callback_metrics.clear()  # so that no callback counts one measurement twice

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        if not module.stepped:
            return
        progress = module.progress
        if progress.step % self.settings.log_every_n_steps == 0 or module.fraction() >= 1:
            metrics = self._take_training_metrics(module)
            self._write(module, metrics)
            self.shown["loss"] = f"{metrics['loss']:.3f}"
            self.shown["audio s/s"] = f"{metrics['audio_seconds_per_second']:.0f}"
        if self.validator.metrics:
            self._write(module, self.validator.metrics)
            caveat = " (heard in training)" if self.validator.overlaps else ""
            self.shown["dev WER"] = f"{self.validator.metrics['dev_wer']:.2f}{caveat}"
        if trainer.is_global_zero:
            self.bar.set_postfix({"epoch": progress.epoch, "step": progress.step, **self.shown}, refresh=False)
            self.bar.update(min(module.fraction(), 1.0) - self.bar.n)

    def on_train_end(self, *_: Any) -> None:
        self.resources.close()

    def on_exception(self, *_: Any) -> None:
        self.resources.close()

    def _clock(self) -> float:
        """Seconds, not counting those spent on dev WER."""
        return time.perf_counter() - self.validator.seconds

    def _rewind_metrics(self, step: int) -> float:
        """Drop the rows past `step`, and any that a kill cut short. Returns the earlier launches' training seconds."""
        path = self.folder / METRICS
        whole_lines = read_text(path).split("\n")[:-1] if path.exists() else []
        earlier = csv.DictReader(whole_lines)
        rows = [row for row in earlier if int(row["step"]) <= step]
        self.columns = [*self.columns, *(earlier.fieldnames or ()), *self.validator.metrics_by_folder.values()]
        self.columns = list(dict.fromkeys(self.columns))
        text = io.StringIO()
        table = csv.DictWriter(text, self.columns, extrasaction="ignore", lineterminator="\n")
        table.writeheader()
        table.writerows(rows)
        write_text(path, text.getvalue())
        return float(rows[-1].get("training_seconds") or 0) if rows else 0.0

    def _take_training_metrics(self, module: TransducerModule) -> dict[str, float]:
        shares = from_all_ranks({name: float(value) for name, value in module.sums.items()})
        module.sums.clear()
        sums = {name: sum(share[name] for share in shares) for name in shares[0]}
        now = self._clock()
        metrics = {name: sums[name] / max(sums["labels"], 1) for name in sums if name.startswith("loss")}
        metrics |= {name: float(value) for name, value in module.step_metrics.items()}
        metrics["audio_seconds_per_second"] = sums["seconds"] / (now - self.last_row_at)
        self.last_row_at = now
        return metrics

    def _write(self, module: TransducerModule, metrics: dict[str, float]) -> None:
        trainer = module.trainer
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        if not trainer.is_global_zero:
            return
        progress = module.progress
        epoch = progress.epoch + progress.consumed / progress.batches
        row = {"epoch": epoch, "training_seconds": self._clock() - self.began} | metrics
        with self._naming_the_folder(), (self.folder / METRICS).open("a") as file:
            table = csv.DictWriter(file, self.columns, lineterminator="\n")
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
