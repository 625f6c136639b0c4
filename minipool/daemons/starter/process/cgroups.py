"""Control groups, where this process may make them: a memory cap, and a kill that none escapes.

Moving a process costs the kernel milliseconds, so a run gets its groups only once it has lived
through a measurement. They are made below the starter's own, or beside it in a group that systemd
has delegated. Everything here is best effort: without cgroups, tags and measurements do the job.
"""

import contextlib
import glob
import os
from collections.abc import Iterable

from minipool.system.files import read_if_any

MOUNT = "/sys/fs/cgroup"


def _write(path: str, value: int | str) -> None:
    with contextlib.suppress(OSError), open(path, "r+") as file:
        file.write(str(value))


def _unified_parent(own: str) -> str:
    """Only a group with no processes of its own may give its children the memory controller."""
    above = os.path.dirname(own)
    with contextlib.suppress(OSError):
        if os.getxattr(above, "user.delegate") == b"1" and not read_if_any(f"{above}/cgroup.procs"):
            _write(f"{above}/cgroup.subtree_control", "+memory")
            return above
    return own


def writable_parents() -> list[str]:
    """Where groups can be made: in version 2's hierarchy, and in version 1's for memory."""
    parents = []
    for line in read_if_any("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for mount in {"": (MOUNT, f"{MOUNT}/unified"), "memory": (f"{MOUNT}/memory",)}.get(
            controllers, ()
        ):
            own = os.path.normpath(mount + path)
            if os.access(f"{own}/cgroup.procs", os.W_OK):
                parents.append(own if controllers else _unified_parent(own))
    return parents


class Cgroup:
    """One group of the same name in each hierarchy."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths

    @classmethod
    def create(cls, parents: list[str], name: str, memory_limit_kb: int) -> "Cgroup":
        paths = []
        for parent in parents:
            with contextlib.suppress(OSError):
                os.mkdir(path := f"{parent}/{name}")
                paths.append(path)
                if memory_limit_kb:
                    _write(f"{path}/memory.max", memory_limit_kb * 1024)
                    _write(f"{path}/memory.limit_in_bytes", memory_limit_kb * 1024)
        return cls(paths)

    @classmethod
    def find(cls, parents: list[str], prefix: str) -> "Cgroup":
        return cls([p for parent in parents for p in glob.glob(f"{glob.escape(parent)}/{prefix}*")])

    def pids(self) -> set[int]:
        return {
            int(pid) for path in self._paths for pid in read_if_any(f"{path}/cgroup.procs").split()
        }

    def add(self, pids: Iterable[int]) -> None:
        for pid in pids:
            for path in self._paths:
                _write(f"{path}/cgroup.procs", pid)

    def kill(self) -> None:
        for path in self._paths:
            _write(f"{path}/cgroup.kill", 1)

    def ran_out_of_memory(self) -> bool:
        return any(
            line.startswith("oom_kill ") and line != "oom_kill 0"
            for path in self._paths
            for name in ("memory.events", "memory.oom_control")
            for line in read_if_any(f"{path}/{name}").splitlines()
        )

    def remove(self) -> bool:
        """False while the kernel still holds one of the groups."""
        for path in self._paths:
            for group, _, _ in os.walk(path, topdown=False):  # a job may have made its own
                with contextlib.suppress(OSError):
                    os.rmdir(group)
        return not any(map(os.path.exists, self._paths))
