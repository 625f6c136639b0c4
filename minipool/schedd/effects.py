"""Performs a turn's actions: the commit first, then whatever touches files."""

import contextlib
import logging
import os
import stat
from typing import Any

from minipool.core.context import Context, Timer
from minipool.home import Home
from minipool.net.rights import acting_as
from minipool.protocol.wire import MAX_READ_BYTES
from minipool.schedd.actions import AppendLog, ClearSpool, EmptyFiles, PruneCheckpoints, ReadFile
from minipool.schedd.log_writer import LogWriter
from minipool.schedd.store import Store
from minipool.transfer import spool

TEND_LOGS_SECONDS = 1.0
NEVER_BLOCK = os.O_NONBLOCK | os.O_NOCTTY  # a user's path may name a FIFO or a terminal

log = logging.getLogger(__name__)


class TendLogs:
    """An action of the shell's own, so that its commit is made between turns."""


class Effects:
    def __init__(self, home: Home, ctx: Context, store: Store) -> None:
        self._home, self._ctx, self._store = home, ctx, store
        self.logs = LogWriter(store)
        self._tending: Timer | None = None
        self._tend_later()

    def perform(self, actions: list[Any]) -> None:
        later = []
        for action in actions:
            if type(action) is AppendLog:
                self.logs.stage(action)
            elif not self._store.apply(action):
                later.append(action)
        self._store.commit()
        self.logs.write_staged()
        for action in later:
            try:
                self._touch_files(action)
            except OSError as error:
                log.info("%s failed: %s", type(action).__name__, error)
        self._tend_later()

    def _touch_files(self, action: Any) -> None:
        match action:
            case ReadFile():
                self._read(action)
            case EmptyFiles(owner, paths):
                for path in paths:
                    # A node that cannot write the file reports that, with the right hold code.
                    with contextlib.suppress(OSError, ValueError), acting_as(owner):
                        os.close(os.open(path, os.O_WRONLY | os.O_TRUNC | NEVER_BLOCK))
            case PruneCheckpoints(cluster, proc, keep):
                spool.prune_checkpoints(self._home, cluster, proc, keep)
            case ClearSpool(cluster, proc):
                spool.remove_job(self._home, cluster, proc)
            case TendLogs():
                self.logs.tend()

    def _tend_later(self) -> None:
        if self.logs.busy and not (self._tending and self._tending.pending):
            self._tending = self._ctx.after(TEND_LOGS_SECONDS, lambda: self._ctx.act(TendLogs()))

    def _read(self, action: ReadFile) -> None:
        data = b""
        try:
            with acting_as(action.owner):
                descriptor = os.open(action.path, os.O_RDONLY | NEVER_BLOCK)
            try:
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    data = os.pread(descriptor, MAX_READ_BYTES, action.offset)
            finally:
                os.close(descriptor)
        except (OSError, ValueError) as error:
            if not (isinstance(error, FileNotFoundError) and action.answer["live"]):
                cause = getattr(error, "strerror", error)
                self._ctx.refuse(action.caller, f"Cannot read {action.path}: {cause}")
                return
        self._ctx.reply(action.caller, action.answer | {"data": data})
