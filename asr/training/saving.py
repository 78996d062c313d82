"""When checkpoints are written, and which are kept."""

import shutil
import signal
import threading
import time
from pathlib import Path
from typing import Any

import lightning
import torch

from asr.store.checkpoint import BEST, step_checkpoints, step_path
from asr.training.feed import STOP_SIGNALS
from asr.training.module import TransducerModule
from asr.training.validation import Validator


class Saver(lightning.Callback):
    """Saves by step, by timer, on the best dev WER, at the end, and on a signal, after which it stops the run."""

    def __init__(self, module: TransducerModule, validator: Validator, folder: Path) -> None:
        self.module, self.validator, self.folder = module, validator, folder
        self.config = module.config.checkpoint
        self.signal = 0
        self.saved_step = module.progress.step
        self.handlers: dict[int, Any] = {}

    def on_train_start(self, trainer: lightning.Trainer, _: Any) -> None:
        self.saved_at = time.monotonic()
        for unfinished in self.folder.glob(".*.partial") if trainer.is_global_zero else ():
            shutil.rmtree(unfinished)  # left by a kill during a save
        if threading.current_thread() is threading.main_thread():
            self.handlers = {number: signal.signal(number, self._request_stop) for number in STOP_SIGNALS}

    def _request_stop(self, number: int, _: Any) -> None:
        if self.signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.signal = number

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if not self.module.stepped:
            return
        wer, progress = self.validator.metrics.get("dev_wer"), self.module.progress
        if wer is not None and (progress.best_wer is None or wer <= progress.best_wer):
            progress.best_wer = wer
            if trainer.is_global_zero:
                self.module.checkpoint(self.folder / BEST).save()
        received = int(trainer.strategy.reduce(torch.tensor(self.signal, device=self.module.device), reduce_op="max"))
        steps, minutes = self.config.every_n_steps, self.config.every_minutes
        by_step = steps and self.module.progress.step % steps == 0
        if received or by_step or (minutes and time.monotonic() - self.saved_at > 60 * minutes):
            self._save_step(trainer)
        if received:
            self.signal, trainer.should_stop = received, True

    def on_train_end(self, trainer: lightning.Trainer, _: Any) -> None:
        self._save_step(trainer)
        self._restore_handlers()

    def on_exception(self, *_: Any) -> None:
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def _save_step(self, trainer: lightning.Trainer) -> None:
        """Rank 0 holds the whole state, so the others need not agree on the timer or wait."""
        step = self.module.progress.step
        if trainer.is_global_zero and step != self.saved_step:
            newest = step_path(self.folder, step)
            self.module.checkpoint(newest).save()
            for path in [path for path in step_checkpoints(self.folder) if path <= newest][: -self.config.keep_last]:
                path.unlink()
        self.saved_step, self.saved_at = step, time.monotonic()
