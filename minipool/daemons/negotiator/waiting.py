"""Why a job waits although some slot would suit it: who holds the slots, and who is ahead."""

from collections.abc import Iterator
from typing import cast

from minipool.daemons.negotiator import caps, running_limit
from minipool.daemons.negotiator.claims import ClaimUsage
from minipool.daemons.negotiator.cycle import Cycle
from minipool.daemons.negotiator.forecast import Forecast, forecast
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.state import State
from minipool.protocol.negotiation import IdleReason
from minipool.scheduling.matching import codes
from minipool.scheduling.matching.explain.constraints import amount_text, requested
from minipool.scheduling.matching.explain.reason import Reason, listing, naming
from minipool.scheduling.matching.explain.rejections import (
    in_brief,
    permanent_rejections,
    rejections,
)
from minipool.scheduling.matching.placement import place
from minipool.scheduling.matching.slots import GPUS
from minipool.scheduling.matching.spec import MatchSpec
from minipool.wording import duration, plural

CONCURRENCY_LIMIT = "concurrency_limit"
GANG_WAITING = "gang_waiting"


def brief(state: State, cycle: Cycle, request: RequestState) -> IdleReason:
    """The short reason for `q`. It runs for every waiting request, so it places nothing."""
    reservation = cycle.reservation
    if not request.is_viable():
        if request.refusing:
            return IdleReason(request.id, f"refused by {min(request.refusing)}")
        key = (state.table.changes.position, request.spec.is_timed and state.columns.ticks)
        if request.rejection[0] != key:
            request.rejection = key, in_brief(request.spec)
        return IdleReason(request.id, request.rejection[1])
    if request.preemptions:
        return IdleReason(request.id, "waiting for a preempted job to leave")
    if cycle.places <= 0:
        return IdleReason(request.id, f"the pool is at {running_limit.SETTING}")
    if full := caps.in_the_way(state, request):
        return IdleReason(request.id, caps.name_of(full[0]))
    if short := state.limits.shortage(request.spec, cycle.reserved_limits).wanted:
        return IdleReason(request.id, f"concurrency limit {listing(list(short))}")
    if reservation and (first := reservation.request).gang:
        if first is request:
            reason = f"gathering {plural(request.spec.nodes, 'slot')}{_after(reservation.awaited)}"
            start = reservation.start if _is_foreseen(state, reservation) else None
            return IdleReason(request.id, reason, start and round(start, 0))
        if request.suitable() & first.suitable():
            return IdleReason(request.id, f"slots are busy, or kept for gang {first.job}")
    return IdleReason(request.id, "the slots that suit it are busy")


def permanent_reasons(state: State, request: RequestState) -> list[Reason]:
    found = [*_limits_too_small(state, request.spec), *permanent_rejections(request.spec)]
    return found or list(caps.reasons(state, request, caps.too_small(state, request)))


def present_reasons(
    state: State, cycle: Cycle, request: RequestState, job: str, spec: MatchSpec
) -> list[Reason]:
    """Why `job`, one of the request's, waits now; then why other slots would not do. Not empty."""
    found = [*refused(state, request), *_preempting(request)]
    found += _limits_in_use(state, cycle, request)
    is_unmatched = request.entry.count or not request.matches
    if is_unmatched and cycle.places <= 0:
        found.insert(0, running_limit.reason(state))
    if is_unmatched and (full := caps.in_the_way(state, request)):
        return [*caps.reasons(state, request, full), *found]
    if request.is_viable() and not request.preemptions and is_unmatched:
        found += _no_free_slot(state, cycle, request, job)
    if not found:
        return [Reason("starting", "Nothing holds it back: it is being matched and started.")]
    return found + rejections(spec, state.table.present)


def jobs_on(usages: list[ClaimUsage]) -> list[str]:
    """Each job and its user. A job that has only just started may not be known by its id."""
    described = (
        f"job {usage.job} of {usage.claim.submitter}"
        if usage.job
        else f"{'an idle claim' if usage.is_idle else 'a job'} of {usage.claim.submitter}"
        for usage in usages
    )
    return list(dict.fromkeys(described))


def _after(usages: list[ClaimUsage]) -> str:
    jobs = list(dict.fromkeys(usage.job for usage in usages if usage.job))
    return f", after {listing(jobs)}" if jobs else ""


def _limits_too_small(state: State, spec: MatchSpec) -> Iterator[Reason]:
    closed, wanted = state.limits.shortage(spec)
    for name in state.limits.too_small(wanted) if closed == state.table.present else ():
        setting = state.settings.cited(state.settings.limit_setting(name))
        yield Reason(
            CONCURRENCY_LIMIT,
            f"It needs {wanted[name]:.10g} of the concurrency limit {name}, and {setting} allows "
            f"only {state.limits.size(name):.10g} in the whole pool.",
            fix=f"Set {name.upper()}_LIMIT = {wanted[name]:.10g}, then run `minipool reconfig`.",
        )


