"""Keeps a host's daemons running, and stops them in an order that loses nothing."""

from typing import NamedTuple, Never

from msgspec import Struct

from minipool.languages.config import Config
from minipool.protocol.ads import Advertise
from minipool.protocol.ids import COLLECTOR, FILE_SERVER, SCHEDD, STARTD, holds_jobs
from minipool.runtime.core.advert import Identity, daemon_ad
from minipool.runtime.core.base import Core, Reconfigured, Shutdown
from minipool.runtime.core.context import Context

# A startd exits with this when it has been idle for STARTD_NOCLAIM_SHUTDOWN.
RETIRED_EXIT_CODE = 99
KILLED = -9

FIRST_BACKOFF_SECONDS = 0.05
LONGEST_BACKOFF_SECONDS = 10.0
STEADY_SECONDS = 2.0  # a daemon that lived this long did not fail at start-up
STOP_MARGIN_SECONDS = 8.0


class Start(NamedTuple):
    daemon: str


class Signal(NamedTuple):
    daemon: str
    name: str


class Exited(NamedTuple):
    """A daemon has ended.

    `code` is negative for a signal, and None for a daemon that an earlier master started.
    """

    daemon: str
    code: int | None


class Restart(NamedTuple):
    """An event: stop the daemons but not their jobs, so that a new master can start new ones."""


Action = Start | Signal


class Child(Struct):
    started: float
    alive: bool = True
    backoff: float = 0.0


class Master(Core[Action, Exited | Restart, Never, Never]):
    def __init__(
        self, ctx: Context[Action], config: Config, identity: Identity, daemons: list[str]
    ) -> None:
        super().__init__(ctx)
        self._config, self._identity, self._started = config, identity, ctx.wall
        self._children = {daemon: Child(ctx.now) for daemon in daemons}
        self._stopping = self.is_restarting = False
        self._told_to_stop: set[str] = set()
        for daemon in daemons:
            ctx.act(Start(daemon))

    def on_connect(self, peer: str) -> None:
        identity, stamp = self._identity, self._config.stamp
        ad = daemon_ad("DaemonMaster", identity.machine, identity, self._started, stamp)
        self.ctx.send(COLLECTOR, Advertise(ad))

    def on_event(self, event: Exited | Restart | Reconfigured | Shutdown) -> None:
        match event:
            case Exited():
                self._on_exit(event)
            case Reconfigured():
                self._config = event.config
                self.on_connect(COLLECTOR)
                for daemon in self._living():
                    if daemon != FILE_SERVER:
                        self.ctx.act(Signal(daemon, "SIGHUP"))
            case Shutdown():
                self._stopping = True
            case Restart():
                if not self._stopping:
                    self._stopping = self.is_restarting = True

    def settle(self) -> None:
        if not self._stopping:
            return
        living = self._living()
        self.ctx.finished = not living
        # In a restart the schedd goes first, so that its last orders still reach the startds.
        first = [SCHEDD] if self.is_restarting and SCHEDD in living else []
        for daemon in first or [daemon for daemon in living if holds_jobs(daemon)] or living:
            if daemon not in self._told_to_stop:
                self._stop(daemon)

    def validate(self) -> None:
        assert self._stopping or not self._told_to_stop

    def _living(self) -> list[str]:
        return [daemon for daemon, child in self._children.items() if child.alive]

    def _stop(self, daemon: str) -> None:
        self._told_to_stop.add(daemon)
        name, grace = "SIGTERM", 0.0
        if holds_jobs(daemon) and self.is_restarting:
            name = "SIGUSR1"
        elif holds_jobs(daemon):
            grace = self._config.real("SHUTDOWN_GRACEFUL_TIMEOUT")
        self.ctx.act(Signal(daemon, name))
        self.ctx.after(grace + STOP_MARGIN_SECONDS, lambda: self.ctx.act(Signal(daemon, "SIGKILL")))

    def _on_exit(self, event: Exited) -> None:
        daemon, child = event.daemon, self._children[event.daemon]
        child.alive = False
        if event.code == RETIRED_EXIT_CODE and daemon.startswith(STARTD):
            self.ctx.log(f"The {daemon} has retired")
            self._stopping = self._stopping or SCHEDD not in self._children
        elif not self._stopping:
            # One that somebody killed is not failing, so it need not wait.
            lived = self.ctx.now - child.started
            failing = event.code not in (None, KILLED) and lived < STEADY_SECONDS
            longer = min(LONGEST_BACKOFF_SECONDS, 2 * child.backoff or FIRST_BACKOFF_SECONDS)
            child.backoff = longer if failing else 0.0
            self.ctx.log(f"The {daemon} ended ({event.code}); restarting in {child.backoff:g} s")
            self.ctx.after(child.backoff, lambda: self._restart(daemon))

    def _restart(self, daemon: str) -> None:
        if not self._stopping:
            child = self._children[daemon]
            child.alive, child.started = True, self.ctx.now
            self.ctx.act(Start(daemon))
