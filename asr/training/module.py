"""The Lightning module: one step, the schedule and the weight average.

Lightning's own counters start from zero at each launch. `progress` counts for the whole run.
"""

import logging
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightning
import torch
from omegaconf import DictConfig
from torch import Tensor
from torch.utils.data import DataLoader

from asr.core.errors import InputError, name_some
from asr.core.files import atomic
from asr.core.ranks import from_all_ranks
from asr.core.records import SAMPLE_RATE
from asr.data.augment import SpecAugment
from asr.data.batches import DEMANDING_BATCHES
from asr.data.loading import Batch
from asr.inference.encoding import ClipEncoder
from asr.models import Transducer
from asr.settings.compose import instantiate, plain
from asr.store.checkpoint import Checkpoint
from asr.training.criterion import Criterion
from asr.training.feed import Feed
from asr.training.finetune import cached_encoder
from asr.training.optim import MuonAdamW, Schedule
from asr.training.progress import Length, Progress
from asr.training.step import batch_losses, cached_losses, tune_encoder

log = logging.getLogger(__name__)


class TransducerModule(lightning.LightningModule):
    def __init__(self, config: DictConfig, network: Transducer, feed: Feed, corpus: dict[str, Any]) -> None:
        super().__init__()
        self.config, self.network, self.feed, self.corpus = config, network, feed, corpus
        self.criterion: Criterion = instantiate(config.loss)
        self.augment: SpecAugment = instantiate(config.data.spec_augment)
        self.schedule = Schedule(config.optim.warmup, config.optim.decay)
        self.length = Length.of(config.trainer.max_epochs, config.trainer.max_steps)
        tune_encoder(network.encoder, config.run)
        self.frozen: ClipEncoder | None = None
        self.gains: dict[str, float] = {}  # of a new run's weights, by name; a checkpoint's optimiser has its own
        self.source: str | None = None  # this and `kept` are described in `Checkpoint`
        self.kept: dict[str, Any] = {}
        self.progress = Progress()
        self.resumed: Checkpoint | None = None
        self.average: dict[str, Tensor] | None = None
        self.sums: dict[str, Any] = defaultdict(float)  # this rank's, since the reporter last took them
        self.step_metrics: dict[str, float] = {}
        self.stepped = False  # whether the batch that just ended finished a step
        self._step_batches: list[Batch] = []
        self._statistics: list[tuple[Tensor, Tensor]] = []  # batch norm's, as they were before this step

    def resume(self, checkpoint: Checkpoint) -> None:
        self.network.load_state_dict(checkpoint.weights)
        self.progress, self.average, self.resumed = Progress(**checkpoint.progress), checkpoint.average, checkpoint
        self.source, self.kept = checkpoint.source, checkpoint.kept
        batches = len(self.feed.plan(self.progress.epoch).batches)
        sizes = ["step_seconds"] if self.config.data.step_seconds else ["step_seconds", "batch_seconds", "batch_tokens"]
        changed = any(checkpoint.config["data"].get(key) != self.config.data[key] for key in (*sizes, "speeds"))
        if self.progress.consumed and (changed or batches != self.progress.batches):
            log.warning("the batch size has changed, so this epoch continues from the same share of its new batches")
            self.progress.consumed = self.progress.consumed * batches // self.progress.batches
        self.progress.batches = batches

    def shareable_settings(self) -> dict[str, Any]:
        """Without the loggers' and callbacks' arguments, which can hold keys and passwords."""
        settings = plain(self.config)
        settings["trainer"] |= {"logger": None, "callbacks": None}
        return settings

    def checkpoint(self, path: Path) -> Checkpoint:
        return Checkpoint(
            config=self.shareable_settings(),
            tokenizer=self.feed.tokenizer.proto,
            corpus=self.corpus,
            progress=asdict(self.progress),
            weights=self.network.state_dict(),
            average=self.average,
            optimizer=self.trainer.optimizers[0].state_dict(),
            precision=self.trainer.precision_plugin.state_dict(),
            source=self.source,
            kept=self.kept,
            path=path,
        )

    @property
    def batches_per_step(self) -> int:
        """Of the epoch's plan."""
        return 1 if self.config.data.step_seconds else self.trainer.world_size * self.trainer.accumulate_grad_batches

    def fraction(self, steps_ahead: float = 0) -> float:
        return self.length.fraction(self.progress, self.batches_per_step, steps_ahead)

    def configure_optimizers(self) -> MuonAdamW:
        optim = self.config.optim
        optimizer = MuonAdamW(self.network, optim.muon, optim.lr, optim.weight_decay, list(optim.betas))
        for name, gain in self.gains.items():
            if (weight := self.network.get_parameter(name)).requires_grad:
                optimizer.state[weight]["gain"] = gain
        if self.resumed:
            optimizer.load_state_dict(self.resumed.optimizer)
            if self.resumed.precision:
                self.trainer.precision_plugin.load_state_dict(self.resumed.precision)
            self.average = self.average and {name: value.to(self.device) for name, value in self.average.items()}
            self.resumed = None
        return optimizer

    def on_fit_start(self) -> None:
        self.frozen = cached_encoder(self.network, self.config)
        self.progress.batches = len(self.feed.plan(self.progress.epoch).batches)
        start = self.progress.step, self.feed.tokenizer.digest, self.corpus["sha256"], self.progress.batches
        if len(set(from_all_ranks(start))) > 1:
            raise InputError(
                "the processes found different checkpoints, data or batch sizes; all must see the same folders"
            )

    def train_dataloader(self) -> DataLoader[Batch]:
        trainer, progress = self.trainer, self.progress
        progress.batches = len(self.feed.plan(progress.epoch).batches)
        share = trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches
        return self.feed.loader(progress.epoch, progress.consumed, *share, trainer.num_devices * self.on_gpu)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Batch):  # lengths and labels are read on the host
            batch.audio = batch.audio.to(device, non_blocking=True)
        return batch

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if not self._step_batches:
            self._statistics = [(b, b.clone()) for name, b in self.network.named_buffers() if "running" in name]
        self.stepped = False
        self.step_metrics["lr"] = self.config.optim.lr * self.schedule(self.fraction(0.5))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.step_metrics["lr"]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        torch.default_generator.manual_seed(batch.seed)
        if self.on_gpu:
            torch.cuda.manual_seed(batch.seed)
        if self.frozen:
            losses = cached_losses(self.network, self.frozen, self.criterion, batch, self.fraction())
        else:
            # The most demanding batches come first, and must show whether the end of the run will fit in memory.
            views = self.criterion.views(1.0) if self.progress.step < DEMANDING_BATCHES else None
            losses = batch_losses(self.network, self.augment, self.criterion, batch, self.fraction(), views)

        self._step_batches.append(batch)
        for message in batch.unreadable:
            log.warning("left out of step %d, %s", self.progress.step + 1, message)
        if no_path := [key for key, lost in zip(batch.ids, losses.no_path.tolist(), strict=True) if lost]:
            log.warning(
                "left out of step %d, too many labels for their frames: %s", self.progress.step + 1, ", ".join(no_path)
            )
        real, weights = batch.weights > 0, batch.weights.to(self.device, non_blocking=True)
        self.sums["labels"] += int((batch.label_lengths + 1)[real].sum())
        self.sums["seconds"] += int(batch.samples[real].sum()) / SAMPLE_RATE
        for name, loss in {"loss": losses.total, **{f"loss_{k}": v for k, v in losses.parts.items()}}.items():
            self.sums[name] += (loss.detach() * (weights > 0)).sum()
        return (losses.total * weights).sum()

    def configure_gradient_clipping(self, optimizer: Any, gradient_clip_val: Any = None, *_: Any, **__: Any) -> None:
        """The gradients are already averaged here, so every rank sees the same norm and skips the same steps."""
        parameters = list(self.network.parameters())
        total = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        self.step_metrics["grad_norm"] = norm = float(total)
        if 0 < norm < torch.inf:
            self.progress.bad_steps = 0
            if gradient_clip_val and norm > gradient_clip_val:
                torch.nn.utils.clip_grads_with_norm_(parameters, gradient_clip_val, total)
        else:
            self.network.zero_grad()
            for statistic, before in self._statistics:
                statistic.copy_(before)
            self._report_bad_step("has nothing to learn from" if norm == 0 else "is not finite")

    def _report_bad_step(self, cause: str) -> None:
        step = self.progress.step + 1
        path = Path(self.config.run.dir) / "bad_batches" / f"step-{step}-rank-{self.global_rank}.pt"
        with atomic(path) as scratch:
            torch.save([asdict(batch) for batch in self._step_batches], scratch)
        ids = [key for batch in self._step_batches for key in batch.ids]
        log.warning("step %d %s and is skipped; its batch is in %s: %s", step, cause, path, name_some(ids, 100))
        self.progress.bad_steps += 1
        if self.progress.bad_steps >= self.config.run.max_bad_steps:
            raise InputError(f"{self.progress.bad_steps} steps in a row were skipped; see {path.parent} and the log")

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.progress.advance(self.batches_per_step)
        self.stepped, self._step_batches = True, []
        if self.fraction() > 1 - self.config.optim.average:
            self._update_average()
        else:  # also when a run has been made longer
            self.average, self.progress.averaged = None, 0

    @torch.no_grad()
    def _update_average(self) -> None:
        """The plain mean of the weights after every step since averaging began."""
        weights = self.network.state_dict()
        frozen = {name for name, weight in self.network.named_parameters() if not weight.requires_grad}
        self.progress.averaged += 1
        if self.average is None:
            self.average = {name: weight if name in frozen else weight.clone() for name, weight in weights.items()}
        names = [name for name, weight in weights.items() if weight.is_floating_point() and name not in frozen]
        torch._foreach_lerp_([self.average[n] for n in names], [weights[n] for n in names], 1 / self.progress.averaged)
