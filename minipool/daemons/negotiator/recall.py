"""Which claims the schedd must stop reusing, because someone who should come first waits for them.

A recalled claim ends with its job, and the next pass decides who gets its resources. So a needless
recall costs only time, and a missing one could starve a job.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from minipool.daemons.negotiator.forecast import Forecast
from minipool.daemons.negotiator.ledger import Holding
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.want import Want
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
        self._reserved = reservation.want if reservation and reservation.want.unpromised else None
        wishes = defaultdict(list)
        for want in state.waiting.values():
            if want.unpromised and want.is_viable():
                wishes[want.submitter].append((want.order, self._wish(want)))
        self._own = {submitter: _Line(pairs) for submitter, pairs in wishes.items()}
        self._others = _Line(
            ((state.account(submitter).turn(),), line.everyone)
            for submitter, line in self._own.items()
        )

    def wants(self, holding: Holding) -> bool:
        state, claim = self._state, holding.claim
        slot = state.table.by_name.get(claim.slot)
        bit = slot.bit if slot else 0
        return any(
            wish.slots & bit or not wish.limits.isdisjoint(claim.limits)
            for wish in self._ahead_of(holding)
        )

    def _wish(self, want: Want) -> _Wish:
        limits = self._state.limits
        closed, wanted = limits.shortage(want.need)
        names = frozenset(() if limits.too_small(wanted) else wanted)
        return _Wish(want.reach() & ~closed, names)

    def _ahead_of(self, holding: Holding) -> Iterable[_Wish]:
        if holding.is_idle:
            yield self._others.everyone
            return
        state, submitter = self._state, holding.claim.submitter
        yield self._others.ahead_of((state.account(submitter).turn(-holding.weight),))
        served = state.wants.get(holding.demand) if holding.demand is not None else None
        if line := self._own.get(submitter):
            yield line.ahead_of(served.order if served else _LAST)
        reserved = self._reserved
        if reserved and reserved is not served and _must_gather(reserved, holding):
            yield _Wish(reserved.reach())


def _must_gather(want: Want, holding: Holding) -> bool:
    return want.gang or want.entry.width > holding.amounts.get(CPUS, 0)


def to_recall(state: State, reservation: Forecast | None) -> list[Holding]:
    queue = _Queue(state, reservation)
    overdrawn = state.limits.passed(dict.fromkeys(state.limits.used, 0.0)).keys()
    promises = [promise for want in state.promised.values() for promise in want.promises]
    awaited = {victim for promise in promises for victim in promise.victims}
    return [
        holding
        for holding in state.ledger.holdings.values()
        if not (holding.recalled or holding.promised or holding.evicting)
        and (
            holding in awaited
            or queue.wants(holding)
            or not overdrawn.isdisjoint(holding.claim.limits)
        )
    ]
