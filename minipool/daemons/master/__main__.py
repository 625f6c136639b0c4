"""The master's shell. Given a pipe's descriptor, it stops the pool when that pipe closes."""

import os
import signal
import sys

from minipool.daemons.master.children import Children, daemons_of
from minipool.daemons.master.core import Action, Exited, Master
from minipool.languages import classad  # noqa: F401  (a setting may be an expression)
from minipool.protocol.ids import COLLECTOR, MASTER, peer_name
from minipool.runtime.core.base import Shutdown
from minipool.runtime.net.shell import Shell
from minipool.system.home import Home
from minipool.system.layout import PoolLayout
from minipool.system.processes import allow_open_files

WANTED_DESCRIPTORS = 65_536


def main(stop_pipe: str | None = None) -> None:
    home = Home.locate()
    _daemonize()
    layout = PoolLayout.load(home)
    shell = Shell[Action, Exited](home, peer_name(MASTER, layout.joined_as or os.uname().nodename))
    shell.attach(Master(shell.ctx, shell.config, shell.identity(), daemons_of(layout)))
    children = Children(shell, layout)
    shell.on_signal[signal.SIGCHLD] = children.reap
    if stop_pipe is not None:
        _stop_when_closed(shell, int(stop_pipe))
    shell.dial(COLLECTOR)
    shell.run(children.perform)


def _daemonize() -> None:
    """Holds none of the caller's folders, and has a descriptor for every node and job."""
    os.chdir("/")
    if os.geteuid() == 0:
        os.umask(0o022)  # other users' jobs must be able to reach their sandboxes
    allow_open_files(WANTED_DESCRIPTORS)


def _stop_when_closed(shell: Shell[Action, Exited], stop_pipe: int) -> None:
    def closed() -> None:
        shell.unwatch(stop_pipe)
        shell.driver.event(Shutdown())

    shell.watch(stop_pipe, closed)


if __name__ == "__main__":
    main(*sys.argv[1:])
