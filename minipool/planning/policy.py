"""The policies: how each orders waiting work, and how long it expects work to take."""

import math
from dataclasses import dataclass

from minipool.planning.model import Entry

UNKNOWN_RUN_TIME = 60.0  # the first guess for a running job of which nothing is known
HANDICAP_PER_SECOND = 10.0
MAX_HANDICAP = 36 * 3600.0
WEXP = 0.5
GRACE = 0.0


@dataclass(frozen=True, slots=True)
class Policy:
    name: str
    backfills: bool
    favours_short: bool

    def length(self, predicted: float | None, stated: float | None) -> float:
        """The run time to plan with; infinite when nothing is known."""
        first, second = (predicted, stated) if self.favours_short else (stated, predicted)
        if first is not None:
            return first
        return math.inf if second is None else second

    def handicap(self, entry: Entry) -> float:
        """For how long after its submission `entry` can be overtaken by newer, shorter work."""
        length = self.length(entry.predicted, entry.stated)
        if not self.favours_short or length == math.inf:
            return 0.0
        return min(HANDICAP_PER_SECOND * length * entry.width**WEXP, MAX_HANDICAP)

    def expected_end(
        self,
        started: float,
        predicted: float | None,
        stated: float | None,
        now: float,
        cutoff: float = math.inf,
    ) -> float:
        """When a running job should end: never before `now`, and constant until it is reached.

        A job that outlives its prediction is given its stated time, and then twice as long each
        time. One that started after `cutoff` is given no more time: otherwise each wrong guess
        would open a gap for the next, and put a reservation off for ever.
        """
        length = self.length(predicted, stated)
        if length == math.inf:
            length = UNKNOWN_RUN_TIME
        if started + length > now:
            return started + length
        if started > cutoff:
            return now
        if stated is not None and started + stated > now:
            return started + stated
        length = max(length, stated or 0.0, UNKNOWN_RUN_TIME)
        while started + length <= now:
            length *= 2
        return started + length


POLICIES = {
    policy.name: policy
    for policy in (
        Policy("default", backfills=True, favours_short=True),
        Policy("fifo", backfills=False, favours_short=False),
        Policy("easy", backfills=True, favours_short=False),
    )
}
