"""Gives jobs cores of their own on this host, for `cpu_bind = cores`. Linux only.

A CPU belongs to whoever holds a lock on its folder in sysfs. So all the starters of a host agree,
whichever pool and account they serve, and the CPUs of one that dies are free again.
"""

import fcntl
import functools
import glob
import os
import sys
import time
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from minipool.system.files import read_if_any

SYSFS = "/sys/devices/system/cpu"
TURN_SECONDS = 0.5  # the longest wait for another starter to finish choosing


class Place(NamedTuple):
    """Where a CPU is. The hardware threads of one core have the same place."""

    numa_node: str
    core: str


class Binding:
    """CPUs that are a job's own until `release`. There are none if too few were free."""

    def __init__(self, count: int, allowed: Collection[int] | None = None, sysfs: str = SYSFS):
        self._locks: dict[int, int] = {}
        self.cpus: tuple[int, ...] = ()
        if sys.platform != "linux" or not os.path.isdir(sysfs):
            return
        places = {cpu: _place_of(cpu, sysfs) for cpu in allowed or os.sched_getaffinity(0)}
        # Choosing holds every free CPU for a moment, which must not look like a full host.
        deadline = time.monotonic() + TURN_SECONDS
        while (turn := _lock(sysfs)) is None and time.monotonic() < deadline:
            time.sleep(0.001)
        try:
            locks = ((cpu, _lock(f"{sysfs}/cpu{cpu}")) for cpu in places)
            self._locks = {cpu: lock for cpu, lock in locks if lock is not None}
            self.cpus = choose(count, self._locks, places)
        finally:
            for cpu in self._locks.keys() - self.cpus:
                _unlock(self._locks.pop(cpu))
            if turn is not None:
                _unlock(turn)

    def release(self) -> None:
        while self._locks:
            _unlock(self._locks.popitem()[1])


def choose(count: int, free: Collection[int], places: dict[int, Place]) -> tuple[int, ...]:
    """`count` of the free CPUs, or none. Neighbours in the result are neighbours on the host.

    They come from one NUMA node if any has enough, and from cores that no other job uses.
    """
    if count > len(free):
        return ()
    shared = {place for cpu, place in places.items() if cpu not in free}
    room = Counter(places[cpu].numa_node for cpu in free)
    whole = Counter(places[cpu].numa_node for cpu in free if places[cpu] not in shared)
    if fitting := [node for node in room if room[node] >= count]:
        # The tightest fit leaves the emptier nodes to larger jobs.
        best = min(fitting, key=lambda node: (-min(whole[node], count), room[node], node))
        free = [cpu for cpu in free if places[cpu].numa_node == best]

    first_of_core = {places[cpu]: cpu for cpu in sorted(places, reverse=True)}

    def position(cpu: int) -> tuple[int, str, int, int]:
        node = places[cpu].numa_node
        return -room[node], node, first_of_core[places[cpu]], cpu

    chosen = sorted(free, key=lambda cpu: (places[cpu] in shared, position(cpu)))[:count]
    return tuple(sorted(chosen, key=position))


@functools.cache
def _place_of(cpu: int, sysfs: str) -> Place:
    nodes = glob.glob("node[0-9]*", root_dir=f"{sysfs}/cpu{cpu}")
    threads = read_if_any(f"{sysfs}/cpu{cpu}/topology/thread_siblings_list")
    return Place(min(nodes, default=""), threads or str(cpu))


def _lock(folder: str) -> int | None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that has just been forked may have it open too
    os.close(descriptor)
