"""Control groups for jobs: a cap on memory, and a list of processes that none can leave.

They are made below the starter's own, or beside it in a group that systemd has delegated.
Everything here is best effort: without cgroups, tags and measurements do the job.
"""

import contextlib
import functools
import glob
import itertools
import os
from collections.abc import Iterable

from minipool.daemons.starter.loop import Loop
from minipool.system.files import read_if_any

MOUNT = "/sys/fs/cgroup"
SPARE_SECONDS = 1.0  # how long an empty group waits for the next job
MAX_SPARE_BYTES = 8 * 1024 * 1024  # files that a job left in memory would count against the next
REMOVAL_TRIES = 10


def _write(path: str, value: int) -> None:
    with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as file:
        file.write(b"%d" % value)


def _unified_parent(own: str) -> str:
    """Where version 2's groups go. Only one with no processes may hand controllers down."""
    above = os.path.dirname(own)
    with contextlib.suppress(OSError):
        if os.getxattr(above, "user.delegate") == b"1" and not read_if_any(f"{above}/cgroup.procs"):
            with contextlib.suppress(OSError), open(f"{above}/cgroup.subtree_control", "w") as file:
                file.write("+memory")
            return above
    return own


def writable_parents() -> list[str]:
    """Where groups can be made, the best first: version 1's memory hierarchy, then version 2's."""
    lines = read_if_any("/proc/self/cgroup").splitlines()
    paths = dict(line.split(":", 2)[1:] for line in lines)
    parents = []
    for controller, folder in (("memory", "/memory"), ("", ""), ("", "/unified")):
        own = os.path.normpath(MOUNT + folder + paths.get(controller, ""))
        if controller in paths and os.access(f"{own}/cgroup.procs", os.W_OK):
            parents.append(own if controller else _unified_parent(own))
    return parents


class Cgroup:
    def __init__(self, path: str) -> None:
        self.path = path
        self.takes_threads = os.path.exists(f"{path}/tasks")  # only version 1 splits a process

    def limit_memory(self, kilobytes: int) -> None:
        """0 lifts the limit."""
        name = "memory.limit_in_bytes" if self.takes_threads else "memory.max"
        _write(f"{self.path}/{name}", kilobytes * 1024 or 2**62)

    def pids(self) -> set[int]:
        """Its processes. The starter is none, though a thread of it may be just leaving."""
        return set(map(int, read_if_any(f"{self.path}/cgroup.procs").split())) - {os.getpid()}

    def add(self, pids: Iterable[int]) -> None:
        """0 is the calling process. A move may wait milliseconds for the kernel."""
        for pid in pids:
            _write(f"{self.path}/cgroup.procs", pid)

    def add_calling_thread(self) -> None:
        _write(f"{self.path}/tasks", 0)

    def kill(self) -> None:
        _write(f"{self.path}/cgroup.kill", 1)

    def ran_out_of_memory(self) -> bool:
        name = "memory.oom_control" if self.takes_threads else "memory.events"
        lines = read_if_any(f"{self.path}/{name}").splitlines()
        return any(line.startswith("oom_kill ") and line != "oom_kill 0" for line in lines)

    def is_reusable(self) -> bool:
        """Whether its last job has left nothing that the next could be blamed for."""
        name = "memory.usage_in_bytes" if self.takes_threads else "memory.current"
        used = int(read_if_any(f"{self.path}/{name}") or 0)
        return used <= MAX_SPARE_BYTES and not self.ran_out_of_memory()

    def remove(self) -> bool:
        """False while the kernel still holds it."""
        for group, _, _ in os.walk(self.path, topdown=False):  # a job may have made its own
            with contextlib.suppress(OSError):
                os.rmdir(group)
        return not os.path.exists(self.path)


def find_cgroups(prefix: str) -> list[Cgroup]:
    patterns = (f"{glob.escape(parent)}/{prefix}*" for parent in writable_parents())
    return [Cgroup(path) for pattern in patterns for path in glob.glob(pattern)]


class CgroupPool:
    """Lends groups to jobs. One that is given back serves the claim's next job."""

    def __init__(self, loop: Loop, prefix: str) -> None:
        self._loop = loop
        self._names = (f"{prefix}{number}" for number in itertools.count(1))
        self._spares: list[Cgroup] = []
        self._removal_due = False

    @functools.cached_property
    def _parents(self) -> list[str]:
        return writable_parents()

    def take(self, memory_limit_kb: int) -> Cgroup | None:
        cgroup = self._spares.pop() if self._spares else self._make()
        if cgroup is not None:
            cgroup.limit_memory(memory_limit_kb)
        return cgroup

    def give_back(self, cgroup: Cgroup, is_empty: bool) -> None:
        if not (is_empty and cgroup.is_reusable()):
            self._remove(cgroup)
            return
        self._spares.append(cgroup)
        if not self._removal_due:
            self._removal_due = True
            self._loop.after(SPARE_SECONDS, self._remove_spares)

    def _make(self) -> Cgroup | None:
        for parent in self._parents:
            with contextlib.suppress(OSError):
                os.mkdir(path := f"{parent}/{next(self._names)}")
                return Cgroup(path)
        return None

    def _remove_spares(self) -> None:
        self._removal_due = False
        while self._spares:
            self._remove(self._spares.pop())

    def _remove(self, cgroup: Cgroup, tries: int = REMOVAL_TRIES) -> None:
        if not cgroup.remove() and tries:
            self._loop.after(0.1, lambda: self._remove(cgroup, tries - 1))
