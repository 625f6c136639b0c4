"""One negotiation cycle: the planner picks who is next, and the matcher finds them slots."""

from functools import reduce
from operator import or_
from typing import cast

from minipool.daemons.negotiator.forecast import Forecast, forecast
from minipool.daemons.negotiator.limits import total
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State
from minipool.scheduling.matching.placement import place
from minipool.scheduling.matching.slots import CPUS, MEMORY
from minipool.scheduling.matching.spec import Allocation
from minipool.scheduling.planning import Entry

FAILURES_BEFORE_CAPACITY_CHECK = 16


class Cycle:
    """The pool as the planner sees it, a `planning.Machine`. `run` matches, and reserves for the
    first blocked request. Unless `thorough`, it reserves only if something could backfill."""

    def __init__(self, state: State, thorough: bool) -> None:
        self._state = state
        self._thorough = thorough
        self._failures = 0
        self._is_exhausted = False
        self._free = state.claims.free
        self._served: dict[int, RequestState] = {}
        self._unmatchable: dict[int, RequestState] = {}
        self.reservation: Forecast | None = None
        self.reserved_limits: dict[str, RequestState] = {}  # for an earlier request

    def run(self) -> "Cycle":
        state = self._state
        self._finish_preemptions()
        state.planner.run(self, state.ctx.wall, lambda name: state.account(name).share_key())
        for request in self._served.values():
            state.recount(request)
        for request in self._unmatchable.values():
            state.mark_unmatchable(request)
        return self

    def free(self) -> int:
        return 0 if self._is_exhausted else self._free.cpus

    def spare(self) -> int:
        return self.reservation.future.cpus if self.reservation else self._free.cpus

    def start(self, entry: Entry, spare_only: bool) -> bool:
        request = self._request(entry)
        allowed = request.allowed() & ~self._closed_by_limits(request)
        if spare_only and self.reservation:
            allocations = self.reservation.place_beside(request.spec, allowed)
        else:
            allocations = place(request.spec, self._free, allowed)
        if allocations is None:
            self._note_failure(request)
            return False
        if not self._grant(request, allocations):
            return False
        if self.reservation:
            self.reservation.note_started(allocations, spare_only)
        return True

    def reserve(self, entry: Entry, cutoff: float) -> float | None:
        request = self._request(entry)
        if not (request.unserved and request.is_viable()):
            return None
        if not request.suitable() & ~self._closed_by_limits(request):
            return None  # idle slots would bring it no nearer to starting
        if not (self._thorough or self.free()):
            return self._state.ctx.wall
        self.reservation = forecast(self._state, request, cutoff)
        return self.reservation.start if self.reservation else None

    def _request(self, entry: Entry) -> RequestState:
        return self._state.requests[cast(int, entry.id)]

    def _closed_by_limits(self, request: RequestState) -> int:
        """The slots that limits deny it. It reserves limits that alone block it, not to starve."""
        limits = self._state.limits
        closed, wanted = limits.shortage(request.spec, self.reserved_limits)
        if (
            wanted.keys() - self.reserved_limits
            and not limits.too_small(wanted)
            and place(request.spec, self._free, request.allowed())
        ):
            self.reserved_limits = dict.fromkeys(wanted, request) | self.reserved_limits
        return closed

    def _note_failure(self, request: RequestState) -> None:
        self._failures += 1
        if self._failures == FAILURES_BEFORE_CAPACITY_CHECK:
            self._is_exhausted = not self._could_anything_start()
        spec = request.spec
        if spec.is_plain and not spec.is_timed and not request.is_viable():
            self._unmatchable[request.id] = request

    def _could_anything_start(self) -> bool:
        """Whether an idle CPU has enough memory beside it, on a slot that suits some request."""
        state = self._state
        jobs = [job for each in state.matchable() if each.entry.count for job in each.spec.kinds]
        idle = self._free.roughly(CPUS, 1) & state.table.usable
        idle &= reduce(or_, [job.accepted() for job in jobs])
        smallest = min([job.least.get(MEMORY, 0) for job in jobs])
        return bool(idle & self._free.at_least(MEMORY, smallest) if smallest else idle)

    def _grant(self, request: RequestState, allocations: list[Allocation]) -> bool:
        state = self._state
        usages = state.new_claims(request, allocations)
        if request.spec.has_limits and state.limits.exceeded(total(u.claim.limits for u in usages)):
            return False
        state.grant(request, usages)
        self._served[request.id] = request
        return True

    def _finish_preemptions(self) -> None:
        """Gives what a preemption has freed to the request that caused it, ahead of everyone."""
        state = self._state
        for request in list(state.preempting.values()):
            for preemption in request.preemptions.copy():
                if any(victim.claim.id in state.claims.usages for victim in preemption.victims):
                    continue
                state.drop_preemption(request, preemption)
                allocations = place(request.spec, self._free, request.allowed())
                if allocations and self._grant(request, allocations):
                    request.entry.count -= 1
                    state.enqueue(request)
