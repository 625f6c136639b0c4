"""Starts a daemon as a process of its own, detached from whoever starts it."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from minipool.home import Home

PASSED_DESCRIPTOR = 3
# Blocked until the daemon has its handlers, so that an early one cannot kill it.
CONTROL_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def spawn_daemon(
    home: Home, name: str, module: str, arguments: Sequence[str] = (), descriptor: int | None = None
) -> int:
    """`descriptor`, if any, is passed on, and its number becomes the last argument."""
    argv = [sys.executable, "-P", "-m", f"minipool.{module}", *arguments]
    actions: list[tuple[Any, ...]] = []
    if descriptor is not None:
        actions.append((os.POSIX_SPAWN_DUP2, descriptor, PASSED_DESCRIPTOR))
        argv.append(str(PASSED_DESCRIPTOR))
    actions += [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (
            os.POSIX_SPAWN_OPEN,
            2,
            home.log_file(name),
            os.O_WRONLY | os.O_CREAT | os.O_APPEND,
            0o600,
        ),
        (os.POSIX_SPAWN_DUP2, 2, 1),
    ]
    return os.posix_spawn(
        sys.executable,
        argv,
        {**os.environ, "MINIPOOL_HOME": str(home.root)},
        file_actions=actions,
        setsid=True,
        setsigmask=CONTROL_SIGNALS,
    )
