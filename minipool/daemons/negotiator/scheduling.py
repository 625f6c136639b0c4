"""One scheduling pass: the pool as `minipool.scheduling.planning` sees it."""

from functools import reduce
from operator import or_
from typing import cast

from minipool.daemons.negotiator.forecast import Forecast, forecast
from minipool.daemons.negotiator.limits import total
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.want import Want
from minipool.scheduling.matching.need import Seat
from minipool.scheduling.matching.placement import place
from minipool.scheduling.matching.slots import CPUS, MEMORY
from minipool.scheduling.planning import Entry

FAILURES_BEFORE_STOCKTAKING = 16


class Pass:
    """A `planning.Machine`. After `run`, it holds what was reserved and for whom.

    Unless it is `thorough`, it works out the reservation only when something could backfill.
    """

    def __init__(self, state: State, thorough: bool) -> None:
        self._state = state
        self._thorough = thorough
        self._failures = 0
        self._is_exhausted = False
        self._free = state.ledger.free
        self._served: dict[int, Want] = {}
        self._hopeless: dict[int, Want] = {}
        self.reservation: Forecast | None = None
        self.kept_limits: dict[str, Want] = {}  # those that an earlier want is gathering

    def run(self) -> "Pass":
        state = self._state
        self._keep_promises()
        state.planner.run(self, state.ctx.wall, lambda name: state.account(name).turn())
        for want in self._served.values():
            state.recount(want)
        for want in self._hopeless.values():
            state.park(want)
        return self

    def free(self) -> int:
        return 0 if self._is_exhausted else self._free.cpus

    def spare(self) -> int:
        return self.reservation.future.cpus if self.reservation else self._free.cpus

    def start(self, entry: Entry, spare_only: bool) -> bool:
        want = self._want(entry)
        allowed = want.allowed() & ~self._closed_by_limits(want)
        if spare_only and self.reservation:
            seats = self.reservation.place_beside(want.need, allowed)
        else:
            seats = place(want.need, self._free, allowed)
        if seats is None:
            self._note_failure(want)
            return False
        if not self._grant(want, seats):
            return False
        if self.reservation:
            self.reservation.note_started(seats, spare_only)
        return True

    def reserve(self, entry: Entry, cutoff: float) -> float | None:
        want = self._want(entry)
        if not (want.unpromised and want.is_viable()):
            return None
        if not want.reach() & ~self._closed_by_limits(want):
            return None  # idle slots would bring it no nearer to starting
        if not (self._thorough or self.free()):
            return self._state.ctx.wall
        self.reservation = forecast(self._state, want, cutoff)
        return self.reservation.start if self.reservation else None

    def _want(self, entry: Entry) -> Want:
        return self._state.wants[cast(int, entry.id)]

    def _closed_by_limits(self, want: Want) -> int:
        """Keeps the limits that alone hold it back, or smaller users would take them for ever."""
        limits = self._state.limits
        closed, wanted = limits.shortage(want.need, self.kept_limits)
        if (
            wanted.keys() - self.kept_limits
            and not limits.too_small(wanted)
            and place(want.need, self._free, want.allowed())
        ):
            self.kept_limits = dict.fromkeys(wanted, want) | self.kept_limits
        return closed

    def _note_failure(self, want: Want) -> None:
        self._failures += 1
        if self._failures == FAILURES_BEFORE_STOCKTAKING:
            self._is_exhausted = not self._could_anything_start()
        need = want.need
        if need.is_plain and not need.is_timed and not want.is_viable():
            self._hopeless[want.id] = want

    def _could_anything_start(self) -> bool:
        """CPUs may be idle where memory has run out, or on slots that suit nobody who waits."""
        state = self._state
        hopeful = (want for want in state.waiting.values() if want.id not in state.parked)
        jobs = [job for want in hopeful if want.entry.count for job in want.need.kinds]
        idle = self._free.roughly(CPUS, 1) & state.table.usable
        idle &= reduce(or_, [job.accepted() for job in jobs])
        smallest = min([job.least.get(MEMORY, 0) for job in jobs])
        return bool(idle & self._free.at_least(MEMORY, smallest) if smallest else idle)

    def _grant(self, want: Want, seats: list[Seat]) -> bool:
        state = self._state
        holdings = state.draft(want, seats)
        if want.need.has_limits and state.limits.passed(total(h.claim.limits for h in holdings)):
            return False
        state.grant(want, holdings)
        self._served[want.id] = want
        return True

    def _keep_promises(self) -> None:
        """What a preemption has freed goes to the want that caused it, ahead of everyone."""
        state = self._state
        for want in list(state.promised.values()):
            for promise in want.promises.copy():
                if any(victim.claim.id in state.ledger.holdings for victim in promise.victims):
                    continue
                state.drop_promise(want, promise)
                seats = place(want.need, self._free, want.allowed())
                if seats and self._grant(want, seats):
                    want.entry.count -= 1
                    state.enqueue(want)
