"""The master's processes: starting, adopting, signalling and reaping them."""

import contextlib
import logging
import os
import signal
import socket
from collections.abc import Iterator

from minipool.daemons.master.core import Action, Exited, Restart, Signal, Start
from minipool.protocol.ids import COLLECTOR, FILE_SERVER, NEGOTIATOR, SCHEDD, STARTD
from minipool.runtime.net.shell import Shell
from minipool.system import ports
from minipool.system.home import SERVICES
from minipool.system.layout import PoolLayout
from minipool.system.processes import start_daemon

ADOPTED_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


def daemons_of(layout: PoolLayout) -> list[str]:
    startds = [f"{STARTD}-{machine}" for machine in layout.machines()]
    return startds if layout.joined_as else [SCHEDD, COLLECTOR, NEGOTIATOR, *startds, FILE_SERVER]


class Children:
    def __init__(self, shell: Shell[Action, Exited | Restart], layout: PoolLayout) -> None:
        self._shell, self._home, self._layout = shell, shell.home, layout
        self._pids: dict[str, int] = {}
        self._dormant: socket.socket | None = None  # the file server's port, until someone calls
        self._failures: list[str] = []

    def perform(self, actions: list[Action]) -> None:
        for action in actions:
            match action:
                case Start(daemon):
                    self._start(daemon)
                case Signal(daemon, name):
                    self._signal(daemon, name)

    def _signal(self, daemon: str, name: str) -> None:
        if daemon == FILE_SERVER and self._dormant is not None:
            self._take_dormant(self._dormant).close()
            self._shell.driver.event(Exited(FILE_SERVER, 0))
        elif pid := self._pids.get(daemon):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.Signals[name])

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                for daemon in [name for name, pid in self._pids.items() if pid == reaped[0]]:
                    self._ended(daemon, os.waitstatus_to_exitcode(reaped[1]))

    def _start(self, daemon: str) -> None:
        if pid := self._home.pid_of(daemon):
            log.info("Adopted the %s, process %d", daemon, pid)
            self._pids[daemon] = pid
            if daemon != FILE_SERVER:
                self._signal(daemon, "SIGHUP")
            self._watch_adopted(daemon)
            return
        with self._starting(daemon):
            if daemon in SERVICES:
                self._open_port(daemon)
            else:
                kind, _, machine = daemon.partition("-")
                arguments = [machine, "--joined"] if self._layout.joined_as else [machine]
                self._spawn(daemon, kind, arguments if machine else [])

    @contextlib.contextmanager
    def _starting(self, daemon: str) -> Iterator[None]:
        """Treats a daemon that cannot be started as one that has failed, so it is tried again."""
        try:
            yield
        except OSError as error:
            with contextlib.suppress(OSError), self._home.log_file(daemon).open("a") as file:
                print(f"Cannot start: {error}", file=file)
            self._ended(daemon, 1)

    def _open_port(self, daemon: str) -> None:
        contact = self._shell.contact
        listener = ports.bind(contact.bound or contact.host, contact.port + SERVICES.index(daemon))
        if daemon == FILE_SERVER:
            self._dormant = listener
            self._shell.watch(listener.fileno(), lambda: self._wake_file_server(listener))
        else:
            with listener:
                self._spawn(daemon, daemon, [], listener.fileno())

    def _wake_file_server(self, listener: socket.socket) -> None:
        with self._starting(FILE_SERVER), self._take_dormant(listener):
            self._spawn(FILE_SERVER, "file_server", [], listener.fileno())

    def _spawn(self, daemon: str, kind: str, arguments: list[str], port: int | None = None) -> None:
        self._pids[daemon] = start_daemon(self._home, daemon, f"daemons.{kind}", arguments, port)

    def _take_dormant(self, listener: socket.socket) -> socket.socket:
        self._dormant = None
        self._shell.unwatch(listener.fileno())
        return listener

    def _watch_adopted(self, daemon: str) -> None:
        if self._home.pid_of(daemon) == self._pids[daemon]:
            self._shell.ctx.after(ADOPTED_POLL_SECONDS, lambda: self._watch_adopted(daemon))
        else:
            self._ended(daemon, None)

    def _ended(self, daemon: str, code: int | None) -> None:
        self._pids.pop(daemon, None)
        if code is not None and code > 0:
            self._failures = [*self._failures[-20:], daemon]
            with contextlib.suppress(OSError):
                self._home.failures_file.write_text("\n".join(self._failures))
        self._shell.driver.event(Exited(daemon, code))
