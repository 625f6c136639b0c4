"""The way into a running container, which is what `nsenter` takes. Only for a forked process."""

import errno
import os
from typing import NamedTuple

from minipool.system.namespaces import call

PR_SET_NO_NEW_PRIVS = 38


class Entrance(NamedTuple):
    pid: int  # of a process in the container
    mounts: int  # the inode of its mount namespace, which tells it from a later one with that pid
    directory: str  # the job's own, on the host
    target: str  # the same, inside


def mounts_of(pid: int) -> int:
    return os.stat(f"/proc/{pid}/ns/mnt").st_ino


def enter(entrance: Entrance, directory: str) -> None:
    """Moves this process into the container, and there into `directory`. Raises OSError.

    It takes only the job's own rights, and gives none that outlast an exec.
    """
    process = f"/proc/{entrance.pid}"
    if not os.path.exists(f"{process}/ns/mnt") or mounts_of(entrance.pid) != entrance.mounts:
        raise OSError(errno.ESRCH, "the process that kept its container open has been killed")
    root = os.open(f"{process}/root", os.O_RDONLY)
    namespaces = [
        os.open(f"{process}/ns/{kind}", os.O_RDONLY)
        for kind in ("user", "net", "mnt")
        if not os.path.samefile(f"{process}/ns/{kind}", f"/proc/self/ns/{kind}")
    ]
    for namespace in namespaces:
        call("setns", namespace, 0)
    os.fchdir(root)
    os.chroot(".")
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    os.chdir(entrance.target if directory == entrance.directory else directory)
