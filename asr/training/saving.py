"""When checkpoints are written, and which are kept."""

import shutil
import signal
import threading
import time
from pathlib import Path
from typing import Any

import lightning
import torch

from asr.core.signals import STOP_SIGNALS
from asr.settings import schema
from asr.store.checkpoint import BEST, step_checkpoints, step_path
from asr.training.late import LateReader
from asr.training.module import TransducerModule
from asr.training.validation import Validator


class Saver(lightning.Callback):
    """Saves by step, by timer, on the best dev WER, at the end, and on a signal, after which it stops the run."""

    def __init__(self, settings: schema.Checkpoint, validator: Validator, folder: Path) -> None:
        self.settings = settings
        self.validator = validator
        self.folder = folder
        self.own_signal = 0  # the one that this process has received
        self.stop_signal = 0  # the one on which all ranks have agreed to stop
        self.signals = LateReader()
        self.handlers: dict[int, Any] = {}

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.saved_step = module.progress.step
        self.saved_at = time.monotonic()
        if trainer.is_global_zero:
            for unfinished in self.folder.glob(".*.partial"):  # left by a kill during a save
                shutil.rmtree(unfinished)
        if threading.current_thread() is threading.main_thread():
            self.handlers = {number: signal.signal(number, self._request_stop) for number in STOP_SIGNALS}

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        if not module.stepped:
            return
        self._save_if_best(module)
        self._share_signal(trainer)
        if self.stop_signal or self._is_due(module.progress.step):
            self._save_step(module)
        if self.stop_signal:
            trainer.should_stop = True

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self._save_step(module)
        self._restore_handlers()

    def on_exception(self, *_: Any) -> None:
        self._restore_handlers()

    def _request_stop(self, number: int, _: Any) -> None:
        if self.own_signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.own_signal = number

    def _restore_handlers(self) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def _share_signal(self, trainer: lightning.Trainer) -> None:
        """All ranks must stop after the same step, whichever of them was signalled."""
        if trainer.world_size == 1:
            self.stop_signal = self.own_signal
            return
        own = torch.full((1,), self.own_signal, device=trainer.strategy.root_device)
        self.signals.read(trainer.strategy.reduce(own, reduce_op="max"), self._agree_on)

    def _agree_on(self, signals: list[float]) -> None:
        self.stop_signal = int(signals[0])

    def _is_due(self, step: int) -> bool:
        steps = self.settings.every_n_steps
        minutes = self.settings.every_minutes
        return bool((steps and step % steps == 0) or (minutes and time.monotonic() - self.saved_at > 60 * minutes))

    def _save_if_best(self, module: TransducerModule) -> None:
        wer = self.validator.metrics.get("dev_wer")
        best = module.progress.best_wer
        if wer is not None and (best is None or wer <= best):
            module.progress.best_wer = wer
            if module.trainer.is_global_zero:
                module.checkpoint(self.folder / BEST).save()

    def _save_step(self, module: TransducerModule) -> None:
        """Rank 0 holds the whole state, so the others need not agree on the timer or wait."""
        step = module.progress.step
        if module.trainer.is_global_zero and step != self.saved_step:
            newest = step_path(self.folder, step)
            module.checkpoint(newest).save()
            up_to_now = [path for path in step_checkpoints(self.folder) if path <= newest]
            for path in up_to_now[: -self.settings.keep_last]:
                path.unlink()
        self.saved_step = step
        self.saved_at = time.monotonic()
