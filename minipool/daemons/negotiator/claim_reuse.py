"""Which claims the schedd must stop reusing, because someone who should come first waits for them.

A recalled claim ends with its job, and the next pass decides who gets its resources. So a needless
recall costs only time, and a missing one could starve a job.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from minipool.daemons.negotiator.claims import ClaimUsage
from minipool.daemons.negotiator.forecast import Forecast
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State
from minipool.scheduling.matching.slots import CPUS

_LAST = (float("inf"),)


class _Wish(NamedTuple):
    """The slots and the concurrency limits that some wants are waiting for."""

    slots: int = 0
    limits: frozenset[str] = frozenset()

    def joined(self, other: "_Wish") -> "_Wish":
        return _Wish(self.slots | other.slots, self.limits | other.limits)


class _Line:
    """Wishes in order of precedence."""

    def __init__(self, wishes: Iterable[tuple[tuple[float, ...], _Wish]]) -> None:
        ordered = sorted(wishes, key=lambda pair: pair[0])
        self._keys = [key for key, _ in ordered]
        self._so_far = list(accumulate((w for _, w in ordered), _Wish.joined, initial=_Wish()))
        self.everyone = self._so_far[-1]

    def ahead_of(self, key: tuple[float, ...]) -> _Wish:
        return self._so_far[bisect_left(self._keys, key)]


class _Queue:
    """All who wait: each submitter's wants in order, and the submitters by their turn."""

    def __init__(self, state: State, reservation: Forecast | None) -> None:
        self._state = state
        self._reserved = (
            reservation.request if reservation and reservation.request.unpromised else None
        )
        wishes = defaultdict(list)
        for request in state.waiting.values():
            if request.unpromised and request.is_viable():
                wishes[request.submitter].append((request.order, self._wish(request)))
        self._own = {submitter: _Line(pairs) for submitter, pairs in wishes.items()}
        self._others = _Line(
            ((state.account(submitter).turn(),), line.everyone)
            for submitter, line in self._own.items()
        )

    def requests(self, usage: ClaimUsage) -> bool:
        state, claim = self._state, usage.claim
        slot = state.table.by_name.get(claim.slot)
        bit = slot.bit if slot else 0
        return any(
            wish.slots & bit or not wish.limits.isdisjoint(claim.limits)
            for wish in self._ahead_of(usage)
        )

    def _wish(self, request: RequestState) -> _Wish:
        limits = self._state.limits
        closed, wanted = limits.shortage(request.spec)
        names = frozenset(() if limits.too_small(wanted) else wanted)
        return _Wish(request.reach() & ~closed, names)

    def _ahead_of(self, usage: ClaimUsage) -> Iterable[_Wish]:
        if usage.is_idle:
            yield self._others.everyone
            return
        state, submitter = self._state, usage.claim.submitter
        yield self._others.ahead_of((state.account(submitter).turn(-usage.weight),))
        served = state.requests.get(usage.request_id) if usage.request_id is not None else None
        if line := self._own.get(submitter):
            yield line.ahead_of(served.order if served else _LAST)
        reserved = self._reserved
        if reserved and reserved is not served and _must_gather(reserved, usage):
            yield _Wish(reserved.reach())


def _must_gather(request: RequestState, usage: ClaimUsage) -> bool:
    return request.gang or request.entry.width > usage.amounts.get(CPUS, 0)


def claims_not_to_reuse(state: State, reservation: Forecast | None) -> list[ClaimUsage]:
    queue = _Queue(state, reservation)
    overdrawn = state.limits.passed(dict.fromkeys(state.limits.used, 0.0)).keys()
    promises = [promise for request in state.promised.values() for promise in request.promises]
    awaited = {victim for promise in promises for victim in promise.victims}
    return [
        usage
        for usage in state.claims.usages.values()
        if not (usage.no_reuse or usage.promised or usage.evicting)
        and (
            usage in awaited
            or queue.requests(usage)
            or not overdrawn.isdisjoint(usage.claim.limits)
        )
    ]
