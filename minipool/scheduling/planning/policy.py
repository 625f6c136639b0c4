"""The policies: how each orders waiting work, and how long it expects work to take."""

import math
from dataclasses import dataclass

from minipool.scheduling.planning.model import Entry

UNKNOWN_RUN_TIME = 60.0  # the first guess for a running job of which nothing is known
PENALTY_PER_SIZE = 1000.0
MAX_PENALTY_SECONDS = 48 * 3600.0  # entries that have waited this long go first, the oldest first


@dataclass(frozen=True, slots=True)
class Policy:
    backfills: bool
    favours_short: bool

    def length(self, predicted: float | None, stated: float | None) -> float:
        """The run time to plan with; infinite when nothing is known."""
        first, second = (predicted, stated) if self.favours_short else (stated, predicted)
        if first is not None:
            return first
        return math.inf if second is None else second

    def longest(self, predicted: float | None, stated: float | None) -> float:
        """The run time to plan with where a guess that is too short would do harm."""
        return max(self.length(predicted, stated), stated or 0.0)

    def size(self, entry: Entry) -> float:
        """The measure by which gangs are sorted; infinite for entries that keep their order.

        It is a time, midway between the likely and the longest, and grows with the square root of
        the width: midway between shortest first and least work first.
        """
        if not (self.favours_short and entry.gang):
            return math.inf
        times = entry.predicted, entry.stated
        return math.sqrt(self.length(*times) * self.longest(*times) * entry.width)

    def penalty(self, entry: Entry) -> float:
        """For how long after its submission `entry` can be overtaken by newer, smaller gangs."""
        size = self.size(entry)
        return 0.0 if size == math.inf else PENALTY_PER_SIZE * size

    def is_guess(
        self, started: float, predicted: float | None, stated: float | None, now: float
    ) -> bool:
        """Whether nothing supports a running job's expected end."""
        return not now <= started + self.longest(predicted, stated) < math.inf

    def expected_end(
        self,
        started: float,
        predicted: float | None,
        stated: float | None,
        now: float,
        cutoff: float = math.inf,
    ) -> float:
        """When a running job should end: never before `now`, and constant until it is reached.

        A job is given its stated time or its prediction, whichever is longer, and twice as long
        each time it outlives that. One that started after `cutoff` is given no more time:
        otherwise each wrong guess would open a gap for the next, without end.
        """
        length = self.longest(predicted, stated)
        if length == math.inf:
            length = UNKNOWN_RUN_TIME
        if started > cutoff or started + length > now:
            return max(started + length, now)
        length = max(length, UNKNOWN_RUN_TIME)
        while started + length <= now:
            length *= 2
        return started + length


POLICIES = {
    "default": Policy(backfills=True, favours_short=True),
    "fifo": Policy(backfills=False, favours_short=False),
    "easy": Policy(backfills=True, favours_short=False),
}
