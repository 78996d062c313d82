"""Copies between the host, where search keeps its books, and the model's device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]


def to_device(values: Array, device: torch.device) -> Tensor:
    """The host does not wait for this copy. On the CPU, the tensor shares the array's memory."""
    return torch.from_numpy(values).to(device, non_blocking=True)


def take_rows(table: Tensor, rows: Array) -> Tensor:
    """``table[rows]``, with no wait. It runs twice in each step, so on the CPU it makes no needless call."""
    index = torch.from_numpy(rows) if table.is_cpu else to_device(rows, table.device)
    return table.index_select(0, index)


def to_host(*parts: Tensor) -> list[Array]:
    """Matrices with equally many rows as float32 arrays, for the price of one wait. Labels survive that type."""
    joined = torch.cat([part.float() for part in parts], 1).cpu()
    widths = [part.shape[1] for part in parts]
    return [np.ascontiguousarray(part.numpy()) for part in joined.split(widths, 1)]
