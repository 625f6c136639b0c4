"""What several parts ask of this host. Commands load this, so it stays light."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")

# Where there is no CLOCK_BOOTTIME (macOS), CLOCK_MONOTONIC is the one that counts sleep.
_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_ARCH_NAMES = {"x86_64": "X86_64", "amd64": "X86_64", "i386": "INTEL", "i686": "INTEL"}


def arch_name(machine: str) -> str:
    """HTCondor's `Arch` for a machine as `uname` names it."""
    return _ARCH_NAMES.get(machine, machine)


def opsys_name(system: str) -> str:
    """HTCondor's `OpSys` for a system as `uname` names it."""
    return "MACOS" if system == "Darwin" else system.upper()


def boot_time() -> float:
    """A monotonic clock that, unlike `time.monotonic`, counts time asleep."""
    return time.clock_gettime(_BOOT_CLOCK)


def wait_until(condition: Callable[[], object], seconds: float, pause: float = 0.005) -> bool:
    """Polls until the condition holds. False if it still does not after `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def usable_cpus() -> int:
    """The processors on which this process may run."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def part(items: Sequence[_Item], number: int, count: int) -> Sequence[_Item]:
    """Part `number`, from 0, of `count` even parts. The first ones get what is left over."""
    size, rest = divmod(len(items), count)
    first = number * size + min(number, rest)
    return items[first : first + size + (number < rest)]


def has_small_shared_memory() -> bool:
    """True if /dev/shm cannot hold what MPI wants for a rank on each processor, as in Docker.

    It goes by the size and not by what is free, since all ranks on a host must agree.
    """
    try:
        space = os.statvfs("/dev/shm")
    except OSError:
        return False
    return 0 < space.f_blocks * space.f_frsize < max(64, os.cpu_count() or 1) * 16 * 2**20
