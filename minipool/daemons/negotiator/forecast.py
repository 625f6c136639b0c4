"""When and where a waiting request will fit, and what may start meanwhile without delaying it."""

import math
from collections import defaultdict
from collections.abc import Hashable

from msgspec import Struct

from minipool.daemons.negotiator.claims import ClaimUsage
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State
from minipool.scheduling.matching.placement import allocate, place, place_after, release
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.spec import Allocation, MatchSpec

# A job that has only just outlived its time, or its gang's first node, opens no gap for others.
ENDING_SECONDS = 1.0


class Forecast(Struct):
    """A request's expected start. `future` is what is free then, less its `allocations`."""

    request: RequestState
    start: float
    allocations: list[Allocation]
    awaited: list[ClaimUsage]  # the claims on those slots that must end first
    free: FreeResources
    future: FreeResources
    guessed: list[ClaimUsage]  # those of `awaited` whose end nothing foretells
    _spare: FreeResources | None = None
    _delaying: set[Hashable] = set()

    def place_beside(self, spec: MatchSpec, allowed: int) -> list[Allocation] | None:
        """Places work that may outlast `start`, if the request still fits then."""
        if self._spare is None:
            self._spare = self.free.copy()
            self._trim(self.allocations)
        return place(spec, self._spare, allowed) or self._move_reservation(spec, allowed)

    def note_started(self, allocations: list[Allocation], outlasts: bool) -> None:
        if outlasts:
            allocate(self.future, allocations)
        self._trim(allocations)

    def _trim(self, allocations: list[Allocation]) -> None:
        """Keeps `_spare`, on these slots, to what is free both now and at `start`."""
        if self._spare is None:
            return
        for slot, _ in allocations:
            now, then = self.free.amounts[slot.index], self.future.amounts[slot.index]
            self._spare.set(slot, {name: min(now[name], then[name]) for name in now})

    def _move_reservation(self, spec: MatchSpec, allowed: int) -> list[Allocation] | None:
        """Takes some of the reserved slots, if the request can have others at the same time."""
        key = tuple((job.key, count) for job, count in spec.kinds.items())
        allocations = None if key in self._delaying else place(spec, self.free, allowed)
        if allocations is None:
            return None
        release(self.future, self.allocations)
        allocate(self.future, allocations)
        moved = place(self.request.spec, self.future, self.request.allowed())
        release(self.future, allocations)
        before, self.allocations = self.allocations, moved or self.allocations
        allocate(self.future, self.allocations)
        if moved is None:
            self._delaying.add(key)
            return None
        self._trim(before + moved)
        return allocations


def _is_ending(state: State, usage: ClaimUsage) -> bool:
    due = usage.started + state.settings.policy.longest(usage.predicted, usage.stated)
    overdue = state.ctx.wall - due, state.ctx.now - usage.first_ended
    return usage.is_idle or any(0 <= seconds < ENDING_SECONDS for seconds in overdue)


def forecast(state: State, request: RequestState, cutoff: float = math.inf) -> Forecast | None:
    """The request's earliest start. None if it would not fit even after every claim has ended."""
    claims, now, policy = state.claims, state.ctx.wall, state.settings.policy
    suitable = request.suitable()
    ending: dict[float, list[ClaimUsage]] = defaultdict(list, {now: []})
    spared = []
    for _, usage in claims.on(suitable):
        is_in_turn = state.is_in_turn(usage)
        times = usage.started, usage.predicted, usage.stated
        end = policy.expected_end(*times, now, math.inf if is_in_turn else cutoff)
        if not is_in_turn and usage.passed and usage.passed.right == "spare":
            spared.append((end, usage))
        else:
            ending[now if _is_ending(state, usage) else end].append(usage)
    # What was spared is counted on last, or each job that overran would be spared once more.
    last = math.nextafter(max(ending), math.inf)
    for end, usage in spared:
        ending[max(end, last)].append(usage)
    releases = (
        (end, [each for usage in ending[end] for each in claims.allocations(usage)])
        for end in sorted(ending)
    )
    future = claims.free.copy()
    found = place_after(request.spec, future, suitable, releases)
    if found is None:
        return None
    start, allocations = found
    allocate(future, allocations)
    taken = {slot.name for slot, _ in allocations}
    ended = (usage for end, usages in ending.items() if end <= start for usage in usages)
    awaited = [usage for usage in ended if usage.claim.slot in taken]
    running = (usage for usage in awaited if not _is_ending(state, usage))
    guessed = [u for u in running if policy.is_guess(u.started, u.predicted, u.stated, now)]
    return Forecast(request, start, allocations, awaited, claims.free, future, guessed)