def _limits_in_use(state: State, cycle: Cycle, request: RequestState) -> Iterator[Reason]:
    limits = state.limits
    for name, amount in limits.shortage(request.spec, cycle.reserved_limits).wanted.items():
        setting = state.settings.cited(state.settings.limit_setting(name))
        users = [usage for usage in state.claims.usages.values() if name in usage.claim.limits]
        message = (
            f"It needs {amount:.10g} of the concurrency limit {name}. {setting} allows "
            f"{limits.size(name):.10g}, and {limits.used.get(name, 0):.10g} of that is in use"
            f"{' by ' * bool(users)}{listing(jobs_on(users))}."
        )
        if (first := cycle.reserved_limits.get(name, request)) is not request:
            message += f" The rest is kept for job {first.job}, which comes first."
        machines = list(dict.fromkeys(usage.claim.machine for usage in users))
        yield Reason(CONCURRENCY_LIMIT, message, machines, f"Wait, or raise {setting}.")


def refused(state: State, request: RequestState) -> Iterator[Reason]:
    names = sorted(request.refusing & state.table.by_name.keys())
    if names:
        refusal = request.refusals[names[0]]
        yield Reason(
            "refused",
            f"{listing(names)} matched, but then turned the job down: "
            f"{refusal.reason.rstrip('.')}. It is offered again in "
            f"{duration(max(refusal.until - state.ctx.now, 1))}.",
            list(dict.fromkeys(state.table.by_name[name].machine for name in names)),
        )


def _preempting(request: RequestState) -> Iterator[Reason]:
    if victims := [victim for preemption in request.preemptions for victim in preemption.victims]:
        yield Reason(
            "preempting",
            f"It starts once the eviction of {listing(jobs_on(victims))} is over.",
            list(dict.fromkeys(victim.claim.machine for victim in victims)),
        )


def _no_free_slot(state: State, cycle: Cycle, request: RequestState, job: str) -> Iterator[Reason]:
    reservation, suitable = cycle.reservation, request.suitable()
    is_reserved = reservation is not None and reservation.request is request
    is_behind = reservation and not is_reserved and reservation.request.suitable() & suitable
    is_limited = state.limits.shortage(request.spec, cycle.reserved_limits).closed
    if not place(request.spec, state.claims.free, suitable):
        coming = reservation if is_reserved else forecast(state, request)
        if own := _own_jobs_first(state, request, job, is_reserved):
            yield _busy(state, request, None, False)  # the next free slot is not this job's
            yield own
        else:
            yield _busy(state, request, coming, is_reserved)
        if reservation and is_behind and reservation.request.gang:
            yield _behind(state, request, reservation)
        yield from _fair_share(state, request)
    elif reservation and not (is_reserved or is_limited) and request.entry.count:
        yield _behind(state, request, reservation)


def _own_jobs_first(
    state: State, request: RequestState, job: str, is_reserved: bool
) -> Reason | None:
    """That its submitter's other jobs are ahead. For gangs the reservation says so instead."""
    if request.gang:
        return None
    ahead = [
        other
        for other in ([] if is_reserved else state.waiting.values())
        if other.submitter == request.submitter
        and not other.gang
        and other.order < request.order
        and other.suitable() & request.suitable()
    ]
    first = min([*ahead, request], key=lambda other: other.order)
    if first.job in (job, ""):
        return None
    return Reason(
        "own_jobs_first",
        f"It is one of {sum(other.entry.count for other in [*ahead, request]):,} jobs of "
        f"{request.submitter} in line for these slots. They start by priority, then in order of "
        f"submission, and job {first.job} is next.",
        state.table.machines(request.suitable()),
        f"`minipool edit {job} priority={first.entry.priority + 1}` puts it first.",
    )


