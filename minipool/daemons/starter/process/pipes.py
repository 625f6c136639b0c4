"""The starter's ends of a rank's pipes and PMI socket."""

import contextlib
import os
import sys
from collections.abc import Callable

from minipool.daemons.starter.loop import Loop
from minipool.mpi.verdict import TAIL_BYTES
from minipool.protocol.ids import Account

READ_BYTES = 64 * 1024
MAX_DRAIN_READS = 32  # more than a pipe holds, in case a child of the rank still writes


def job_pipe(account: Account | None) -> tuple[int, int]:
    """A pipe that the job may open again by a name such as /dev/stdout, as only its owner can."""
    readable, writable = os.pipe()
    if account is not None and sys.platform == "linux":
        os.fchown(readable, account.uid, account.gid)
    return readable, writable


class PipeReader:
    """Reads a descriptor as data comes, passes it on, and remembers the last of it."""

    def __init__(self, loop: Loop, descriptor: int, on_data: Callable[[bytes], None]) -> None:
        self.tail = b""
        self._loop = loop
        self._descriptor: int | None = descriptor
        self._on_data = on_data
        os.set_blocking(descriptor, False)
        self.pause(False)

    @classmethod
    def pipe(
        cls, loop: Loop, on_data: Callable[[bytes], None], account: Account | None = None
    ) -> tuple["PipeReader", int]:
        """A reader of a new pipe, and the end for the child, which the caller closes."""
        readable, writable = job_pipe(account)
        return cls(loop, readable, on_data), writable

    def pause(self, paused: bool) -> None:
        if self._descriptor is None:
            return
        if paused:
            self._loop.unwatch(self._descriptor)
        else:
            self._loop.watch(self._descriptor, self._read)

    def write(self, data: bytes) -> None:
        """Answers on a socket. Its peer waits for each answer, so there is always room."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.write(self._descriptor, data)

    def drain(self) -> None:
        for _ in range(MAX_DRAIN_READS):
            if not self._read():
                return

    def drained_tail(self) -> bytes:
        self.drain()
        return self.tail

    def close(self) -> None:
        if self._descriptor is not None:
            self._loop.unwatch(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None

    def _read(self) -> bool:
        if self._descriptor is None:
            return False
        try:
            data = os.read(self._descriptor, READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
            return False
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self._on_data(data)
        return True
