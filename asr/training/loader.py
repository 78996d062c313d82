"""One rank's `DataLoader` over a `BatchSource`, with workers that outlast a stop signal."""

import gc
import math
import multiprocessing
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import resource_tracker
from typing import Any

from lightning.fabric.utilities.data import suggested_max_num_workers
from torch.utils.data import DataLoader

from asr.core.pages import release_freed
from asr.core.signals import STOP_SIGNALS
from asr.data.batch_source import BatchSource, Share
from asr.data.loading import Batch

MAX_WORKERS = 12
WORKER_GRACE_SECONDS = 120


@dataclass
class Sampler:
    """One rank's orders for the rest of an epoch. Its owner moves `epoch` and `position` on."""

    source: BatchSource[Any]
    epoch: int
    position: int
    share: Share

    def __len__(self) -> int:
        left = self.source.epoch_length(self.epoch) - self.position
        steps = math.ceil(left / self.source.positions_per_step(self.share.slots))
        return steps * self.share.accumulate

    def __iter__(self) -> Iterator[Any]:
        return self.source.orders(self.epoch, self.position, self.share)


def make_loader(sampler: Sampler, workers: int | None = None, gpus: int = 0) -> DataLoader[Batch]:
    """`gpus` is how many of this machine's GPUs the job uses. They share its cores unless `workers` is given."""
    if workers is None:  # on the CPU, workers would only take cores from the model
        workers = _workers_per_gpu(gpus) if gpus else 0
    release_freed()  # planning a large epoch leaves much
    if workers:
        gc.freeze()  # or each forked worker's collector would touch, and so copy, the whole corpus
    reader: Any = sampler.source.reader()
    return _Loader(
        reader,
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        persistent_workers=workers > 0,  # on a GPU, starting them can take as long as a short epoch
        pin_memory=gpus > 0,
        worker_init_fn=_outlast_stop_signals,
    )


def _workers_per_gpu(gpus: int) -> int:
    """A share of the machine's cores, and no more than a scheduler has given this process."""
    share = (os.cpu_count() or 1) // gpus - 1
    return max(min(share, suggested_max_num_workers(1), MAX_WORKERS), 1)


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
