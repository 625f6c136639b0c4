"""Which claims the schedd must stop reusing, because someone who should come first waits for them.

Such a claim ends with its job, and the next cycle decides who gets its resources. So naming one
needlessly costs only time, and missing one could starve a job.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import accumulate
from typing import NamedTuple

from minipool.daemons.negotiator import caps, running_limit
from minipool.daemons.negotiator.claims import ClaimUsage
from minipool.daemons.negotiator.forecast import Forecast
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State
from minipool.scheduling.matching.change_log import EVERY_SLOT
from minipool.scheduling.matching.slots import CPUS

_LAST = (float("inf"),)


class _Wanted(NamedTuple):
    """The slots, concurrency limits and caps that some requests are waiting for."""

    slots: int = 0
    limits: frozenset[str] = frozenset()
    caps: frozenset[str] = frozenset()

    def joined(self, other: "_Wanted") -> "_Wanted":
        return _Wanted(self.slots | other.slots, self.limits | other.limits, self.caps | other.caps)


class _Precedence:
    """What is wanted, in order of precedence."""

    def __init__(self, pairs: Iterable[tuple[tuple[float, ...], _Wanted]]) -> None:
        ordered = sorted(pairs, key=lambda pair: pair[0])
        self._keys = [key for key, _ in ordered]
        self._so_far = list(accumulate((w for _, w in ordered), _Wanted.joined, initial=_Wanted()))
        self.everyone = self._so_far[-1]

    def ahead_of(self, key: tuple[float, ...]) -> _Wanted:
        return self._so_far[bisect_left(self._keys, key)]


class _Waiters:
    """All who wait: each submitter's requests in order, and the submitters by their turn."""

    def __init__(self, state: State, reservation: Forecast | None) -> None:
        self._state = state
        self._reserved = reservation.request if reservation else None
        self._lacks_places = running_limit.places(state) <= 0  # then any claim is in the way
        by_submitter = defaultdict(list)
        for request in state.waiting.values():
            if request.unserved and request.is_viable():
                by_submitter[request.submitter].append((request.order, self._wanted(request)))
        self._own = {submitter: _Precedence(pairs) for submitter, pairs in by_submitter.items()}
        self._orders: dict[Hashable, tuple[_Precedence, _Precedence]] = {}
        self._rivals: dict[Hashable, _Wanted] = {}

    def waits_for(self, usage: ClaimUsage) -> bool:
        state, claim = self._state, usage.claim
        slot = state.table.by_name.get(claim.slot)
        bit = EVERY_SLOT if self._lacks_places else slot.bit if slot else 0
        counted_in = state.accounts.counted_in(claim.submitter)
        return any(
            wanted.slots & bit
            or not (wanted.limits.isdisjoint(claim.limits) and wanted.caps.isdisjoint(counted_in))
            for wanted in self._ahead_of(usage)
        )

    def _wanted(self, request: RequestState) -> _Wanted:
        limits = self._state.limits
        if full := caps.in_the_way(self._state, request):
            is_hopeless = caps.too_small(self._state, request)
            return _Wanted(caps=frozenset(() if is_hopeless else (cap.name for cap in full)))
        closed, wanted = limits.shortage(request.spec)
        names = frozenset(() if limits.too_small(wanted) else wanted)
        return _Wanted(request.suitable() & ~closed, names)

    def _of_rivals(self, submitter: str, weight: float, width: int) -> _Wanted:
        """What the submitters want who would come first, once a claim of this one's had ended."""
        state, lines = self._state, self._own.items()
        group = state.quotas.quota(submitter)
        with state.quotas.without(submitter, weight):
            if (key := (group, weight if state.quotas.any else 0)) not in self._orders:
                self._orders[key] = (
                    _Precedence((state.share(name), line.everyone) for name, line in lines),
                    _Precedence((state.turn(name, 1), line.everyone) for name, line in lines),
                )
            by_share, by_turn = self._orders[key]
            wanted = by_share.ahead_of(state.share(submitter, -weight))
            if width > 1:
                return wanted.joined(by_turn.ahead_of(state.turn(submitter, width, -weight)))
            return wanted

    def _ahead_of(self, usage: ClaimUsage) -> Iterable[_Wanted]:
        if usage.is_idle:
            yield from (line.everyone for line in self._own.values())
            return
        state, submitter = self._state, usage.claim.submitter
        key = submitter, usage.weight, usage.amounts.get(CPUS, 0)
        if key not in self._rivals:
            self._rivals[key] = self._of_rivals(*key)
        yield self._rivals[key]
        served = state.requests.get(usage.request_id) if usage.request_id is not None else None
        if line := self._own.get(submitter):
            yield line.ahead_of(served.order if served else _LAST)
        yield _Wanted(caps=frozenset(n for n, r in state.kept_caps.items() if r is not served))
        reserved = self._reserved
        if reserved and reserved is not served and _needs_more_than(reserved, usage):
            yield _Wanted(reserved.suitable())


def _needs_more_than(request: RequestState, usage: ClaimUsage) -> bool:
    is_larger = request.gang or request.entry.width > usage.amounts.get(CPUS, 0)
    return is_larger and request.unserved > 0


def claims_not_to_reuse(state: State, reservation: Forecast | None) -> list[ClaimUsage]:
    waiters = _Waiters(state, reservation)
    over_limit = state.limits.exceeded(dict.fromkeys(state.limits.used, 0.0)).keys()
    preemptions = [each for request in state.preempting.values() for each in request.preemptions]
    awaited = {victim for preemption in preemptions for victim in preemption.victims}
    return [
        usage
        for usage in state.claims.usages.values()
        if not (usage.no_reuse or usage.preempting or usage.evicting)
        and (
            usage in awaited
            or (usage.passed and usage.passed.right in ("priority", "trial"))
            or any(state.quotas.passed(usage.claim.submitter, 0.0, {}))
            or waiters.waits_for(usage)
            or not over_limit.isdisjoint(usage.claim.limits)
        )
    ]
