"""The head's disk: the queue in a real SQLite, user logs, and the spool."""

import errno
import sqlite3
from collections.abc import Callable
from typing import Any

from minipool.daemons.schedd.model.actions import AppendLog, SaveJobs
from minipool.daemons.schedd.storage.database import QueueReader, open_database
from minipool.daemons.schedd.storage.store import Store
from minipool.protocol.ids import JobId
from tests.sim.world import Process, Violation, World

RESERVE_PIECES = 40
FLUSH_SECONDS = 0.5
CORRUPT = -1

# The steps that each node's part has saved, by checkpoint name.
Checkpoints = dict[str, dict[int, int]]


class LogFile:
    def __init__(self) -> None:
        self.text = b""
        self.durable = 0  # bytes that would survive a power cut
        self.committed = b""  # what it should come to hold


class Disk:
    def __init__(self, world: World) -> None:
        self.world = world
        self.connection = open_database(":memory:")
        self.reader = QueueReader(self.connection)
        self.logs: dict[str, LogFile] = {}
        self.spool: dict[JobId, Checkpoints] = {}
        self.outputs: dict[tuple[JobId, int], int] = {}  # the attempt that wrote each node's
        self.full = False
        self.room = 0  # commits that still fit, while it is full
        self.reserve = RESERVE_PIECES

    def log(self, path: str) -> LogFile:
        return self.logs.get(path) or self.logs.setdefault(path, LogFile())

    def lose_power(self) -> None:
        for log in self.logs.values():
            log.text = log.text[: self.world.random.randint(log.durable, len(log.text))]

    def refill(self) -> bool:
        if not self.full:
            self.reserve = RESERVE_PIECES
        return self.reserve == RESERVE_PIECES

    def give_piece(self) -> bool:
        if not self.reserve:
            return False
        self.reserve, self.room = self.reserve - 1, self.room + 1
        return True


class CrashingStore(Store):
    """The real store, which its schedd may not survive the commits of."""

    def __init__(self, disk: Disk, schedd: Process, on_commit: Callable[[list[JobId]], None]):
        super().__init__(disk.connection)
        self._disk, self._schedd, self._on_commit = disk, schedd, on_commit
        self._jobs: list[JobId] = []
        self.events: list[AppendLog] = []  # of this turn

    def apply(self, action: Any) -> bool:
        if type(action) is SaveJobs:
            self._jobs += (JobId(cluster, proc) for cluster, proc, *_ in action.rows)
        return super().apply(action)

    def commit(self) -> None:
        disk, jobs, self._jobs = self._disk, self._jobs, []
        if not self.connection.in_transaction:
            return
        if disk.full:
            if not disk.room:
                raise sqlite3.OperationalError("database or disk is full")
            disk.room -= 1
        self._schedd.crash_point("before a commit")
        super().commit()
        while self.events:
            event = self.events.pop(0)
            disk.log(event.path).committed += event.text.encode()
        self._on_commit(jobs)
        self._schedd.crash_point("after a commit")


class Logs:
    """One schedd's handle on the user logs. An append may be cut short at any byte."""

    def __init__(self, disk: Disk, schedd: Process) -> None:
        self._disk, self._schedd = disk, schedd
        self._unflushed: dict[str, LogFile] = {}
        self.flushing = False

    def size(self, owner: str, path: str) -> int:
        return len(self._disk.log(path).text)

    def read(self, owner: str, path: str, start: int, length: int) -> bytes:
        return self._disk.log(path).text[start : start + length]

    def append(self, owner: str, path: str, text: bytes) -> None:
        disk = self._disk
        log = self._unflushed[path] = disk.log(path)
        if not log.committed.startswith(text, len(log.text)):
            raise Violation(f"{path} got text that is repeated, torn or not committed: {text!r}")
        cut = disk.world.random.randint(0, len(text))
        log.text += text[:cut]
        if disk.full and text[cut:]:
            raise OSError(errno.ENOSPC, "No space left on device")
        self._schedd.crash_point("in the middle of a log event")
        log.text += text[cut:]

    def start_flush(self) -> None:
        sizes = [(log, len(log.text)) for log in self._unflushed.values()]
        self._unflushed, self.flushing = {}, True

        def finish() -> None:
            self.flushing = False
            for log, size in sizes if self._schedd.alive else ():
                log.durable = size

        self._schedd.host.after(FLUSH_SECONDS, finish)
