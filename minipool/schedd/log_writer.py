"""Writes user logs so that every event appears exactly once, whenever the schedd dies.

An event is committed with the change that it reports, along with the log's length at that moment.
It is appended after the commit, and forgotten once the log has reached the disk. After a crash,
what is still remembered is looked for from that length on, and appended only if it is missing.
"""

import contextlib
import errno
import logging
import os
import stat
import threading
from typing import NamedTuple

from minipool.net.rights import acting_as
from minipool.schedd.actions import AppendLog
from minipool.schedd.store import Store

# With more logs than this to flush, one sync() is cheaper than a descriptor for each.
MAX_OPEN_LOGS = 64
# Other writers may share a log, so an event need not be exactly where the log ended.
SEARCH_SLACK_BYTES = 1024 * 1024
PASSING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE)

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    id: int
    owner: str
    path: str
    start: int
    text: bytes


class LogWriter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._staged: list[Entry] = []
        self._written: list[int] = []
        self._open: dict[tuple[str, str], int] = {}
        self._overflowed = False
        self._flushing: tuple[threading.Thread, list[int]] | None = None
        # Entries that may be partly written, by log, in order. Newer ones wait behind them.
        self._doubtful: dict[str, list[Entry]] = {}
        for row in store.connection.execute("SELECT * FROM unsynced_events ORDER BY id"):
            entry = Entry(*row)
            self._doubtful.setdefault(entry.path, []).append(entry)
        self._retry()

    @property
    def busy(self) -> bool:
        return bool(self._written or self._doubtful or self._flushing)

    def stage(self, action: AppendLog) -> None:
        """Before the commit."""
        owner, path, text = action.owner, action.path, action.text.encode()
        start = 0
        with contextlib.suppress(OSError, ValueError), acting_as(owner):
            start = os.stat(path).st_size
        sql = "INSERT INTO unsynced_events VALUES (NULL, ?, ?, ?, ?)"
        number = self._store.write(sql, (owner, path, start, text)).lastrowid or 0
        self._staged.append(Entry(number, owner, path, start, text))

    def write_staged(self) -> None:
        """After the commit."""
        staged, self._staged = self._staged, []
        for entry in staged:
            if entry.path in self._doubtful or not self._append(entry, doubtful=False):
                self._doubtful.setdefault(entry.path, []).append(entry)

    def tend(self) -> None:
        """Call now and then: forgets what has reached the disk, and starts flushing the rest."""
        self._retry()
        if self._flushing is not None:
            thread, numbers = self._flushing
            if thread.is_alive():
                return
            self._flushing = None
            for number in numbers:
                self._store.write("DELETE FROM unsynced_events WHERE id = ?", (number,))
            self._store.commit()
        if self._written:
            thread = threading.Thread(
                target=_flush, args=([*self._open.values()], self._overflowed)
            )
            self._flushing = (thread, self._written)
            self._written, self._open, self._overflowed = [], {}, False
            thread.start()

    def close(self) -> None:
        self.tend()
        while self._flushing is not None:
            self._flushing[0].join()
            self.tend()

    def _retry(self) -> None:
        for path, entries in list(self._doubtful.items()):
            done = 0
            position = 0
            for entry in entries:
                entry = entry._replace(start=max(entry.start, position))
                if not self._append(entry, doubtful=True):
                    entries[done] = entry
                    break
                done, position = done + 1, entry.start + len(entry.text)
            del entries[:done]
            if not entries:
                del self._doubtful[path]

    def _append(self, entry: Entry, doubtful: bool) -> bool:
        """False if it is worth trying again. A log that the user has spoilt is given up."""
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
        try:
            with acting_as(entry.owner):
                descriptor = os.open(entry.path, flags, 0o666)
            try:
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    text = _missing_part(descriptor, entry) if doubtful else entry.text
                    while text:
                        text = text[os.write(descriptor, text) :]
            finally:
                self._keep_for_flush(entry, descriptor)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in PASSING_ERRORS:
                return False
            log.info("Cannot write the user log %s: %s", entry.path, error)
        self._written.append(entry.id)
        return True

    def _keep_for_flush(self, entry: Entry, descriptor: int) -> None:
        key = (entry.owner, entry.path)
        if key in self._open:
            os.close(self._open.pop(key))
        if len(self._open) < MAX_OPEN_LOGS:
            self._open[key] = descriptor
        else:
            self._overflowed = True
            os.close(descriptor)


def _missing_part(descriptor: int, entry: Entry) -> bytes:
    text = entry.text
    if os.pread(descriptor, len(text), entry.start) == text:
        return b""
    found = os.pread(descriptor, len(text) + SEARCH_SLACK_BYTES, entry.start)
    if text in found:
        return b""
    return text[len(found) :] if text.startswith(found) else text


def _flush(descriptors: list[int], everything: bool) -> None:
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            os.fsync(descriptor)
        os.close(descriptor)
    if everything:
        os.sync()
