"""Puts a job's `Isolation` in force, before any of the job's own code runs.

`enter` does that in a forked process, and is the only place that needs to know every setting.
A fork of Python costs three times as much as a vfork, though. So where a job asks for no more
than a child can safely inherit from the starter, `pass_on` lets it start by vfork.
"""

import contextlib
import errno
import os
import sys
import threading
from collections.abc import Callable

from msgspec.structs import replace

from minipool.daemons.starter.process.cgroups import Cgroup
from minipool.protocol.isolation import Isolation
from minipool.system.files import current_umask, using_umask
from minipool.system.namespaces import show_account

_OWN_UMASK = current_umask()
_NOTHING = Isolation()


def changes_of(isolation: Isolation) -> Isolation:
    """The same without what the starter has already, so that no job pays for setting that."""
    if isolation.account is not None and isolation.account.uid == os.geteuid():
        isolation = replace(isolation, account=None)
    return replace(isolation, umask=None) if isolation.umask == _OWN_UMASK else isolation


def enter(isolation: Isolation, cgroup: Cgroup | None) -> None:
    """Isolates the calling process, for good. Raises OSError."""
    if cgroup is not None:
        cgroup.add([0])
    if isolation.umask is not None:
        os.umask(isolation.umask)
    if isolation.niceness:
        with contextlib.suppress(PermissionError):  # the starter is nicer still
            os.setpriority(os.PRIO_PROCESS, 0, isolation.niceness)
    if isolation.cpus and sys.platform == "linux":
        os.sched_setaffinity(0, isolation.cpus)
    if isolation.passwd_entry:
        show_account(isolation.passwd_entry)
    if (account := isolation.account) is not None:  # last, as it gives up the right to the rest
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)


def can_pass_on(isolation: Isolation, cgroup: Cgroup | None) -> bool:
    """Whether `pass_on` will do. For a setting that is not named here, it will not."""
    rest = replace(isolation, cgroups=True, memory_limit_kb=0, umask=None, cores=0)
    return rest == _NOTHING and (cgroup is None or cgroup.takes_threads)


def pass_on(isolation: Isolation, cgroup: Cgroup | None, start: Callable[[], int]) -> int:
    """Calls `start` so that the process that it makes is born isolated."""
    with using_umask(isolation.umask):
        return start() if cgroup is None else _call_inside(cgroup, start)


def _call_inside(cgroup: Cgroup, start: Callable[[], int]) -> int:
    """On a thread of its own: the starter as a whole must never be under a job's memory cap."""
    results: list[int | Exception] = []

    def run() -> None:
        cgroup.add_calling_thread()
        try:
            results.append(start())
        except Exception as error:
            results.append(error)

    thread = threading.Thread(target=run)
    try:
        thread.start()
    except RuntimeError:  # the limit on processes counts threads too
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None
    thread.join()
    if isinstance(results[0], Exception):
        raise results[0]
    return results[0]
