"""Giving a discarded weight's memory back to the system, on Linux."""

import ctypes
import mmap
import sys
from pathlib import Path

from torch import Tensor


class MappedFiles:
    """The files that this process has mapped privately by now. It serves only tensors that exist already."""

    def __init__(self) -> None:
        self.spans: list[range] = []
        for line in Path("/proc/self/maps").read_bytes().splitlines() if sys.platform == "linux" else ():
            addresses, access, _, _, inode, *_ = line.split()
            if access == b"rw-p" and int(inode):
                first, last = addresses.split(b"-")
                self.spans.append(range(int(first, 16), int(last, 16)))

    def release(self, tensor: Tensor) -> None:
        """If `tensor` lies in one of them, drop its pages, with any change made to them.

        Once read, they would count as this process's memory for as long as any other weight of that file is in use.
        """
        start = -(-tensor.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        end = (tensor.data_ptr() + tensor.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
        if start < end and any(start in span and end - 1 in span for span in self.spans):
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


def release_freed() -> None:
    """The C library keeps freed memory for later, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
