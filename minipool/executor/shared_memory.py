"""Large buffers between a client and the workers on its host.

They lie in the client's anonymous memory files, which a worker opens as /proc/PID/fd/N. So only
the client's own account can, and nothing is left when processes are killed. A worker that cannot
open them gets its buffers through the stream channel.
"""

import contextlib
import mmap
import os
import resource
import sys
import weakref

from minipool.executor.parts import Buffer, allocate

PIECE_BYTES = 4 * 1024 * 1024  # the client reads one while the runner writes the next
REGION_BYTES = 1 << 40  # of the outbox, which is sparse
REGIONS = 1 << 22


def memory_file(owner: object, name: str = "minipool") -> int | None:
    """A descriptor that lasts as long as `owner`. None if the program cannot spare one."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):  # some builds of Python lack it
            descriptor = os.memfd_create(name)
            if _is_spare(descriptor):
                weakref.finalize(owner, os.close, descriptor).atexit = False
                return descriptor
            os.close(descriptor)
    return None


def _is_spare(descriptor: int) -> bool:
    """A new descriptor has the lowest free number, which tells how many are in use."""
    return descriptor < min(512, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


def write(descriptor: int, buffer: Buffer, offset: int = 0) -> None:
    view, done = memoryview(buffer), 0
    while done < len(view):
        done += os.pwrite(descriptor, view[done:], offset + done)


def read_into(descriptor: int, room: memoryview, offset: int = 0) -> memoryview:
    done = 0
    while done < len(room):
        if not (count := os.preadv(descriptor, [room[done:]], offset + done)):
            raise EOFError("a buffer in shared memory is cut short")
        done += count
    return room


class Outbox:
    """The client's file for large results. Each runner writes into a region of its own."""

    def __init__(self) -> None:
        name = f"minipool-{os.urandom(8).hex()}"
        self._descriptor = memory_file(self, name)
        self._regions = 0
        self.address = (os.getpid(), self._descriptor, name)

    def reserve(self, count: int) -> int:
        """The number of the first of `count` regions."""
        self._regions += count
        return self._regions - count

    def take(self, offset: int, room: memoryview) -> None:
        """Moves a piece out, since until it is freed it counts as its worker's memory."""
        assert self._descriptor is not None
        read_into(self._descriptor, room, offset)
        with mmap.mmap(self._descriptor, len(room), offset=offset) as place:
            place.madvise(mmap.MADV_REMOVE)


class ClientMemory:
    """A runner's way to its client's files, if it `is_shared`."""

    def __init__(self, pid: int, descriptor: int | None, name: str, region: int) -> None:
        self._folder = f"/proc/{pid}/fd"
        self._outbox: int | None = None
        self._start, self._used = region % REGIONS * REGION_BYTES, 0
        with contextlib.suppress(OSError):
            if name in os.readlink(path := f"{self._folder}/{descriptor}"):
                self._outbox = os.open(path, os.O_RDWR)
        self.is_shared = self._outbox is not None

    def get(self, number: int, size: int) -> memoryview:
        """An argument's buffer. Only the pages that the function changes are copied."""
        with open(f"{self._folder}/{number}", "rb", buffering=0) as file:
            if not _is_spare(file.fileno()):  # a mapping keeps a descriptor
                return read_into(file.fileno(), allocate(size))
            return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY))

    def put(self, buffer: Buffer) -> tuple[int, int] | None:
        """Writes a piece of a result into the outbox, and gives its place if it could."""
        if self._outbox is None:
            return None
        room = -(-len(buffer) // mmap.PAGESIZE) * mmap.PAGESIZE
        offset = self._used if self._used + room <= REGION_BYTES else 0
        try:
            write(self._outbox, buffer, self._start + offset)
        except OSError:  # as under `ulimit -f`
            return None
        self._used = offset + room
        return self._start + offset, len(buffer)
