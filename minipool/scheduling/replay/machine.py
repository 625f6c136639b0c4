"""The replay's machine: a count of identical CPUs, whose size does not affect the cost."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate, compress, count, repeat, takewhile
from operator import ge

from minipool.scheduling.planning import Entry, Policy


class CountedMachine:
    """A `planning.Machine` for entries of one job each. It is never told a true run time."""

    def __init__(self, cpus: int, policy: Policy, on_start: Callable[[Entry], None]) -> None:
        self.now = 0.0
        self._cpus = self._free = cpus
        self._spare = 0
        self._policy = policy
        self._on_start = on_start
        self._cutoff = math.inf
        self._started: dict[Entry, float] = {}  # the running jobs, oldest first
        # The same by expected end, in parallel lists so that C code can do the sums.
        self._ends: list[tuple[float, int, Entry]] = []
        self._widths: list[int] = []
        self._end_of: dict[Entry, tuple[float, int]] = {}
        self._numbers = count()
        # Jobs that were given no more time are in neither list: they count as ending now.
        self._overdue_cpus = 0

    def free(self) -> int:
        return self._free

    def spare(self) -> int:
        return self._spare

    def start(self, entry: Entry, spare_only: bool) -> bool:
        if entry.width > self._free or (spare_only and entry.width > self._spare):
            return False
        self._free -= entry.width
        if spare_only:
            self._spare -= entry.width
        self._started[entry] = self.now
        self._expect(entry)
        self._on_start(entry)
        return True

    def start_ahead(self, entry: Entry, as_trial: bool) -> bool:
        return False

    def is_closed(self, submitter: str) -> bool:
        return False

    def finish(self, entry: Entry) -> None:
        self._free += entry.width
        self._forget(entry)
        del self._started[entry]

    def reserve(self, entry: Entry, cutoff: float) -> float | None:
        if entry.width > self._cpus:
            return None
        self._revise_ends(cutoff)
        lacking = entry.width - self._free - self._overdue_cpus
        start = self.now
        if lacking > 0:
            enough = map(ge, accumulate(self._widths), repeat(lacking))
            start = next(compress(self._ends, enough))[0]
        self._spare = sum(self._widths[: self._ending_by(start)]) - lacking
        return start

    def _ending_by(self, time: float) -> int:
        return bisect_right(self._ends, (time, math.inf))

    def _revise_ends(self, cutoff: float) -> None:
        """Ask again about jobs whose end has passed, and those that a new cutoff may affect."""
        stale = [entry for _, _, entry in self._ends[: self._ending_by(self.now)]]
        if cutoff != self._cutoff:
            since, started = min(cutoff, self._cutoff), self._started
            stale += takewhile(lambda entry: started[entry] > since, reversed(started))
            self._cutoff = cutoff
        for entry in stale:
            self._forget(entry)
            self._expect(entry)

    def _expect(self, entry: Entry) -> None:
        end = self._policy.expected_end(
            self._started[entry], entry.predicted, entry.stated, self.now, self._cutoff
        )
        if end <= self.now:
            self._overdue_cpus += entry.width
            return
        key = self._end_of[entry] = (end, next(self._numbers))
        at = bisect_left(self._ends, key)
        self._ends.insert(at, (*key, entry))
        self._widths.insert(at, entry.width)

    def _forget(self, entry: Entry) -> None:
        key = self._end_of.pop(entry, None)
        if key is None:
            self._overdue_cpus -= entry.width
        else:
            at = bisect_left(self._ends, key)
            del self._ends[at], self._widths[at]
