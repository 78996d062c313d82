"""What the CPU's Numba kernels share: PyTorch's threads, bfloat16, and an exponential that is vectorised."""

import os
import threading
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]

FLOATS = (torch.float32, torch.bfloat16)  # a kernel sees bfloat16 as uint16, and uses `load` and `store`

LOWEST_EXPONENT = np.float32(-87)
HIGHEST_EXPONENT = np.float32(88)
LOG2_E = np.float32(1 / np.log(2))
LOG_2_HIGH = np.float32(0.693359375)
LOG_2_LOW = np.float32(np.log(2) - 0.693359375)
ROUNDER = np.float32(1.5 * 2**23)  # added to a float, it leaves the nearest integer in the lowest bits
TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))

# For the functions that kernels call. Those with `summing` may add in any order, which vectorises their sums.
exact: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
summing: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
# For those that allocate nothing. Counting references to each array at each call would take longer than their work.
helper: Any = numba.njit(cache=True, _nrt=False)  # type: ignore[call-overload]

_caller = threading.local()


def has_threads() -> bool:
    """Whether a kernel gets as many threads as PyTorch has."""
    return torch.get_num_threads() == 1 or _process_with_threads() == os.getpid()


@cache
def _process_with_threads() -> int | None:
    """The process that started Numba's threads, since a fork of it cannot use them.

    None unless they are OpenMP's, as PyTorch's are. Any others would fight with those for the cores.
    """
    threads = torch.get_num_threads()
    numba.get_num_threads()  # this starts them, and sets OpenMP's count to Numba's own
    torch.set_num_threads(threads)
    return os.getpid() if numba.threading_layer() == "omp" else None


def can_take(tensor: Tensor) -> bool:
    """Whether a kernel on `tensor` would be quicker than PyTorch's operators."""
    return tensor.is_cpu and tensor.dtype in FLOATS and has_threads()


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function`, a `prange` loop, for PyTorch's threads and for one alone. Tensors reach it as arrays."""
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_parallel"  # Numba's cache knows a function by its name
    serial = numba.njit(cache=True, nogil=True)(function)
    parallel = numba.njit(cache=True, nogil=True, parallel=True)(twin)

    @wraps(function)
    def launch(*arguments: Any) -> None:
        arrays = [_as_array(item) if isinstance(item, Tensor) else item for item in arguments]
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        if threads > 1 and has_threads():
            _use_threads(threads)
            parallel(*arrays)
        else:
            serial(*arrays)

    return launch


def _use_threads(threads: int) -> None:
    """Numba keeps a count for each calling thread, and takes a lock between processes to set it."""
    if getattr(_caller, "threads", None) != threads:
        numba.set_num_threads(threads)
        _caller.threads = threads


def _as_array(tensor: Tensor) -> Array:
    return (tensor.detach().view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor.detach()).numpy()


def load(element: Any) -> Any:
    """An element of a float32 or bfloat16 array, as float32."""
    raise NotImplementedError("only a kernel can call this")


@overload(load)
def _load(element: Any) -> Any:
    def from_bfloat16(element: Any) -> Any:
        return np.uint32(element << 16).view(np.float32)

    def from_float32(element: Any) -> Any:
        return element

    return from_bfloat16 if element == numba.uint16 else from_float32


def store(row: Any, index: Any, value: Any) -> None:
    """``row[index] = value``, for a float32 or bfloat16 `row`."""
    raise NotImplementedError("only a kernel can call this")


@overload(store)
def _store(row: Any, index: Any, value: Any) -> Any:
    def to_bfloat16(row: Any, index: Any, value: Any) -> None:
        bits = np.float32(value).view(np.uint32)
        to_nearest_even = np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        row[index] = to_nearest_even if value == value else 0x7FC0

    def to_float32(row: Any, index: Any, value: Any) -> None:
        row[index] = value

    return to_bfloat16 if row.dtype == numba.uint16 else to_float32


@exact
def exp(x: np.float32) -> np.float32:
    """To 3 parts in 10 million. It is 0 below -87, never infinite, and NaN for NaN."""
    bounded = HIGHEST_EXPONENT if x > HIGHEST_EXPONENT else x
    rounded = np.float32(bounded * LOG2_E + ROUNDER)
    twos = rounded - ROUNDER
    rest = bounded - twos * LOG_2_HIGH - twos * LOG_2_LOW
    series = TAYLOR[0]
    series = (series * rest + TAYLOR[1]) * rest + TAYLOR[2]
    series = (series * rest + TAYLOR[3]) * rest + TAYLOR[4]
    series = (series * rest + TAYLOR[5]) * rest + TAYLOR[6]
    power_of_two = np.int32((rounded.view(np.int32) + 127) << 23).view(np.float32)
    return np.float32(0) if x < LOWEST_EXPONENT else series * power_of_two


@exact
def sigmoid(x: np.float32) -> np.float32:
    return np.float32(1) / (np.float32(1) + exp(-x))


@exact
def extremes(row: Array) -> tuple[np.float32, np.float32]:
    """The least and the greatest of `row`. They are found among its bits, since only that search is vectorised."""
    low = high = _in_order(np.float32(load(row[0])).view(np.int32))
    for index in range(len(row)):
        key = _in_order(np.float32(load(row[index])).view(np.int32))
        low = min(low, key)
        high = max(high, key)
    return np.int32(_in_order(low)).view(np.float32), np.int32(_in_order(high)).view(np.float32)


@exact
def _in_order(bits: Any) -> Any:
    """Between a float's bits and an integer that sorts as the float does."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
