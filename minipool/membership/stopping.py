"""`down`: nothing of the pool is left, even if its master, or more, had been killed before."""

import contextlib
import os
import signal
from collections.abc import Callable

from minipool.errors import MinipoolError
from minipool.languages.config.snapshot import config_in_force
from minipool.membership.ownership import has_local_past, live_daemons, require_local
from minipool.protocol.ids import MASTER, STARTER, holds_jobs
from minipool.system.home import Home
from minipool.system.host import wait_until
from minipool.system.starter_link import stop_starter

# Past the daemons' own bound on a graceful stop.
MARGIN_SECONDS = 20.0
REAP_SECONDS = 0.5


def has_exited(pid: int) -> bool:
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    try:
        os.kill(pid, 0)
    except OSError:
        return True
    return False


def stop_pool(home: Home, new_master: int | None = None) -> bool:
    """Stops every daemon of this home.

    False if nothing was running. `new_master` is a child that may not have its lock yet.
    """
    if new_master is not None:
        wait_until(lambda: home.pid_of(MASTER) or has_exited(new_master), MARGIN_SECONDS)
    require_local(home)
    if not ((found := live_daemons(home)) or has_local_past(home)):
        return False
    stages: list[Callable[[str], bool]] = [
        lambda name: name == MASTER,
        holds_jobs,
        lambda name: not name.startswith(STARTER),
    ]
    for in_stage in stages:
        if daemons := {name: pid for name, pid in live_daemons(home).items() if in_stage(name)}:
            _terminate(home, daemons)
    for socket in (home.root / "nodes").glob("*/starter.sock"):
        if not stop_starter(home, socket.parent.name):
            raise MinipoolError(f"The starter of {socket.parent.name} does not stop. See its log.")
    wait_until(lambda: not live_daemons(home), REAP_SECONDS)
    wait_until(lambda: all(map(has_exited, found.values())), REAP_SECONDS)
    return bool(found)


def _terminate(home: Home, daemons: dict[str, int]) -> None:
    def running() -> list[int]:
        return [pid for name, pid in daemons.items() if home.pid_of(name) == pid]

    def gone(seconds: float) -> bool:
        return wait_until(lambda: not running(), seconds)

    def send(number: signal.Signals) -> None:
        for pid in running():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGTERM)
    send(signal.SIGCONT)
    if gone(1.0):
        return
    if not gone(config_in_force(home).real("SHUTDOWN_GRACEFUL_TIMEOUT") + MARGIN_SECONDS):
        send(signal.SIGKILL)
        gone(MARGIN_SECONDS)
