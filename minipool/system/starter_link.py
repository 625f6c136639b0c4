"""How a startd reaches its starter, and how `down` makes sure that nothing of one is left."""

import contextlib
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence

from minipool.protocol.ids import STARTER
from minipool.protocol.starter import FromStarter, Quit
from minipool.system.channel import Channel, connect, listen
from minipool.system.home import Home
from minipool.system.host import boot_time
from minipool.system.processes import start_daemon

STOP_SECONDS = 10.0
CONTINUE_SECONDS = 1.0


def lease_clock(boottime: bool) -> Callable[[], float]:
    """The clock for leases. With `boottime`, it also counts time asleep."""
    return boot_time if boottime else time.monotonic


def starter_name(machine: str) -> str:
    """The name of a machine's starter, for `Home.pid_of` and `Home.log_file`."""
    return f"{STARTER}-{machine}"


class StarterLink(Channel):
    """A channel to the machine's starter, which is started if none is running.

    It never waits: messages may be sent at once. Send lists of `ToStarter`; `receive` gives
    `FromStarter`, and raises ChannelClosed when the starter has gone. Then `close` this link and
    make another.
    """

    def __init__(self, home: Home, machine: str, boottime: bool = False) -> None:
        directory = home.node_directory(machine)
        path = f"{directory}/starter.sock"
        self._home, self._name = home, starter_name(machine)
        self._continued_at = -math.inf
        self._child: int | None = None
        try:
            connection = connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            directory.mkdir(parents=True, exist_ok=True)
            with listen(path, 0o600) as listener:
                self._child = _start(home, machine, boottime, listener)
                connection = connect(path)
        super().__init__(connection, FromStarter)

    def send(self, messages: Sequence[object]) -> None:
        """Also continues the starter now and then, so that a stray SIGSTOP freezes no node."""
        super().send(messages)
        if (now := time.monotonic()) > self._continued_at + CONTINUE_SECONDS:
            self._continued_at = now
            self.signal(signal.SIGCONT)

    def await_close(self, seconds: float) -> bool:
        self.signal(signal.SIGCONT)
        return super().await_close(seconds)

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            if pid := self._home.pid_of(self._name):
                os.kill(pid, number)

    def close(self) -> None:
        super().close()
        if self._child is not None:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._child, os.WNOHANG)


def _start(home: Home, machine: str, boottime: bool, listener: socket.socket) -> int:
    name = starter_name(machine)
    home.log_file(name).parent.mkdir(exist_ok=True)
    arguments = [machine, "boottime" if boottime else "monotonic"]
    return start_daemon(home, name, "daemons.starter", arguments, listener.fileno())


def stop_starter(home: Home, machine: str) -> bool:
    """Ends the starter once its startd has gone, or what a killed one left behind.

    It costs nothing after a starter that quit in good order. False if one is still there.
    """
    if not (home.node_directory(machine) / "starter.sock").exists():
        return True
    for _ in range(2):  # the second clears up after one that had to be killed
        with contextlib.closing(StarterLink(home, machine)) as link:
            link.send([Quit()])
            if link.await_close(STOP_SECONDS):
                return True
            link.signal(signal.SIGKILL)
            link.await_close(STOP_SECONDS)
    return False
