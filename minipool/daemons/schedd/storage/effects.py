"""Performs a turn's actions: the commit first, then whatever touches files.

A commit that finds the disk full is made again out of the reserve. Until the reserve is whole
again the core is told to take no new work, so what is left goes to results and removals.
"""

import sqlite3
from collections.abc import Callable
from typing import Protocol

from minipool.daemons.schedd.model.actions import (
    Action,
    AppendLog,
    DiskState,
    FileAction,
    FinishCluster,
    FlushLogs,
    StoreAction,
)
from minipool.daemons.schedd.storage.log_writer import LogEntry, Logs, LogWriter
from minipool.daemons.schedd.storage.store import Store
from minipool.runtime.core.context import Context, Timer

FLUSH_SECONDS = 1.0


class DiskReserve(Protocol):
    def refill(self) -> bool: ...

    def give_piece(self) -> bool: ...


class Effects:
    def __init__(
        self,
        ctx: Context[Action],
        store: Store,
        logs: Logs,
        reserve: DiskReserve,
        perform_on_files: Callable[[FileAction], None],
        tell_core: Callable[[DiskState], None],
    ) -> None:
        self._ctx, self._store, self._reserve = ctx, store, reserve
        self._perform_on_files, self._tell_core = perform_on_files, tell_core
        self._writer = LogWriter(store, logs)
        self._flush_timer: Timer | None = None
        self._full = False
        self._set_full(not reserve.refill())
        self._flush_later()

    def perform(self, actions: list[Action]) -> None:
        """Performs the actions of a turn. After sqlite3.Error, memory is ahead of the disk."""
        flushed: list[int] = []
        if FlushLogs() in actions:
            flushed = self._writer.advance_flush()
            self._set_full(self._full and not self._reserve.refill())
        while True:
            try:
                entries, later = self._commit(actions, flushed)
                break
            except sqlite3.OperationalError:  # a full disk or quota may show as any I/O error
                if not self._reserve.give_piece():
                    raise
                self._store.roll_back()
                self._set_full(True)
        for entry in entries:
            self._writer.write(entry)
        for action in later:
            self._perform_on_files(action)
        self._flush_later()

    def _commit(
        self, actions: list[Action], flushed: list[int]
    ) -> tuple[list[LogEntry], list[FileAction]]:
        entries: list[LogEntry] = []
        later: list[FileAction] = []
        self._writer.forget(flushed)
        for action in actions:
            if isinstance(action, StoreAction):
                self._store.apply(action)
                if isinstance(action, FinishCluster):
                    later.append(action)
            elif isinstance(action, AppendLog):
                entries.append(self._writer.stage(action))
                if not entries[-1].start:  # now, since a crash would lose the job's umask
                    self._perform_on_files(action)
            elif not isinstance(action, FlushLogs):
                later.append(action)
        self._store.commit()
        return entries, later

    def _set_full(self, full: bool) -> None:
        if full != self._full:
            self._full = full
            self._tell_core(DiskState(full))

    def _flush_later(self) -> None:
        if (self._writer.busy or self._full) and not (
            self._flush_timer and self._flush_timer.pending
        ):
            self._flush_timer = self._ctx.after(FLUSH_SECONDS, lambda: self._ctx.act(FlushLogs()))
