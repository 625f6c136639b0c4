"""Whether a ceiling or a quota holds a request back, and the words that say so."""

from collections.abc import Iterator, Mapping
from itertools import islice

from minipool.daemons.negotiator.quotas import Cap
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State
from minipool.scheduling.matching.explain.reason import Reason
from minipool.scheduling.matching.spec import Allocation

SLOTS_WEIGHED = 64  # to tell the least that a request weighs, which mostly is the same on all


def least_weight(state: State, request: RequestState) -> float:
    """The slot weight that one of its jobs, or its gang, would take on the lightest slots."""
    if request.least_weight[0] != (key := (state.table.changes.position, request.suitable())):
        weigh, kinds = state.claims.weight, request.spec.kinds.items()
        weights = (
            sum(weigh(slot, slot.charge(job.least)) * count for job, count in kinds)
            for slot in islice(state.table.slots(request.suitable()), SLOTS_WEIGHED)
        )
        request.least_weight = key, min(weights, default=request.spec.width)
    return request.least_weight[1]


def weight_of(state: State, request: RequestState) -> float:
    """The same on the slots that are free, if this cycle has found all of those too heavy."""
    return state.too_heavy.get(request.id) or least_weight(state, request)


def too_heavy(state: State, request: RequestState, allocations: list[Allocation]) -> int:
    """The heaviest slot of a placement that would pass a cap, as a mask, or else 0."""
    if not state.quotas.caps(request.submitter):
        return 0
    weights = [(state.claims.weight(slot, charge), slot.bit) for slot, charge in allocations]
    total = sum(weight for weight, _ in weights)
    if not any(state.quotas.passed(request.submitter, total, {})):
        state.too_heavy.pop(request.id, None)
        return 0
    state.too_heavy[request.id] = total
    return max(weights)[1]


def in_the_way(state: State, request: RequestState, moving: Mapping[str, float] = {}) -> list[Cap]:
    """The caps that have no room for the request, or whose room is kept for another."""
    caps = state.quotas.caps(request.submitter)
    if not caps:
        return caps
    passed = list(state.quotas.passed(request.submitter, weight_of(state, request), moving))
    return [cap for cap in caps if cap in passed or _keeper(state, cap, request)]


def too_small(state: State, request: RequestState) -> list[Cap]:
    """The caps that the request would pass all by itself."""
    caps = state.quotas.caps(request.submitter)
    return [cap for cap in caps if cap.is_passed_by(least_weight(state, request))]


def keep_room(state: State, request: RequestState, caps: list[Cap]) -> None:
    """Keeps for a wide job what falls free under these caps, or narrower ones would starve it."""
    if request.entry.width > 1 and _could_start(state, request):
        for cap in caps:
            if not _keeper(state, cap, request):
                state.kept_caps[cap.name] = request


def _could_start(state: State, request: RequestState) -> bool:
    is_limited = not request.suitable() & ~state.limits.shortage(request.spec).closed
    return request.is_viable() and not (is_limited or too_small(state, request))


def _keeper(state: State, cap: Cap, request: RequestState) -> RequestState | None:
    """The request that the cap's room is kept for, if that one comes before this."""
    first = state.kept_caps.get(cap.name, request)
    if first is request or not _could_start(state, first):
        return None
    if first.submitter == request.submitter:
        return first if first.entry.priority >= request.entry.priority else None
    return first if state.turn(first.submitter, 1) <= state.turn(request.submitter, 1) else None


def name_of(cap: Cap) -> str:
    return f"quota of group {cap.name}" if cap.setting else f"ceiling of {cap.name}"


def reasons(state: State, request: RequestState, caps: list[Cap]) -> Iterator[Reason]:
    settings, weight = state.settings, weight_of(state, request)
    for cap in caps:
        message = f"It needs a slot weight of {weight:.10g}, and the {name_of(cap)}"
        if cap.setting:
            message += f", from {settings.cited(cap.setting)},"
            fix = f"Raise {cap.setting}, or set {settings.surplus_setting(cap.name)} = true."
        else:
            fix = f"An administrator can raise it: `minipool userprio --set-ceiling {cap.name} N`."
        if cap.is_passed_by(weight):
            message += f" is only {cap.size:.6g}."
        else:
            message += f" is {cap.size:.6g}, with {state.accounts.held[cap.name]:.6g} in use."
        if first := _keeper(state, cap, request):
            message += f" What falls free is kept for job {first.job}, which comes first."
        machines = state.table.machines(request.suitable())
        yield Reason("group_quota" if cap.setting else "ceiling", message, machines, fix)
