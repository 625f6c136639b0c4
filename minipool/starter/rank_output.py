"""Where a world's output goes: into the job's own files, or back to `minipool mpiexec`."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable

from minipool.mpi.verdict import TAIL_BYTES
from minipool.protocol.starter import Account
from minipool.starter.diagnosis import peek
from minipool.starter.loop import Loop
from minipool.starter.pipes import Inlet
from minipool.starter.spawn import Launch, Stream, enter, open_stream, rights_of, uses_fifo

MAX_UNTAKEN_BYTES = 512 * 1024  # from each node, on its way to `minipool mpiexec`


class RankOutput(ABC):
    def __init__(self, loop: Loop, account: Account | None) -> None:
        self._loop, self._account = loop, account
        self._inlets: list[Inlet] = []

    @abstractmethod
    def streams(self, lent: list[int]) -> tuple[Stream, Stream, Callable[[], bytes]]:
        """For one process: stdout, stderr, and a call that drains them and gives stderr's tail.

        The caller closes the descriptors added to `lent` once it has spawned the process.
        """

    def taken(self, size: int) -> None:  # noqa: B027 (only forwarded output has a reader)
        """This much of what was forwarded has reached its reader."""

    def close(self) -> None:
        for inlet in self._inlets:
            inlet.drain()
            inlet.close()

    def _pipe(self, on_data: Callable[[bytes], None], lent: list[int]) -> Inlet:
        inlet, end = Inlet.pipe(self._loop, on_data, self._account)
        self._inlets.append(inlet)
        lent.append(end)
        return inlet


class FileOutput(RankOutput):
    """Stderr passes through the starter, so that each rank's last lines are known to be its own.

    It does not for a FIFO, nor where `ordered` output shares one file with it.
    """

    def __init__(self, loop: Loop, launch: Launch, ordered: bool) -> None:
        super().__init__(loop, launch.account)
        self._launch = launch
        _, stdout, stderr = launch.streams
        self._direct = uses_fifo(launch) or (ordered and stderr is not None and stdout == stderr)
        self._file: int | None = None
        if isinstance(stderr, str) and not self._direct:
            try:
                with rights_of(launch.account):
                    enter(launch.directory)
                    self._file = open_stream(2, stderr, append=True)
            finally:
                os.chdir("/")
            os.set_blocking(self._file, False)

    def streams(self, lent: list[int]) -> tuple[Stream, Stream, Callable[[], bytes]]:
        _, stdout, stderr = self._launch.streams
        if self._direct:
            return stdout, stderr, self._file_tail
        inlet = self._pipe(self._write, lent)
        return stdout, lent[-1], inlet.drained_tail

    def close(self) -> None:
        super().close()
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _write(self, data: bytes) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # a full disk loses it, as it would without us
                os.write(self._file, data)

    def _file_tail(self) -> bytes:
        path = os.path.join(self._launch.directory, str(self._launch.streams[2]))
        with contextlib.suppress(OSError), rights_of(self._launch.account):
            return peek(path, max(0, os.path.getsize(path) - TAIL_BYTES), TAIL_BYTES)
        return b""


class ForwardedOutput(RankOutput):
    """Ranks that write faster than `minipool mpiexec` takes it are made to wait."""

    def __init__(
        self, loop: Loop, account: Account | None, forward: Callable[[int, bytes], None]
    ) -> None:
        super().__init__(loop, account)
        self._forward = forward
        self._untaken = 0

    def streams(self, lent: list[int]) -> tuple[Stream, Stream, Callable[[], bytes]]:
        stdout = self._pipe(lambda data: self._send(1, data), lent)
        stderr = self._pipe(lambda data: self._send(2, data), lent)

        def tail() -> bytes:
            stdout.drain()
            stderr.drain()
            return stderr.tail

        return lent[-2], lent[-1], tail

    def taken(self, size: int) -> None:
        self._count(-size)

    def _send(self, descriptor: int, data: bytes) -> None:
        self._forward(descriptor, data)
        self._count(len(data))

    def _count(self, size: int) -> None:
        was_full = self._untaken > MAX_UNTAKEN_BYTES
        self._untaken += size
        if (self._untaken > MAX_UNTAKEN_BYTES) != was_full:
            for inlet in self._inlets:
                inlet.pause(not was_full)
