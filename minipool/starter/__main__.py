"""`python -m minipool.starter MACHINE [--boottime]`, as started by `StarterLink`."""

import os
import socket
import sys
import time

from minipool.starter.attach import LISTENER_FD, lease_clock, starter_name

LOCK_SECONDS = 30.0


def main(machine: str, boottime: bool) -> None:
    # Before the imports below, which open descriptors of their own.
    os.closerange(LISTENER_FD + 1, os.sysconf("SC_OPEN_MAX"))
    from minipool.home import Home
    from minipool.starter.loop import log
    from minipool.starter.shell import Shell

    home = Home.locate()
    os.chdir("/")
    listener = socket.socket(fileno=LISTENER_FD)
    listener.set_inheritable(False)
    listener.setblocking(False)
    name = starter_name(machine)
    home.lock_file(name).parent.mkdir(exist_ok=True)
    deadline = time.monotonic() + LOCK_SECONDS
    while home.lock(name) is None:  # its predecessor may be in the middle of exiting
        if time.monotonic() > deadline:
            sys.exit(f"The {name} of {home.root} is already running.")
        time.sleep(0.01)
    log.path = str(home.log_file(name))
    Shell(home.node_directory(machine), listener, lease_clock(boottime)).run()
    os._exit(0)  # at once, so that the link closes only as the process ends


main(sys.argv[1], "--boottime" in sys.argv[2:])
