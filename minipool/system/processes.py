"""The one way in which minipool starts a process that it will reap itself.

It goes through `subprocess`, which uses vfork where it can. `os.posix_spawn` is a little faster,
but what it offers depends on the C library that Python was built against: conda's and uv's builds
cannot give the child a session of its own.
"""

import fcntl
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence

from minipool.system.home import Home
from minipool.system.master_record import RESTART_SIGNAL

# Blocked until a daemon has its handlers, so that an early one cannot kill it.
CONTROL_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, RESTART_SIGNAL)


def start_process(
    executable: str,
    argv: Sequence[str],
    environment: Mapping[str, str],
    streams: Sequence[int],
    passed: Collection[int] = (),
) -> int:
    """Starts a program in a session of its own, and returns its pid.

    `streams` become its stdin, stdout and stderr. Those in `passed` keep their numbers, and it
    inherits no other descriptor.
    """
    stdin, stdout, stderr = streams
    child = subprocess.Popen(
        argv,
        executable=os.path.join(".", executable),  # never looked for on PATH
        env=environment,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=passed,
        start_new_session=True,
    )
    child.returncode = 0  # or `subprocess` would reap it behind the caller's back
    return child.pid


def start_daemon(
    home: Home,
    name: str,
    module: str,
    arguments: Sequence[str] = (),
    descriptor: int | None = None,
    python: str = sys.executable,
) -> int:
    """Runs `minipool.MODULE`, with its output going to the log of that `name`.

    `descriptor`, if any, is passed on, and its number becomes the last argument.
    """
    # Above the standard streams, where it would be if the caller had closed one of them.
    passed = [] if descriptor is None else [fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)]
    argv = [python, "-P", "-m", f"minipool.{module}", *arguments, *map(str, passed)]
    environment = {**os.environ, "MINIPOOL_HOME": str(home.root)}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, CONTROL_SIGNALS)
    try:
        with open(home.log_file(name), "ab", opener=_open_privately) as log:
            streams = (subprocess.DEVNULL, log.fileno(), log.fileno())
            return start_process(python, argv, environment, streams, passed)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for copy in passed:
            os.close(copy)


def close_descriptors_except(kept: Collection[int]) -> None:
    """Closes a fork's other descriptors, by listing them, as the limit may be a billion."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2 and descriptor not in kept:
            os.closerange(descriptor, descriptor + 1)  # the listing's own is closed already


def allow_open_files(wanted: int) -> None:
    """Raises this process's limit to `wanted`, or as far towards it as is allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
