"""Makes PyTorch, Lightning and Triton accept the stand-in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import lightning
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import _disable_current_modes

from asr.core.devices import TRITON
from stand_in.device import DEVICE, RECORD, DeviceTensor, Factories, PythonValues, Record, WrongDeviceError, on_host


@contextmanager
def standing_in(triton: bool = False) -> Iterator[Record]:
    """Within this, ``device=DEVICE`` and ``trainer.accelerator=meta`` mean the stand-in.

    With `triton` the losses run their kernels, which needs TRITON_INTERPRET=1 before Triton is first imported.
    Without it they take the route of a GPU on which Triton cannot run.
    """
    RECORD.clear()
    with ExitStack() as stack:
        for change in (*_no_autocast(), _lightning_on_the_device(), *(_interpreted_kernels() if triton else ())):
            stack.enter_context(change)
        stack.enter_context(patch("torch.nn.utils.clip_grad._has_foreach_support", lambda *_: True))  # as CUDA has
        with PythonValues(), Factories():
            yield RECORD


def _no_autocast() -> list[Any]:
    start, is_enabled = torch.autocast.__init__, torch.is_autocast_enabled

    def start_switched_off(self: torch.autocast, device_type: str, *args: Any, **kwargs: Any) -> None:
        start(self, "cpu", enabled=False) if device_type == DEVICE.type else start(self, device_type, *args, **kwargs)

    return [
        patch.object(torch.autocast, "__init__", start_switched_off),
        patch.object(torch, "is_autocast_enabled", lambda *kind: kind != (DEVICE.type,) and is_enabled(*kind)),
    ]


def _lightning_on_the_device() -> Any:
    start = lightning.Trainer.__init__

    def start_on_the_device(self: lightning.Trainer, **settings: Any) -> None:
        if settings["accelerator"] == DEVICE.type:
            settings |= {"accelerator": "cpu", "strategy": _Strategy(DEVICE), "precision": "32-true"}
        start(self, **settings)

    return patch.object(lightning.Trainer, "__init__", start_on_the_device)


class _Strategy(SingleDeviceStrategy):
    def setup_environment(self) -> None:
        """The CPU accelerator would refuse the device."""


def _interpreted_kernels() -> list[Any]:
    from triton.runtime.interpreter import GridExecutor

    launch = GridExecutor.__call__

    def launch_on_the_device(self: Any, *args: Any, **kwargs: Any) -> Any:
        places = {isinstance(value, DeviceTensor) for value in args if isinstance(value, torch.Tensor)}
        if len(places) > 1:  # inside an operator of ours, the stand-in has already put them all on the host
            raise WrongDeviceError(f"{self.fn.__name__} got a tensor on the host")
        RECORD.operators[self.fn.__name__] += 1
        with _disable_current_modes():
            return launch(self, *map(on_host, args), **kwargs)

    return [
        patch.object(GridExecutor, "__call__", launch_on_the_device),
        patch.multiple(TRITON, device_type=DEVICE.type, passed=set(), failed=set()),
    ]
