"""Where a run stands. This, the weights and the optimiser's moments are all that resuming needs."""

import math
from dataclasses import dataclass

from asr.core.errors import InputError


@dataclass
class Progress:
    step: int = 0
    epoch: int = 0
    consumed: int = 0  # batches of this epoch, over all ranks
    batches: int = 0  # in this epoch
    averaged: int = 0  # steps in the weight average
    bad_steps: int = 0  # skipped in a row
    best_wer: float | None = None

    def advance(self, batches: int) -> None:
        self.step += 1
        self.consumed += batches
        if self.consumed >= self.batches:
            self.epoch += 1
            self.consumed = 0


@dataclass(frozen=True)
class Length:
    """A run ends at whichever limit it meets first. Every schedule is a fraction of that."""

    epochs: int | None
    steps: int | None

    @classmethod
    def of(cls, max_epochs: int | None, max_steps: int | None) -> "Length":
        """From Lightning's settings, where -1 and None both mean no limit."""
        limits = [None if limit in (None, -1) else limit for limit in (max_epochs, max_steps)]
        if limits == [None, None]:
            raise InputError("give trainer.max_epochs or trainer.max_steps, since every schedule is a share of the run")
        return cls(*limits)

    def in_epochs(self, steps_per_epoch: float) -> float:
        return min(self.epochs or math.inf, (self.steps or math.inf) / steps_per_epoch)

    def fraction(self, progress: Progress, batches_per_step: int = 0, steps_ahead: float = 0) -> float:
        """How much of the run is done, `steps_ahead` from now."""
        ahead = min(batches_per_step, progress.batches - progress.consumed) * steps_ahead
        epochs = progress.epoch + (progress.consumed + ahead) / max(progress.batches, 1)
        by_epochs = epochs / self.epochs if self.epochs else 0.0
        return max(by_epochs, (progress.step + steps_ahead) / self.steps if self.steps else 0.0)
