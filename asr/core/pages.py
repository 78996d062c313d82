"""Giving a discarded weight's memory back to the system, on Linux."""

import ctypes
import mmap
import sys
from pathlib import Path

from torch import Tensor


def release_mapped(tensor: Tensor) -> None:
    """If `tensor` lies in a mapped file, drop its pages, with any change made to them.

    Once read, they would count as this process's memory for as long as any other weight of that file is in use.
    """
    start = -(-tensor.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    end = (tensor.data_ptr() + tensor.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and start < end and any(start in span and end - 1 in span for span in _mapped_files()):
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


def release_freed() -> None:
    """The C library keeps freed memory for later, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _mapped_files() -> list[range]:
    """The addresses of each private, writable mapping of a file."""
    spans = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if b" rw-p " in line:
            addresses, _, _, _, inode, *_ = line.split()
            first, last = addresses.split(b"-")
            spans += [range(int(first, 16), int(last, 16))] if int(inode) else []
    return spans