def _busy(
    state: State, request: RequestState, coming: Forecast | None, is_reserved: bool
) -> Reason:
    table, job, suitable = state.table, request.spec.first, request.suitable()
    free = [state.claims.free.amounts[slot.index] for slot in table.slots(suitable)]
    most = {name: max(0, *[amounts.get(name, 0) for amounts in free]) for name in job.least}
    lacking = [name for name, amount in job.least.items() if most[name] < amount]
    code, where = GANG_WAITING if request.gang else codes.RESOURCES, naming(table, suitable)
    if request.gang:
        slots = plural(request.spec.nodes, "slot")
        message = f"The gang needs {slots} at once, and too few are free on {where}."
    else:
        message = f"The slots that suit it, on {where}, are all busy."
    if GPUS in job.least and "RequireGPUs" in job.ad and not (lacking or request.gang):
        message += " The GPUs that are free there may not satisfy its require_gpus."
    for name in lacking[:1]:
        message += (
            f" It asks for request_{name} = {requested(job, name)}, and the most that one of "
            f"them has free is {amount_text(name, most[name])}."
        )
    if coming is None:
        return Reason(code, message, table.machines(suitable))
    if not _is_foreseen(state, coming):
        first = " It is first in line." * (is_reserved and not _behind_in_turn(state, request))
        return Reason(code, f"{message}{first} {_waits_for(coming)}", table.machines(suitable))
    when = duration(max(coming.start - state.ctx.wall, 0))
    if is_reserved:
        message += f" It is first in line, and is expected to start in {when}"
    else:
        message += f" Room for it is expected in {when}"
    message += f"{', after ' * bool(coming.awaited)}{listing(jobs_on(coming.awaited))}."
    return Reason(code, message, table.machines(suitable), expected_start=coming.start)


def _is_foreseen(state: State, coming: Forecast) -> bool:
    """Whether estimates or history support the expected start, and nobody else is due first."""
    return not (coming.guessed or _behind_in_turn(state, coming.request))


def _waits_for(coming: Forecast) -> str:
    text = f"It waits for {listing(jobs_on(coming.awaited)) or 'its turn'}."
    if coming.guessed:
        text += " No estimated_runtime or history tells how long that will take."
    return text


def _behind_in_turn(state: State, request: RequestState) -> list[str]:
    """The waiting submitters that must catch up before a wide job has its turn."""
    if request.entry.width <= 1 or not state.leads.of(request.submitter):
        return []
    turn = state.turn(request.submitter, request.entry.width)
    return [
        entry.submitter
        for entry, _ in state.planner.heads()
        if entry.submitter != request.submitter
        and state.turn(entry.submitter, entry.width) < turn
        and (other := state.requests[cast(int, entry.id)]).suitable() & request.suitable()
        and not caps.in_the_way(state, other)
    ]


def _behind(state: State, request: RequestState, reservation: Forecast) -> Reason:
    first, policy = reservation.request, state.settings.policy
    when = duration(max(reservation.start - state.ctx.wall, 0))
    message = (
        f"{'Gang' if first.gang else 'Job'} {first.job} of {first.submitter} comes first, and "
        "slots are being kept for it. "
    )
    is_foreseen = _is_foreseen(state, reservation)
    message += f"It is expected to start in {when}." if is_foreseen else _waits_for(reservation)
    if policy.backfills and not is_foreseen:
        fix = "A job with a short estimated_runtime may go ahead."
    elif policy.backfills:
        fix = f"A job that is expected to end within {when} may go ahead: set estimated_runtime."
    else:
        fix = f"{state.settings.cited('DEDICATED_SCHEDULER_POLICY')} = easy lets short jobs pass."
    machines = list(dict.fromkeys(slot.machine for slot, _ in reservation.allocations))
    return Reason(GANG_WAITING if request.gang else "reserved", message, machines, fix)


def _fair_share(state: State, request: RequestState) -> Iterator[Reason]:
    mine, suitable = state.account(request.submitter), request.suitable()
    rivals = {r.submitter: None for r in state.waiting.values() if r.suitable() & suitable}
    rivals.update({usage.claim.submitter: None for _, usage in state.claims.on(suitable)})
    rivals.pop(request.submitter, None)
    if not rivals:
        return
    accounts = [(state.account(name), name) for name in rivals]
    accounts.sort(key=lambda pair: pair[0].share_key())
    others = [f"{name} (priority {a.priority:.2f}, using {a.usage:.10g})" for a, name in accounts]
    waiting = {other.submitter for other in state.waiting.values()}
    turn = state.share(request.submitter)
    ahead = sorted((n for n in rivals if n in waiting and state.share(n) < turn), key=state.share)
    notes = ""
    if request.entry.width > 1 and (ahead := _behind_in_turn(state, request)):
        notes += " A wide job waits until the others have caught up with its submitter."
    if quota := state.quotas.quota(request.submitter):
        notes += (
            f" Group {quota.name} uses {state.accounts.held[quota.name]:.6g} of its quota of "
            f"{quota.size:.6g}, from {state.settings.cited(quota.setting)}; the group that uses "
            "least of its quota goes first."
        )
    share = 1 / sum(mine.priority / account.priority for account, _ in [*accounts, (mine, "")])
    yield Reason(
        "fair_share",
        f"{request.submitter} (priority {mine.priority:.2f}, using {mine.usage:.10g}; lower "
        f"priority is better) is due {share:.0%} of these slots, beside {listing(others)}. The "
        f"next free one goes to {ahead[0] if ahead else request.submitter}.{notes}",
        state.table.machines(suitable),
        "See `minipool userprio`.",
    )
