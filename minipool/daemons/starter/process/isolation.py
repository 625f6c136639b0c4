"""Puts a job's `Isolation` in force, before any of the job's own code runs.

`enter` does that in the job's shepherd, and is the only place that needs to know every setting.
"""

import contextlib
import os
import sys

from msgspec.structs import replace

from minipool.daemons.starter.process.cgroups import Cgroup
from minipool.protocol.isolation import Isolation
from minipool.system.files import current_umask
from minipool.system.namespaces import show_account

_OWN_UMASK = current_umask()
_OWN_CPUS = os.sched_getaffinity(0) if sys.platform == "linux" else ()


def changes_of(isolation: Isolation) -> Isolation:
    """The same without what the starter has already, so that no job pays for setting that."""
    if isolation.account is not None and isolation.account.uid == os.geteuid():
        isolation = replace(isolation, account=None)
    return replace(isolation, umask=None) if isolation.umask == _OWN_UMASK else isolation


def enter(isolation: Isolation, cgroup: Cgroup | None) -> None:
    """Isolates the calling process, for good. Raises OSError."""
    if cgroup is not None:
        cgroup.enter()
    if isolation.umask is not None:
        os.umask(isolation.umask)
    if isolation.niceness:
        with contextlib.suppress(PermissionError):  # the starter is nicer still
            os.setpriority(os.PRIO_PROCESS, 0, isolation.niceness)
    if isolation.cpus:
        bind(isolation.cpus)
    if isolation.passwd_entry:
        show_account(isolation.passwd_entry)
    if (account := isolation.account) is not None:  # last, as it gives up the right to the rest
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)


def bind(cpus: tuple[int, ...]) -> None:
    """Keeps the calling process on these CPUs, or with none on all of the starter's."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, cpus or _OWN_CPUS)
