"""Audio files that lie inside a shard: a tar archive or a Parquet file. A process keeps its shards open."""

import io
import os
import threading
import zlib
from collections import OrderedDict
from contextlib import suppress
from typing import Any, BinaryIO, cast

from asr.core.errors import InputError
from asr.core.records import ByteRange, ParquetCell

MOST_OPEN = 640  # more than training reads at a time
SPARE_DESCRIPTORS = 128
LARGE_MEMBER = 4 << 20  # bytes; a segment of a longer recording is read without the rest
READ_AHEAD_BLOCK = 8 << 20
READ_AHEAD_STEP = 128 << 10  # Linux may ignore what one request asks beyond this
ROW_GROUP_BYTES = 384 << 20  # of compressed Parquet files, kept in each process once they are unpacked


def read_member(path: str, member: ByteRange | ParquetCell) -> bytes:
    """The bytes of one audio file. They are checked, so a shard that has changed cannot give another's audio."""
    if isinstance(member, ParquetCell):
        data = _shards.cell(path, member)
    else:
        data = _shards.read(path, member.offset, member.size)
    if member.checksum is not None and zlib.crc32(data) != member.checksum:
        raise InputError(f"cannot read {path}: the shard is damaged, or has changed since it was prepared")
    return data


def open_member(path: str, member: ByteRange | ParquetCell, whole: bool) -> BinaryIO:
    """As a file. Unless the `whole` is wanted, a large one is read only where it is needed, and so is not checked."""
    if isinstance(member, ByteRange) and member.size > LARGE_MEMBER and not whole:
        return cast(BinaryIO, _Window(path, member))
    return io.BytesIO(read_member(path, member))


def read_ahead(path: str, member: ByteRange) -> None:
    """Have the system fetch the long block around `member` in the background, for all processes of this machine."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # reading it will name the cause
            _shards.read_ahead(path, member.offset // READ_AHEAD_BLOCK)


def close_shards() -> None:
    """For a process that goes on after the files may have been replaced."""
    global _shards
    _shards = _OpenShards()


class _Shard:
    def __init__(self, path: str) -> None:
        self.descriptor = -1
        self.fetched: set[int] = set()  # blocks
        # A pipe in the file's place must not make this wait.
        self.descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))

    def __del__(self, close: Any = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)


class _OpenShards:
    """Those used last. Threads take turns."""

    def __init__(self) -> None:
        self._files: OrderedDict[str, _Shard] = OrderedDict()
        self._row_groups: OrderedDict[tuple[str, str, int], Any] = OrderedDict()
        self._turn = threading.Lock()
        allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
        self._most_open = MOST_OPEN if allowed < 0 else min(MOST_OPEN, max(allowed - SPARE_DESCRIPTORS, 1))

    def read(self, path: str, offset: int, size: int) -> bytes:
        try:
            with self._turn:
                descriptor = self._open(path).descriptor
                os.lseek(descriptor, offset, os.SEEK_SET)
                data = os.read(descriptor, size)
                if len(data) < size:  # it may yet be put right
                    del self._files[path]
                    raise InputError(f"cannot read {path}: the shard is truncated")
                return data
        except OSError as error:
            self._files.pop(path, None)
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    def read_ahead(self, path: str, block: int) -> None:
        with self._turn:
            shard = self._open(path)
            if block not in shard.fetched:
                shard.fetched.add(block)
                for offset in range(block * READ_AHEAD_BLOCK, (block + 1) * READ_AHEAD_BLOCK, READ_AHEAD_STEP):
                    os.posix_fadvise(shard.descriptor, offset, READ_AHEAD_STEP, os.POSIX_FADV_WILLNEED)

    def cell(self, path: str, cell: ParquetCell) -> bytes:
        import pyarrow  # few jobs need it, and every one imports this module
        import pyarrow.parquet

        key = path, cell.column, cell.row_group
        try:
            with self._turn:
                if key not in self._row_groups:
                    with pyarrow.parquet.ParquetFile(path) as file:
                        table = file.read_row_group(cell.row_group, [f"{cell.column}.bytes"], use_threads=False)
                    while self._row_groups and self._held_bytes() + table.nbytes > ROW_GROUP_BYTES:
                        self._row_groups.popitem(last=False)
                    self._row_groups[key] = table.flatten().column(0)
                self._row_groups.move_to_end(key)
                return self._row_groups[key][cell.row].as_py() or b""
        except (OSError, pyarrow.ArrowException, IndexError) as error:
            raise InputError(f"cannot read {path}: {error}") from None

    def _held_bytes(self) -> int:
        return sum(group.nbytes for group in self._row_groups.values())

    def _open(self, path: str) -> _Shard:
        if path not in self._files:
            if len(self._files) >= self._most_open:
                self._files.popitem(last=False)
            self._files[path] = _Shard(path)
        self._files.move_to_end(path)
        return self._files[path]


class _Window(io.RawIOBase):
    """A stretch of a shard as a file."""

    def __init__(self, path: str, member: ByteRange) -> None:
        self._path = path
        self._member = member
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._member.size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self._member.size - self._position), 0)
        buffer[:size] = _shards.read(self._path, self._member.offset + self._position, size)
        self._position += size
        return size


_shards = _OpenShards()
if hasattr(os, "register_at_fork"):  # a child would share its parent's place in each file
    os.register_at_fork(after_in_child=close_shards)
