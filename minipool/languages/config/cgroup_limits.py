"""The limits that control groups put on this process: its own group's, and every one above."""

from collections.abc import Iterator

from minipool.system.cgroup_mounts import own_groups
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
    return (folder for group in own_groups(controller, ROOT) for folder in group.folders)


def _numbers(group: str, *names: str) -> list[int]:
    """The numbers in these files: none if there is no limit, which version 2 writes "max"."""
    words = [word for name in names for word in read_if_any(f"{group}/{name}").split()]
    return [] if "max" in words else [*map(int, words)]
