"""The devices that tests run on."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import pytest
import torch
from stand_in import DEVICE, imitating_cuda_features, standing_in

STEPS = "trainer.max_steps=2", "data.batch_seconds=3", "trainer.log_every_n_steps=1", "trainer.limit_val_batches=0.2"


class Place(NamedTuple):
    name: str
    setting: str  # for `asr train`
    use: Callable


STAND_IN = Place(str(DEVICE), f"trainer.accelerator={DEVICE.type}", standing_in)
WITH_TRITON = STAND_IN._replace(use=partial(standing_in, triton=True))
IMITATED = Place("cpu", "trainer.accelerator=cpu", imitating_cuda_features)
GPU = Place("cuda:0", "trainer.accelerator=cuda", nullcontext)

interpreted = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs the real kernels")


def needs_gpus(count):
    return pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"needs {count} GPU(s)")


def gpu(index):
    return pytest.param(GPU._replace(name=f"cuda:{index}"), id=f"cuda{index}", marks=needs_gpus(index + 1))
