"""Large buffers between a client and the workers on its host.

They lie in the client's anonymous memory files, which a worker opens as /proc/PID/fd/N. So only
the client's own account can, and nothing is left when processes are killed. A worker that cannot
open them gets its buffers through the stream channel.

Writing to new pages takes three times as long as to old ones, so both directions reuse theirs.
"""

import contextlib
import fcntl
import mmap
import os
import resource
import sys
import time
import weakref
from collections import deque

from minipool.executor.parts import Buffer, allocate

UNUSED_SECONDS = 2.0  # for which an argument's file is kept, for another
# The outbox is sparse, with a region for each runner: a page of flags that say which of its slots
# are full, those slots, and then room for the pieces that find none empty.
PIECE_BYTES = 2 * 1024 * 1024  # the client reads one while the runner writes the next
SLOTS = 4
REGION_BYTES = 1 << 40
REGIONS = 1 << 22
_SLOTS_END = (1 + SLOTS) * PIECE_BYTES


class MemoryFile:
    """Raises OSError where there are none, or if the program cannot spare a descriptor."""

    def __init__(self, name: str = "minipool") -> None:
        if sys.platform != "linux" or not hasattr(os, "memfd_create"):
            raise OSError("no memory files")
        self.pid, self.descriptor = os.getpid(), os.memfd_create(name)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        if not _is_spare(self.descriptor):
            raise OSError("too many open files")


def _is_spare(descriptor: int) -> bool:
    """A new descriptor has the lowest free number, which tells how many are in use."""
    return descriptor < min(512, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


_unused: deque[tuple[MemoryFile, float]] = deque(maxlen=2)  # and since when


def store(buffer: Buffer, owner: object) -> MemoryFile | None:
    """A file with a copy of an argument, which stays unchanged as long as `owner` lasts."""
    try:
        file = _take_unused() or MemoryFile()
        os.ftruncate(file.descriptor, len(buffer))
        _write(file.descriptor, buffer)
    except OSError:  # also under `ulimit -f`
        return None
    weakref.finalize(owner, lambda: _unused.append((file, time.monotonic()))).atexit = False
    return file


def _take_unused() -> MemoryFile | None:
    """One that no runner still has mapped, as it may if a call has kept its argument."""
    with contextlib.suppress(IndexError):
        for _ in range(len(_unused)):
            file, _ = entry = _unused.popleft()
            with contextlib.suppress(BlockingIOError):
                if file.pid == os.getpid():  # and not a forked child's view of it
                    fcntl.flock(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    fcntl.flock(file.descriptor, fcntl.LOCK_UN)
                    return file
            _unused.append(entry)
    return None


def free_unused(seconds: float = UNUSED_SECONDS) -> None:
    with contextlib.suppress(IndexError):
        while _unused[0][1] <= time.monotonic() - seconds:
            _unused.popleft()


class Outbox:
    """The client's file for large results."""

    def __init__(self) -> None:
        name = f"minipool-{os.urandom(8).hex()}"
        self._regions, self._descriptor = 0, -1
        with contextlib.suppress(OSError):
            self._file = MemoryFile(name)
            os.ftruncate(self._file.descriptor, REGIONS * REGION_BYTES)
            self._descriptor = self._file.descriptor
        self.address = (os.getpid(), self._descriptor, name)

    def reserve(self, count: int) -> range:
        self._regions += count
        return range(self._regions - count, self._regions)

    def release(self, regions: range) -> None:
        for region in regions if self._descriptor >= 0 else ():
            self._free(region % REGIONS * REGION_BYTES, _SLOTS_END)

    def take(self, offset: int, room: memoryview) -> None:
        """Moves a piece out, since until it is freed it counts as its worker's memory."""
        _read_into(self._descriptor, room, offset)
        if (within := offset % REGION_BYTES) < _SLOTS_END:
            os.pwrite(self._descriptor, b"\0", offset - within + within // PIECE_BYTES - 1)
        else:
            self._free(offset, PIECE_BYTES)

    def _free(self, offset: int, size: int) -> None:
        with mmap.mmap(self._descriptor, size, offset=offset) as place:
            place.madvise(mmap.MADV_REMOVE)


class ClientMemory:
    """A runner's way to its client's files, if it `is_shared`."""

    def __init__(self, pid: int, descriptor: int, name: str, region: int) -> None:
        self._folder = f"/proc/{pid}/fd"
        self._start, self._next = region % REGIONS * REGION_BYTES, _SLOTS_END
        self.is_shared = False
        with contextlib.suppress(OSError):
            if name in os.readlink(path := f"{self._folder}/{descriptor}"):
                self._outbox, self.is_shared = os.open(path, os.O_RDWR), True

    def get(self, number: int, size: int) -> memoryview:
        """An argument's buffer. Only the pages that the function changes are copied."""
        with open(f"{self._folder}/{number}", "rb", buffering=0) as file:
            if not _is_spare(file.fileno()):  # a mapping keeps a descriptor
                return _read_into(file.fileno(), allocate(size))
            fcntl.flock(file, fcntl.LOCK_SH)  # and with that, this lock
            return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY))

    def put(self, piece: Buffer) -> tuple[int, int] | None:
        """Writes a piece of a result into the outbox, and gives its place if it could."""
        if not self.is_shared:
            return None
        slot = os.pread(self._outbox, SLOTS, self._start).find(0)
        offset = self._start + ((1 + slot) * PIECE_BYTES if slot >= 0 else self._next)
        try:
            _write(self._outbox, piece, offset)
        except OSError:  # as under `ulimit -f`
            return None
        if slot >= 0:
            os.pwrite(self._outbox, b"\1", self._start + slot)
        else:
            self._next = max((self._next + PIECE_BYTES) % REGION_BYTES, _SLOTS_END)
        return offset, len(piece)


def _write(descriptor: int, buffer: Buffer, offset: int = 0) -> None:
    view, done = memoryview(buffer), 0
    while done < len(view):
        done += os.pwrite(descriptor, view[done:], offset + done)


def _read_into(descriptor: int, room: memoryview, offset: int = 0) -> memoryview:
    done = 0
    while done < len(room):
        if not (count := os.preadv(descriptor, [room[done:]], offset + done)):
            raise EOFError("a buffer in shared memory is cut short")
        done += count
    return room
