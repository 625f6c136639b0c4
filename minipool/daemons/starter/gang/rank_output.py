"""Where a job's processes write: into the job's own files, or back to `minipool mpiexec`."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from minipool.daemons.starter.loop import Loop
from minipool.daemons.starter.process import spawn
from minipool.daemons.starter.process.pipes import PipeReader
from minipool.daemons.starter.process.spawn import Launch, Stream
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault
from minipool.protocol.ids import Account
from minipool.protocol.starter import Gang
from minipool.system.files import write_all
from minipool.system.rights import rights_of

MAX_UNTAKEN_BYTES = 512 * 1024  # from each node, on its way to `minipool mpiexec`


class RankOutput(ABC):
    def __init__(self, loop: Loop, account: Account | None) -> None:
        self._loop, self._account = loop, account
        self._readers: list[PipeReader] = []

    @abstractmethod
    def streams(self, child_ends: list[int]) -> tuple[Stream, Stream, Callable[[], bytes]]:
        """For one process: stdout, stderr, and a call that drains them and gives stderr's tail.

        The caller closes the descriptors added to `child_ends` once it has spawned the process.
        """

    def latest(self) -> bytes:
        """The last that has been read from each pipe."""
        return b"\n".join(reader.tail for reader in self._readers)

    def taken(self, size: int) -> None:  # noqa: B027 (only forwarded output has a reader)
        """This much of what was forwarded has reached its reader."""

    def drain(self) -> None:
        for reader in self._readers:
            reader.drain()

    def close(self) -> None:
        self.drain()
        for reader in self._readers:
            reader.close()

    def _pipe(self, on_data: Callable[[bytes], None], child_ends: list[int]) -> PipeReader:
        reader, end = PipeReader.pipe(self._loop, on_data, self._account)
        self._readers.append(reader)
        child_ends.append(end)
        return reader


class FileOutput(RankOutput):
    """The job writes to pipes, and the starter to its files. FIFOs and devices are the job's own.

    Given a file itself, `> /dev/stderr` would open that afresh and empty it.
    """

    def __init__(
        self, loop: Loop, launch: Launch, gang: Gang | None, on_fault: Callable[[Fault], None]
    ) -> None:
        super().__init__(loop, launch.account)
        self.fault: Fault | None = None  # some output could not be written
        self._launch, self._gang, self._on_fault = launch, gang, on_fault
        self._files: dict[int, int] = {}  # by the number of the job's descriptor
        try:
            with spawn.acting_for(launch):
                for number, path in enumerate(launch.streams):
                    if number and isinstance(path, str) and not _is_special(path):
                        self._files[number] = spawn.open_stream(number, path, launch.append)
        except spawn.CannotStart:
            self.close()
            raise
        # One pipe keeps the order of the two. An MPI rank's stderr is needed apart, for its tail.
        together = len(self._files) == 2 and os.path.sameopenfile(*self._files.values())
        self._merged = together and not (gang and gang.mpi)

    def streams(self, child_ends: list[int]) -> tuple[Stream, Stream, Callable[[], bytes]]:
        _, stdout, stderr = self._launch.streams
        tail: Callable[[], bytes] = bytes
        if 2 in self._files or (self._gang and stderr is None):
            tail = self._pipe(partial(self._write, 2), child_ends).drained_tail
            stderr = child_ends[-1]
        if self._merged:
            stdout = stderr
        elif 1 in self._files:
            self._pipe(partial(self._write, 1), child_ends)
            stdout = child_ends[-1]
        return stdout, stderr, tail

    def close(self) -> None:
        super().close()
        while self._files:
            number, file = self._files.popitem()
            try:
                os.close(file)
            except OSError as error:  # NFS may report a failed write only now
                self._note(number, error)

    def _write(self, number: int, data: bytes) -> None:
        if number not in self._files or self.fault:
            return
        try:
            with rights_of(self._account):  # root would be let past a quota
                write_all(self._files[number], data)
        except OSError as error:
            fault = self._note(number, error)
            self._loop.after(0, lambda: self._on_fault(fault))

    def _note(self, number: int, error: OSError) -> Fault:
        path = os.path.join(self._launch.directory, str(self._launch.streams[number]))
        message = f"Cannot write the job's output to {path}: {error.strerror}"
        self.fault = self.fault or Fault(Hold.CANNOT_OPEN_OUTPUT, error.errno or 0, message)
        return self.fault


def _is_special(path: str) -> bool:
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:  # opening it makes it, or says what is wrong
        return False
    except ValueError:  # as spawning will
        return True


class ForwardedOutput(RankOutput):
    """Sends output to `minipool mpiexec`. Ranks that write faster than it reads must wait."""

    def __init__(
        self, loop: Loop, account: Account | None, forward: Callable[[int, bytes], None]
    ) -> None:
        super().__init__(loop, account)
        self._forward = forward
        self._untaken = 0

    def streams(self, child_ends: list[int]) -> tuple[Stream, Stream, Callable[[], bytes]]:
        stdout = self._pipe(lambda data: self._send(1, data), child_ends)
        stderr = self._pipe(lambda data: self._send(2, data), child_ends)

        def tail() -> bytes:
            stdout.drain()
            return stderr.drained_tail()

        return child_ends[-2], child_ends[-1], tail

    def taken(self, size: int) -> None:
        self._count(-size)

    def _send(self, descriptor: int, data: bytes) -> None:
        self._forward(descriptor, data)
        self._count(len(data))

    def _count(self, size: int) -> None:
        was_full = self._untaken > MAX_UNTAKEN_BYTES
        self._untaken += size
        if (self._untaken > MAX_UNTAKEN_BYTES) != was_full:
            for reader in self._readers:
                reader.pause(not was_full)
