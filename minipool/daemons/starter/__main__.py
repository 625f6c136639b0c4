"""`python -m minipool.daemons.starter MACHINE CLOCK DESCRIPTOR`, as started by `StarterLink`."""

import os
import signal
import socket
import sys
import time

from minipool.daemons.starter.loop import log
from minipool.daemons.starter.shell import StarterShell
from minipool.system.home import Home
from minipool.system.home_watch import HomeWatch
from minipool.system.starter_link import lease_clock, starter_name

LOCK_SECONDS = 30.0


def main(machine: str, clock: str, descriptor: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # jobs inherit this
    home = Home.locate()
    os.chdir("/")
    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    listener.setblocking(False)
    name = starter_name(machine)
    home.lock_file(name).parent.mkdir(exist_ok=True)
    deadline = time.monotonic() + LOCK_SECONDS
    while (lock := home.lock(name)) is None:  # its predecessor may be in the middle of exiting
        if time.monotonic() > deadline:
            sys.exit(f"The {name} of {home.root} is already running.")
        time.sleep(0.01)
    log.path = str(home.log_file(name))
    watch = HomeWatch(home, name, lock)
    StarterShell(
        home.node_directory(machine), listener, lease_clock(clock == "boottime"), watch
    ).run()
    os._exit(0)  # at once, so that the link closes only as the process ends


main(*sys.argv[1:])
