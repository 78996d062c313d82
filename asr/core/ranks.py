"""Work that is shared among the processes of torch.distributed, or done by one alone."""

import os
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from asr.core.errors import InputError
from asr.core.trust import trusted_modules, trusting

Value = TypeVar("Value")

MAX_PROCESSES = 64
PATIENCE = timedelta(hours=12)  # for the slowest share


def rank_and_count() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


def from_all_ranks(value: Value) -> list[Value]:
    """Every rank must call this, and each gets all the values."""
    values = [value] * rank_and_count()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def on_every_rank(processes: int, work: Callable[..., Value], *arguments: Any) -> Value | None:
    """Call ``work(local rank, *arguments)`` in `processes` processes, or in torchrun's. Rank 0 gets its result."""
    if not 1 <= processes <= MAX_PROCESSES:
        raise InputError(f"the number of devices must be 1 to {MAX_PROCESSES}, got {processes}")
    if dist.is_available() and dist.is_torchelastic_launched():
        return _in_group(int(os.environ["LOCAL_RANK"]), {}, work, arguments)
    if processes == 1:
        return work(0, *arguments)
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        group = {"init_method": Path(folder, "group").as_uri(), "world_size": processes}
        share = max(threads // processes, 1)
        helpers = torch.multiprocessing.start_processes(
            _help, (group, share, trusted_modules(), work, arguments), processes - 1, False, True
        )
        torch.set_num_threads(share)
        try:
            return _in_group(0, group | {"rank": 0}, work, arguments)
        except RuntimeError:  # a helper has left the group; its reason says more than the broken connection
            try:
                helpers.join(10)
            except torch.multiprocessing.ProcessRaisedException as error:
                raise InputError(f"process {error.error_index + 1} failed: {str(error).splitlines()[-1]}") from None
            raise
        finally:
            torch.set_num_threads(threads)
            for process in helpers.processes:
                process.terminate()


def _help(
    index: int, group: dict[str, Any], threads: int, trusted: frozenset[str], work: Callable[..., Any], arguments: tuple
) -> None:
    torch.set_num_threads(threads)
    with trusting(trusted):
        _in_group(index + 1, group | {"rank": index + 1}, work, arguments)


def _in_group(local_rank: int, group: dict[str, Any], work: Callable[..., Value], arguments: tuple) -> Value | None:
    dist.init_process_group("gloo", timeout=PATIENCE, **group)
    try:
        result = work(local_rank, *arguments)
        return result if dist.get_rank() == 0 else None
    finally:
        dist.destroy_process_group()
