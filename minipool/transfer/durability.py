"""Getting written files onto the disk without holding up the event loop."""

import asyncio
import contextlib
import ctypes
import errno
import os
import stat
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from minipool.system.files import sync

# Past this many files, one flush of their whole file system is cheaper than one each.
SINGLE_FLUSHES = 32
_SYNC_FILE_RANGE_WRITE = 2
# Flushes that wait at the same time share one commit of the file system's journal.
_flushers = ThreadPoolExecutor(16, "flush")
_libc = ctypes.CDLL(None, use_errno=True)


class Unflushed:
    """Open files and directories that are yet to be made durable. It owns their descriptors."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []
        self._devices: set[int] = set()  # of the descriptors past SINGLE_FLUSHES

    def add(self, descriptor: int) -> None:
        if len(self._descriptors) >= SINGLE_FLUSHES:
            if (device := os.fstat(descriptor).st_dev) in self._devices:
                os.close(descriptor)
                return
            self._devices.add(device)
        self._descriptors.append(descriptor)

    def add_directories(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        for path in paths:
            with contextlib.suppress(PermissionError):  # a drop box can be written but not read
                self.add(os.open(path, os.O_RDONLY | os.O_DIRECTORY))

    async def flush(self) -> None:
        descriptors, whole = self._descriptors, bool(self._devices)
        self._descriptors, self._devices = [], set()
        if descriptors:
            await asyncio.get_running_loop().run_in_executor(_flushers, _flush, descriptors, whole)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def start_writing(descriptor: int, offset: int, length: int) -> None:
    """Has the disk work while more bytes arrive, so that little is left for the flush."""
    if sys.platform == "linux":
        span = ctypes.c_int64(offset), ctypes.c_int64(length)
        _libc.sync_file_range(descriptor, *span, _SYNC_FILE_RANGE_WRITE)


def _flush(descriptors: list[int], whole: bool) -> None:
    try:
        if whole:
            for descriptor in {os.fstat(each).st_dev: each for each in descriptors}.values():
                _flush_file_system(descriptor)
        else:
            for descriptor in descriptors:
                _flush_one(descriptor)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _flush_one(descriptor: int) -> None:
    try:
        sync(descriptor)
    except OSError as error:  # some file systems cannot sync a folder
        if error.errno != errno.EINVAL or not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise


def _flush_file_system(descriptor: int) -> None:
    if sys.platform != "linux":
        os.sync()
    elif _libc.syncfs(descriptor) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
