"""Steps whose gradient is zero or not finite. They are skipped on the device, and their batches are kept."""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from asr.core.errors import InputError, name_some
from asr.core.files import atomic
from asr.data.loading import Batch
from asr.training.late import LateReader
from asr.training.progress import Progress

log = logging.getLogger(__name__)

BAD_BATCHES = "bad_batches"  # their folder inside a run folder


class StepGuard:
    """The gradients are already averaged when it sees them, so every rank skips the same steps."""

    def __init__(self, network: nn.Module, progress: Progress, run_folder: Path, rank: int, most_in_a_row: int) -> None:
        self.progress = progress
        self.folder = run_folder / BAD_BATCHES
        self.rank = rank
        self.most_in_a_row = most_in_a_row
        self.statistics = [buffer for name, buffer in network.named_buffers() if "running" in name]  # batch norm's
        self.statistics_before: list[Tensor] = []
        self.batches: list[Batch] = []
        self.no_path: list[Tensor] = []
        self.reader = LateReader()

    def before_batch(self, batch: Batch) -> None:
        if not self.batches:
            self.statistics_before = [statistic.clone() for statistic in self.statistics]
        self.batches.append(batch)
        for message in batch.unreadable:
            log.warning("left out of step %d, %s", self.progress.step + 1, message)

    def after_batch(self, no_path: Tensor) -> None:
        """`no_path` [B] marks the utterances that had too many labels for their frames."""
        self.no_path.append(no_path)

    def judge(self, gradient_norm: Tensor) -> Tensor:
        """Whether this step must be skipped, as a boolean on the device."""
        is_bad = (gradient_norm == 0) | ~gradient_norm.isfinite()
        for statistic, before in zip(self.statistics, self.statistics_before, strict=True):
            torch.where(is_bad, before, statistic, out=statistic)
        report = partial(self._report, self.progress.step + 1, self.batches)
        values = torch.cat([gradient_norm[None], *self.no_path])
        self.batches = []
        self.no_path = []
        self.reader.read(values, report)
        return is_bad

    def _report(self, step: int, batches: list[Batch], values: list[float]) -> None:
        norm, *no_path = values
        ids = [key for batch in batches for key in batch.ids]
        if left_out := [key for key, has_none in zip(ids, no_path, strict=True) if has_none]:
            log.warning("left out of step %d, too many labels for their frames: %s", step, ", ".join(left_out))
        if 0 < norm < torch.inf:
            self.progress.bad_steps = 0
            return
        path = self.folder / f"step-{step}-rank-{self.rank}.pt"
        with atomic(path) as scratch:
            torch.save([asdict(batch) for batch in batches], scratch)
        cause = "has nothing to learn from" if norm == 0 else "is not finite"
        log.warning("step %d %s and is skipped; its batch is in %s: %s", step, cause, path, name_some(ids, 100))
        self.progress.bad_steps += 1
        if self.progress.bad_steps >= self.most_in_a_row:
            raise InputError(f"{self.progress.bad_steps} steps in a row were skipped; see {self.folder} and the log")
