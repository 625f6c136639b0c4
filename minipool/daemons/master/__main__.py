"""The master's shell. Given a pipe's descriptor, it stops the pool when that pipe closes.

In a restart it executes itself, with `--lock DESCRIPTOR` before that argument.
"""

import contextlib
import logging
import os
import signal
import sys

from minipool.daemons.master.children import Children, daemons_of
from minipool.daemons.master.core import Action, Exited, Master, Restart
from minipool.languages import classad  # noqa: F401  (a setting may be an expression)
from minipool.protocol.ids import COLLECTOR, MASTER, peer_name
from minipool.protocol.wire import LINK_VERSION
from minipool.runtime.core.base import Shutdown
from minipool.runtime.net.shell import Shell
from minipool.system.home import Home
from minipool.system.layout import PoolLayout
from minipool.system.master_record import RESTART_SIGNAL, MasterRecord
from minipool.system.processes import CONTROL_SIGNALS, allow_open_files
from minipool.version import __version__

WANTED_DESCRIPTORS = 65_536

MasterShell = Shell[Action, Exited | Restart]

log = logging.getLogger(__name__)


def main(*arguments: str) -> None:
    lock = int(arguments[1]) if arguments[:1] == ("--lock",) else None
    stop_pipes = arguments if lock is None else arguments[2:]
    home = Home.locate()
    _daemonize()
    layout = PoolLayout.load(home)
    name = peer_name(MASTER, layout.joined_as or os.uname().nodename)
    shell = MasterShell(home, name, lock=lock)
    shell.attach(core := Master(shell.ctx, shell.config, shell.identity(), daemons_of(layout)))
    children = Children(shell, layout)
    shell.on_signal[signal.SIGCHLD] = children.reap
    shell.on_signal[RESTART_SIGNAL] = lambda: _begin_restart(shell)
    record = MasterRecord(
        os.getpid(), shell.ctx.incarnation, __version__, LINK_VERSION, sys.executable
    )
    with contextlib.suppress(OSError):  # a full disk must not keep the pool down
        record.save(home)
    for stop_pipe in stop_pipes:
        _stop_when_closed(shell, int(stop_pipe))
    shell.dial(COLLECTOR)
    shell.run(children.perform)
    if core.is_restarting:
        _execute_anew((MasterRecord.load(home) or record).python, shell.lock, stop_pipes)


def _begin_restart(shell: MasterShell) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, CONTROL_SIGNALS)  # they wait for the next master
    shell.driver.event(Restart())


def _execute_anew(python: str, lock: int, stop_pipes: tuple[str, ...]) -> None:
    """Keeps the lock, since clients wait for a daemon only while there is a master."""
    os.set_inheritable(lock, True)
    arguments = ["-P", "-m", "minipool.daemons.master", "--lock", str(lock), *stop_pipes]
    for program in (python, sys.executable):
        log.info("Restarting with %s", program)
        with contextlib.suppress(OSError):
            os.execv(program, [program, *arguments])


def _daemonize() -> None:
    """Holds none of the caller's folders, and has a descriptor for every node and job."""
    os.chdir("/")
    if os.geteuid() == 0:
        os.umask(0o022)  # other users' jobs must be able to reach their sandboxes
    allow_open_files(WANTED_DESCRIPTORS)


def _stop_when_closed(shell: MasterShell, stop_pipe: int) -> None:
    def closed() -> None:
        shell.unwatch(stop_pipe)
        shell.driver.event(Shutdown())

    shell.watch(stop_pipe, closed)


if __name__ == "__main__":
    main(*sys.argv[1:])
