"""Decode the frames of a mono 16-bit FLAC file (RFC 9639). With FFmpeg, that is two thirds of a loader's work.

Each sample is a prediction from those before it, plus a residual in a Rice code. Reading a code and making a prediction
both wait for the last one's result, so doing the two in one loop lets the processor overlap them.

Positions are in bits. A function that meets anything unexpected returns `FAILED`, and the file then goes to FFmpeg.
"""

from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe import numbers
from numpy.typing import NDArray

# In compiled code these are calls that take and give whole numbers, which their own annotations do not say.
int64: Any = numba.int64
uint64: Any = numba.uint64
leading_zeros: Any = numbers.leading_zeros

Windows = NDArray[np.uint64]  # the 64 bits from every 32nd bit of the data
Integers = NDArray[np.int32]

FAILED = -1
SURE_BITS = 32  # a window holds at least this many from any position
TAPS = 12  # the longest predictor of FLAC's streamable subset
USUAL_TAPS = 8
SAMPLE_BITS = 16
SYNC = 0x7FFC  # the first 15 bits of a frame
FIXED_PREDICTORS = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])


def decode_frames(data: bytes, samples: int) -> Integers | None:
    """All `samples` of the frames in `data`, or None."""
    words = np.frombuffer(data + bytes(12 - len(data) % 4), ">u4").astype(np.uint64)
    output = np.zeros(TAPS + samples, np.int32)  # the predictor may look before the first sample
    end = _frames(words[:-1] << np.uint64(32) | words[1:], output)
    return output[TAPS:] if 0 <= end <= 8 * len(data) else None


@numba.njit(cache=True)
def _window(windows: Windows, position: int) -> int:
    """The bits from `position`, at the top of a word. Past the end they mean nothing."""
    return windows[min(uint64(position >> 5), uint64(len(windows) - 1))] << uint64(position & 31)


@numba.njit(cache=True)
def _unsigned(windows: Windows, position: int, bits: int) -> int:
    return int64(_window(windows, position) >> uint64(64 - bits)) if bits else 0


@numba.njit(cache=True)
def _signed(windows: Windows, position: int, bits: int) -> int:
    return int64(_window(windows, position)) >> 64 - bits if bits else 0


@numba.njit(cache=True, nogil=True)
def _frames(windows: Windows, output: Integers) -> int:
    position = 0
    first = TAPS
    while first < len(output):
        size_code = _unsigned(windows, position + 16, 4)
        rate_code = _unsigned(windows, position + 20, 4)
        if _unsigned(windows, position, 15) != SYNC or _unsigned(windows, position + 24, 4) or not size_code:
            return FAILED
        position += 32
        position += 8 * max(int64(leading_zeros(~_window(windows, position))), 1)  # the frame's number, as in UTF-8
        if size_code in (6, 7):
            size = _unsigned(windows, position, 8 * (size_code - 5)) + 1
            position += 8 * (size_code - 5)
        else:
            size = 192 if size_code == 1 else (144 if size_code < 6 else 1) << size_code
        position += (8 if rate_code == 12 else 16 if rate_code > 12 else 0) + 8  # a rate, and the header's CRC
        if first + size > len(output):
            return FAILED
        position = _subframe(windows, position, output, first, size)
        if position == FAILED:
            return FAILED
        position += -position % 8 + 16  # padding, and the frame's CRC
        first += size
    return position


@numba.njit(cache=True)
def _subframe(windows: Windows, position: int, output: Integers, first: int, size: int) -> int:
    kind = _unsigned(windows, position, 7)
    wasted_bits = int64(leading_zeros(_window(windows, position + 8))) + 1 if _unsigned(windows, position + 7, 1) else 0
    position += 8 + wasted_bits
    bits = SAMPLE_BITS - wasted_bits
    is_constant = kind == 0
    is_fixed = 8 <= kind <= 12
    is_linear = 32 <= kind < 32 + TAPS
    # The samples that are stored as they are.
    order = 1 if is_constant else size if kind == 1 else kind - 8 if is_fixed else kind - 31 if is_linear else FAILED
    if bits < 1 or not 0 <= order <= size:
        return FAILED
    for index in range(first, first + order):
        output[index] = _signed(windows, position, bits)
        position += bits

    weights = np.zeros(TAPS, np.int64)
    shift = 0
    if is_linear:
        precision = _unsigned(windows, position, 4) + 1
        shift = _unsigned(windows, position + 4, 5)
        position += 9
        for tap in range(order):
            weights[tap] = _signed(windows, position, precision)
            position += precision
    for tap in range(order if is_fixed else 0):
        weights[tap] = FIXED_PREDICTORS[order, tap]
    if is_fixed or is_linear:
        position = _partitions(windows, position, output, first, size, order, weights, shift)
    if is_constant or wasted_bits:
        for index in range(first + size - 1, first - 1, -1):
            output[index] = output[first if is_constant else index] << wasted_bits
    return position


@numba.njit(cache=True)
def _partitions(
    windows: Windows, position: int, output: Integers, first: int, size: int, order: int, weights: NDArray, shift: int
) -> int:
    """The samples after a subframe's first `order`. Each of its partitions has its own Rice parameter."""
    parameter_bits = 4 + _unsigned(windows, position, 2)
    partitions = 1 << _unsigned(windows, position + 2, 4)
    position += 6
    length = size // partitions
    end = 32 * len(windows)
    if parameter_bits > 5 or size % partitions or length < order:
        return FAILED
    for partition in range(partitions):
        low_bits = _unsigned(windows, position, parameter_bits)
        position += parameter_bits
        if low_bits == (1 << parameter_bits) - 1:  # residuals with no code, which encoders seldom write
            return FAILED
        start = first + max(partition * length, order)
        for index in range(uint64(start), uint64(first + (partition + 1) * length)):
            # A code is some zeros, a one, and its low bits. Calls are slow here: Numba would count references.
            skipped = 0
            while True:
                if position >= end:
                    return FAILED
                window = windows[uint64(position >> 5)] << uint64(position & 31)
                zeros = int64(leading_zeros(window))
                if zeros + low_bits < SURE_BITS:
                    break
                skipped += min(zeros, SURE_BITS)
                position += min(zeros, SURE_BITS)
            code = int64(window >> uint64(63 - zeros - low_bits)) + (skipped + zeros - 1 << low_bits)
            position += zeros + 1 + low_bits
            prediction = 0
            if order > USUAL_TAPS:
                for tap in range(USUAL_TAPS, TAPS):
                    prediction += weights[tap] * output[index - uint64(tap + 1)]
            for tap in range(USUAL_TAPS):
                prediction += weights[tap] * output[index - uint64(tap + 1)]
            output[index] = (prediction >> shift) + (code >> 1 ^ -(code & 1))
    return position
