"""The limits that control groups put on this process: its own group's, and every one above."""

import os
from collections.abc import Iterator

from minipool.system.files import read_if_any

ROOT = ""  # of the file system, which tests replace


def memory_limits() -> list[int]:
    """The memory limits, in bytes."""
    names = ("memory.max", "memory.limit_in_bytes")
    return [n for group in _groups("memory") for name in names for n in _numbers(group, name)]


def cpu_limits() -> list[int]:
    """The CPU quotas, rounded up to whole CPUs."""
    limits = []
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0:
                limits.append(-(-quota // period))
    return limits


def _groups(controller: str) -> Iterator[str]:
    """The folders of this process's groups and their ancestors, as far up as they are mounted."""
    paths = {}
    for line in read_if_any(f"{ROOT}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in read_if_any(f"{ROOT}/proc/self/mountinfo").splitlines():
        fields, (kind, *_, options) = line.split(), line.partition(" - ")[2].split()
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            # A container may have only its own group mounted, under its path on the host.
            below = os.path.relpath(paths[kind], fields[3]).split("/")
            for depth in range(1 if ".." in below else len(below) + 1):
                yield os.path.join(ROOT + fields[4], *below[:depth])


def _numbers(group: str, *names: str) -> list[int]:
    """The numbers in these files: none if there is no limit, which version 2 writes "max"."""
    words = [word for name in names for word in read_if_any(f"{group}/{name}").split()]
    return [] if "max" in words else [*map(int, words)]
