"""Which limits a test may count on here."""

import functools
import time

import pytest

from minipool.daemons.starter.loop import Loop
from minipool.daemons.starter.process.cgroups import Cgroups


@functools.cache
def enforced():
    cgroups, found = Cgroups(Loop(time.monotonic), f"minipool-test-{time.time_ns()}-"), []
    cgroups.on_probed = found.append
    cgroups.probe()
    return found[0].enforced


def can_cap_memory():
    return "memory" in enforced()


needs_memory_cgroup = pytest.mark.skipif(not can_cap_memory(), reason="needs a memory cgroup")
needs_cgroups = pytest.mark.skipif(len(enforced()) < 3, reason="needs every cgroup controller")
