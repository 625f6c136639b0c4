"""Writes user logs so that every event appears exactly once, whenever the schedd dies.

An event is committed with the change that it reports, along with the log's length at that moment.
It is appended after the commit, and forgotten once the log has reached the disk. After a crash,
what is still remembered is looked for from that length on, and appended only if it is missing.
"""

import errno
import logging
from itertools import groupby
from typing import NamedTuple

from minipool.daemons.schedd.model.actions import AppendLog
from minipool.daemons.schedd.storage.log_files import LogFiles
from minipool.daemons.schedd.storage.store import Store

# Other writers may share a log, so an event need not be exactly where the log ended.
SEARCH_SLACK_BYTES = 1024 * 1024
TRANSIENT_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE)
TEXT_END, XML_END = b"\n...\n", b"\n</c>\n"  # of an event

log = logging.getLogger(__name__)


class LogEntry(NamedTuple):
    id: int
    owner: str
    path: str
    start: int
    text: bytes


class LogWriter:
    def __init__(self, store: Store, logs: LogFiles) -> None:
        self._store, self._logs = store, logs
        self._written: list[int] = []
        self._flushing: list[int] = []
        # Entries that may be partly written, by log, in order. Newer ones wait behind them.
        self._unverified: dict[str, list[LogEntry]] = {}
        for row in store.connection.execute("SELECT * FROM unsynced_events ORDER BY id"):
            entry = LogEntry(*row)
            self._unverified.setdefault(entry.path, []).append(entry)
        self._retry()

    @property
    def busy(self) -> bool:
        return bool(self._written or self._unverified or self._flushing)

    def stage(self, action: AppendLog) -> LogEntry:
        """Stores events with the length of their log, before the commit."""
        row = (action.owner, action.path, self._logs.size(*action[:2]), action.text.encode())
        cursor = self._store.write("INSERT INTO unsynced_events VALUES (NULL, ?, ?, ?, ?)", row)
        return LogEntry(cursor.lastrowid or 0, *row)

    def write(self, entry: LogEntry) -> None:
        """Appends stored events to their log, after the commit."""
        if entry.path in self._unverified or not self._append(entry, verify=False):
            self._unverified.setdefault(entry.path, []).append(entry)

    def advance_flush(self) -> list[int]:
        """Starts flushing what is new, and returns what has reached the disk."""
        self._retry()
        if self._logs.flushing:
            return []
        flushed, self._flushing, self._written = self._flushing, self._written, []
        if self._flushing:
            self._logs.start_flush()
        return flushed

    def forget(self, flushed: list[int]) -> None:
        """Deletes the stored events that have reached the disk, before a commit."""
        # By runs of consecutive ids, as a slow flush of many logs leaves hundreds of thousands.
        for _, run in groupby(enumerate(flushed), lambda pair: pair[1] - pair[0]):
            pairs = list(run)
            ends = pairs[0][1], pairs[-1][1]
            self._store.write("DELETE FROM unsynced_events WHERE id BETWEEN ? AND ?", ends)

    def _retry(self) -> None:
        for path, entries in list(self._unverified.items()):
            done = position = 0
            for entry in entries:
                entry = entry._replace(start=max(entry.start, position))
                if not self._append(entry, verify=True):
                    entries[done] = entry
                    break
                done, position = done + 1, entry.start + len(entry.text)
            del entries[:done]
            if not entries:
                del self._unverified[path]

    def _append(self, entry: LogEntry, verify: bool) -> bool:
        """Appends to a log, and is False if it is worth trying again. A spoilt log is given up."""
        try:
            text = self._missing_part(entry) if verify else entry.text
            self._logs.append(entry.owner, entry.path, text)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in TRANSIENT_ERRORS:
                return False
            log.info("Cannot write the user log %r: %s", entry.path, error)
        self._written.append(entry.id)
        return True

    def _missing_part(self, entry: LogEntry) -> bytes:
        _, owner, path, start, text = entry
        if self._logs.read(owner, path, start, len(text)) == text:
            return b""
        ending = XML_END if text.endswith(XML_END) else TEXT_END
        begins = min(start, len(ending))  # `start` may itself lie within an event's last line
        found = self._logs.read(owner, path, start - begins, len(text) + SEARCH_SLACK_BYTES)
        if found.find(text, begins) >= 0:
            return b""
        if len(found) <= begins:
            return text
        # A write that was cut short begins where an event ends, and ends the log.
        while not text.startswith(memoryview(found)[begins:]):
            if (end := found.find(ending, max(0, begins + 1 - len(ending)))) < 0:
                return text
            begins = end + len(ending)
        return text[len(found) - begins :]
