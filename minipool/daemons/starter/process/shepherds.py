"""A starter's shepherds: making them, keeping those with no job for the next, and ending them."""

import os

from msgspec.structs import replace

from minipool.daemons.starter.loop import Loop
from minipool.daemons.starter.process.cgroups import MAX_SPARE_PEAK_BYTES, Cgroup, Cgroups
from minipool.daemons.starter.process.shepherd import HOLD_SECONDS
from minipool.daemons.starter.process.shepherd_link import ShepherdLink
from minipool.protocol.isolation import Isolation

SPARE_SECONDS = 5.0  # about how long a shepherd with no job waits for the next
MAX_UNSUITED_SPARES = 8  # past these, a new shepherd takes the place of the oldest spare
BATCH_JOBS = 8
BATCH_SECONDS = 0.005
CPUS = os.cpu_count() or 1


class Shepherds:
    def __init__(self, loop: Loop, prefix: str) -> None:
        self.cgroups = Cgroups(loop, prefix)
        self.by_pid: dict[int, ShepherdLink] = {}  # until they are reaped
        self._loop = loop
        self._spares: dict[ShepherdLink, float] = {}  # since when, oldest first
        self._is_tidying = False

    def take_spare(self, isolation: Isolation | None) -> ShepherdLink | None:
        """The newest with this isolation, or with one that differs only in its cap on memory."""
        for spare in reversed(self._spares):
            # One whose last lease has passed may be about to kill whatever it has.
            if isolation and spare.lease > self._loop.timers.now and _adapt(spare, isolation):
                del self._spares[spare]
                return spare
        return None

    def make(self, tag: int, isolation: Isolation, cgroup: Cgroup | None) -> ShepherdLink:
        """Makes one in `cgroup`, or else in a new one. Raises OSError."""
        if len(self._spares) >= MAX_UNSUITED_SPARES:
            self.dismiss(next(iter(self._spares)))
        cgroup = cgroup or self.cgroups.make(isolation)
        try:
            shepherd = ShepherdLink(self._loop, tag, isolation, cgroup)
        except OSError:
            if cgroup is not None:
                self.cgroups.remove(cgroup)
            raise
        self.by_pid[shepherd.pid] = shepherd
        return shepherd

    def keep_spare(self, shepherd: ShepherdLink) -> None:
        self._spares[shepherd] = self._loop.timers.now
        if not self._is_tidying:
            self._is_tidying = True
            self._loop.after(SPARE_SECONDS, self._dismiss_old_spares)

    def dismiss(self, shepherd: ShepherdLink) -> None:
        """Kills it. Called again once it has been reaped, it removes its cgroup."""
        self._spares.pop(shepherd, None)
        shepherd.kill()
        if shepherd.cgroup is not None and shepherd.pid not in self.by_pid:
            self.cgroups.remove(shepherd.cgroup)

    def await_batch(self) -> None:
        """While more jobs are starting than there are CPUs, waits for several to be heard of.

        That idles no CPU, and every daemon then takes the ends of short jobs in one turn.
        """
        since = self._loop.timers.now - HOLD_SECONDS
        starting = [s for s in self.by_pid.values() if s.is_starting and s.ordered_at > since]
        if (batch := min(len(starting) - CPUS, BATCH_JOBS)) > 1:
            starting.sort(key=lambda shepherd: shepherd.ordered_at)
            starting[batch - 1].wait(BATCH_SECONDS)

    def _dismiss_old_spares(self) -> None:
        for spare, since in list(self._spares.items()):
            if since + SPARE_SECONDS / 2 < self._loop.timers.now:
                self.dismiss(spare)
        self._is_tidying = bool(self._spares)
        if self._is_tidying:
            self._loop.after(SPARE_SECONDS, self._dismiss_old_spares)


def _adapt(spare: ShepherdLink, isolation: Isolation) -> bool:
    """Gives a spare the isolation, if a new cap on memory is all that it takes."""
    if (own := spare.isolation) == isolation:
        return True
    if replace(own, memory_limit_kb=isolation.memory_limit_kb) != isolation:
        return False
    if min(own.memory_limit_kb, isolation.memory_limit_kb) * 1024 < MAX_SPARE_PEAK_BYTES:
        return False  # what is left in the group might not fit
    try:
        if spare.cgroup is not None:
            spare.cgroup.limit_memory(isolation.memory_limit_kb)
    except OSError:
        spare.lease = 0.0  # its cap is now unknown, so it is never taken
        return False
    spare.isolation = isolation
    return True
