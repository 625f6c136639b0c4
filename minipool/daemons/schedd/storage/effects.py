"""Performs a turn's actions: the commit first, then whatever touches files.

A commit that finds the disk full is made again out of the reserve. Until the reserve is whole
again the core is told to take no new work, so what is left goes to results and removals.
"""

import sqlite3
from collections.abc import Callable

from minipool.daemons.schedd.model import actions
from minipool.daemons.schedd.storage.log_files import LogFiles
from minipool.daemons.schedd.storage.log_writer import LogEntry, LogWriter
from minipool.daemons.schedd.storage.reserve import ReserveFile
from minipool.daemons.schedd.storage.store import Store
from minipool.runtime.core.context import Context, Timer

FLUSH_SECONDS = 1.0
PRUNE_PAUSE_SECONDS = 0.1


class Effects:
    def __init__(
        self,
        ctx: Context[actions.Action],
        store: Store,
        logs: LogFiles,
        reserve: ReserveFile,
        perform_on_files: Callable[[actions.FileAction], None],
        tell_core: Callable[[actions.DiskState], None],
    ) -> None:
        self._ctx, self._store, self._reserve = ctx, store, reserve
        self._perform_on_files, self._tell_core = perform_on_files, tell_core
        self._writer = LogWriter(store, logs)
        self._flush_timer: Timer | None = None
        self._full = False
        self._set_full(not reserve.refill())
        self._flush_later()

    def perform(self, turn: list[actions.Action]) -> None:
        """Performs the actions of a turn. After sqlite3.Error, memory is ahead of the disk."""
        flushed: list[int] = []
        if actions.FlushLogs() in turn:
            flushed = self._writer.advance_flush()
            self._set_full(self._full and not self._reserve.refill())
        while True:
            try:
                entries, later = self._commit(turn, flushed)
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
        if rest := self._store.unpruned:
            self._store.unpruned = None
            self._ctx.after(PRUNE_PAUSE_SECONDS, lambda: self._ctx.act(rest))

    def _commit(
        self, turn: list[actions.Action], flushed: list[int]
    ) -> tuple[list[LogEntry], list[actions.FileAction]]:
        entries: list[LogEntry] = []
        later: list[actions.FileAction] = []
        self._writer.forget(flushed)
        for action in turn:
            if isinstance(action, actions.StoreAction):
                self._store.apply(action)
                if isinstance(action, actions.FinishCluster):
                    later.append(action)
            elif isinstance(action, actions.AppendLog):
                entries.append(self._writer.stage(action))
                if not entries[-1].start:  # now, since a crash would lose the job's umask
                    self._perform_on_files(action)
            elif not isinstance(action, actions.FlushLogs):
                later.append(action)
        self._store.commit()
        return entries, later

    def _set_full(self, full: bool) -> None:
        if full != self._full:
            self._full = full
            self._tell_core(actions.DiskState(full))

    def _flush_later(self) -> None:
        is_planned = self._flush_timer and self._flush_timer.pending
        if (self._writer.busy or self._full) and not is_planned:
            flush = actions.FlushLogs()
            self._flush_timer = self._ctx.after(FLUSH_SECONDS, lambda: self._ctx.act(flush))
