"""One negotiation cycle: the planner picks who is next, and the matcher finds them slots."""

from functools import reduce
from operator import or_
from typing import cast

from minipool.daemons.negotiator import caps, running_limit
from minipool.daemons.negotiator.claims import ClaimUsage, Right
from minipool.daemons.negotiator.forecast import Forecast, forecast
from minipool.daemons.negotiator.limits import total
from minipool.daemons.negotiator.overtaking import Overtaking
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State
from minipool.scheduling.matching.placement import place
from minipool.scheduling.matching.slots import CPUS, MEMORY, Amounts, covers
from minipool.scheduling.matching.spec import Allocation
from minipool.scheduling.planning import Entry

FAILURES_BEFORE_CAPACITY_CHECK = 16
# With this many requests waiting, the check is made at once: it costs less than trying each.
QUICK_TO_CHECK = range(FAILURES_BEFORE_CAPACITY_CHECK, 100)
FAILURES_REMEMBERED = 4


class Cycle:
    """The pool as the planner sees it, a `planning.Machine`. `run` matches, and reserves for the
    first blocked request. Unless `thorough`, it reserves only if something could backfill."""

    def __init__(self, state: State, thorough: bool) -> None:
        self._state = state
        self._thorough = thorough
        self._failures = 0
        self._too_large: dict[tuple[int, bool], list[Amounts]] = {}  # by slots, and `spare_only`
        self._is_exhausted = False
        self._free = state.claims.free
        self._served: dict[int, RequestState] = {}
        self._unmatchable: dict[int, RequestState] = {}
        self.places = running_limit.places(state)  # how many more jobs may start
        self._overtaking: Overtaking | None = None
        self.reservation: Forecast | None = None
        self.reserved_limits: dict[str, RequestState] = {}  # for an earlier request

    def run(self) -> "Cycle":
        state = self._state
        state.leads.advance(state.ctx.now, state.ctx.wall, state.settings.halflife)
        state.too_heavy.clear()
        self._finish_preemptions()
        state.planner.run(self, state.ctx.wall, state)
        for request in self._served.values():
            state.recount(request)
        for request in self._unmatchable.values():
            state.mark_unmatchable(request)
        state.leads.note_waiting(self._contenders(), state.ctx.wall)
        return self

    def free(self) -> int:
        return 0 if self._is_exhausted or self.places <= 0 else self._free.cpus

    def spare(self) -> int:
        return self.reservation.future.cpus if self.reservation else self._free.cpus

    def is_closed(self, submitter: str) -> bool:
        held = self._state.accounts.held
        return any(held[cap.name] >= cap.size for cap in self._state.quotas.caps(submitter))

    def start(self, entry: Entry, spare_only: bool) -> bool:
        request = self._request(entry)
        is_doubted = self._overtaking and self._overtaking.is_doubted(request)
        return self._start(request, "spare" if spare_only or is_doubted else "gap")

    def start_ahead(self, entry: Entry, as_trial: bool) -> bool:
        request, rights = self._request(entry), self._overtaking
        if rights is None:
            return False
        if as_trial:
            return rights.may_try(request) and self._start(request, "trial")
        return rights.outranks(request) and self._start(request, "priority")

    def _contenders(self) -> dict[str, bool]:
        """The submitters that wait for slots, each with whether any of its jobs is wide."""
        state, found = self._state, {}
        for entry, wants_wide in state.planner.heads():
            request = self._request(entry)
            is_open = request.suitable() & ~state.limits.shortage(request.spec).closed
            if is_open and request.is_viable() and not self._is_capped_alone(request):
                found[entry.submitter] = wants_wide
        return found

    def _is_capped_alone(self, request: RequestState) -> bool:
        """Whether it waits for something other than its turn, which a group's members share."""
        state = self._state
        ceilings = any(not cap.setting for cap in caps.in_the_way(state, request))
        return ceilings or bool(caps.too_small(state, request))

    def _start(self, request: RequestState, right: Right) -> bool:
        """`right` is that by which it passes the reservation, if there is one yet."""
        if full := caps.in_the_way(self._state, request):
            caps.keep_room(self._state, request, full)
            return False
        allowed = request.allowed() & ~self._closed_by_limits(request)
        allocations = self._place_unless_hopeless(request, allowed, right == "spare")
        if allocations is None:
            self._note_failure(request)
            return False
        if not (usages := self._grant(request, allocations)):
            return False
        if self.reservation and self._overtaking:
            passed = self._overtaking.note_start(request, right)
            for usage in usages:
                usage.passed = passed
            self.reservation.note_started(allocations, right == "spare")
        return True

    def _place_unless_hopeless(
        self, request: RequestState, allowed: int, spare_only: bool
    ) -> list[Allocation] | None:
        """Does not try a job if one that asked for less has just failed on the same slots."""
        spec, job = request.spec, request.spec.first
        failed: list[Amounts] = []
        if spec.nodes == 1 and spec.is_plain and not self._state.quotas.caps(request.submitter):
            failed = self._too_large.setdefault((allowed & job.accepted(), spare_only), [])
        if any(covers(job.least, smaller) for smaller in failed):
            return None
        if allocations := self._place(request, allowed, spare_only):
            self._too_large.clear()  # the reservation may have moved
        else:
            failed[:] = [job.least, *failed][:FAILURES_REMEMBERED]
        return allocations

    def _place(
        self, request: RequestState, allowed: int, spare_only: bool = False
    ) -> list[Allocation] | None:
        while True:
            if spare_only and self.reservation:
                allocations = self.reservation.place_beside(request.spec, allowed)
            else:
                allocations = place(request.spec, self._free, allowed)
            if not (allocations and (heavy := caps.too_heavy(self._state, request, allocations))):
                return allocations
            allowed &= ~heavy

    def reserve(self, entry: Entry, cutoff: float) -> float | None:
        request = self._request(entry)
        if not (request.unserved and request.is_viable()):
            return None
        if not request.suitable() & ~self._closed_by_limits(request):
            return None  # idle slots would bring it no nearer to starting
        if caps.in_the_way(self._state, request):
            return None
        if self.places <= 0 or not (self._thorough or self.free()):
            return self._state.ctx.wall
        self.reservation = forecast(self._state, request, cutoff)
        if self.reservation is None:
            return None
        self._overtaking = Overtaking(self._state, self.reservation)
        return self.reservation.start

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
        is_worth_it = self._free.cpus and len(self._state.waiting) in QUICK_TO_CHECK
        if self._failures == (1 if is_worth_it else FAILURES_BEFORE_CAPACITY_CHECK):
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

    def _grant(self, request: RequestState, allocations: list[Allocation]) -> list[ClaimUsage]:
        """Matches the request. Returns its claims: none if they would pass a limit."""
        state = self._state
        if self.places <= 0:
            return []
        usages = state.new_claims(request, allocations)
        if request.spec.has_limits and state.limits.exceeded(total(u.claim.limits for u in usages)):
            return []
        state.grant(request, usages)
        self.places -= 1
        self._served[request.id] = request
        return usages

    def _finish_preemptions(self) -> None:
        """Gives what a preemption has freed to the request that caused it, ahead of everyone."""
        state = self._state
        for request in list(state.preempting.values()):
            for preemption in request.preemptions.copy():
                if any(victim.claim.id in state.claims.usages for victim in preemption.victims):
                    continue
                state.drop_preemption(request, preemption)
                allocations = self._place(request, request.allowed())
                if allocations and self._grant(request, allocations):
                    request.entry.count -= 1
                    state.enqueue(request)
