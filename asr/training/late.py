"""Reading a GPU's values without stopping it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Handler = Callable[[list[float]], None]


class _Pending(NamedTuple):
    values: Tensor  # on the host, once `arrived` has passed
    arrived: torch.cuda.Event | None
    handle: Handler


class LateReader:
    """Hands each step's values over one step later.

    To read them at once, the host would wait until the GPU had finished all its work, and the GPU would then wait
    for the next. The CPU's values are handed over at once.
    """

    def __init__(self) -> None:
        self.pending: _Pending | None = None

    def read(self, values: Tensor, handle: Handler) -> None:
        """Call `handle` with `values` [n] during the next `read` or `flush`."""
        self.flush()
        arrived = None
        on_host = values.to("cpu", non_blocking=values.is_cuda)
        if values.is_cuda:
            arrived = torch.cuda.current_stream(values.device).record_event()
        self.pending = _Pending(on_host, arrived, handle)
        if values.is_cpu:
            self.flush()

    def flush(self) -> None:
        pending = self.pending
        self.pending = None
        if pending is None:
            return
        if pending.arrived:
            pending.arrived.synchronize()
        pending.handle(pending.values.tolist())
