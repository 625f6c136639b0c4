"""Why a job waits although some slot would suit it: who holds the slots, and who is ahead."""

from collections.abc import Iterator

from minipool.daemons.negotiator.forecast import Forecast, forecast
from minipool.daemons.negotiator.ledger import Holding
from minipool.daemons.negotiator.scheduling import Pass
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.want import Want
from minipool.protocol.negotiation import Waiting
from minipool.scheduling.matching.explain.hurdles import RESOURCES, amount_text, requested
from minipool.scheduling.matching.explain.obstacles import in_brief, obstacles, permanent_obstacles
from minipool.scheduling.matching.explain.reason import Reason, listing, naming
from minipool.scheduling.matching.need import Need
from minipool.scheduling.matching.placement import place
from minipool.wording import duration, plural

CONCURRENCY_LIMIT = "concurrency_limit"
GANG_WAITING = "gang_waiting"


def brief(state: State, outcome: Pass, want: Want) -> Waiting:
    """The short reason for `q`. It runs for every waiting demand, so it places nothing."""
    reservation = outcome.reservation
    if not want.is_viable():
        if want.shunned:
            return Waiting(want.id, f"refused by {min(want.shunned)}")
        key = (state.table.journal.position, want.need.is_timed and state.columns.ticks)
        if want.obstacle[0] != key:
            want.obstacle = key, in_brief(want.need)
        return Waiting(want.id, want.obstacle[1])
    if want.promises:
        return Waiting(want.id, "waiting for a preempted job to leave")
    if short := state.limits.shortage(want.need, outcome.kept_limits).wanted:
        return Waiting(want.id, f"concurrency limit {listing(list(short))}")
    if reservation and reservation.want.gang:
        if reservation.want is want:
            reason = f"gathering {plural(want.need.nodes, 'slot')}{_after(reservation.awaited)}"
            return Waiting(want.id, reason, round(reservation.start, 0))
        if want.reach() & reservation.want.reach():
            return Waiting(want.id, f"slots are busy, or kept for gang {reservation.want.job}")
    return Waiting(want.id, "the slots that suit it are busy")


def permanent_reasons(state: State, need: Need) -> list[Reason]:
    return [*_limits_too_small(state, need), *permanent_obstacles(need)]


def present_reasons(state: State, outcome: Pass, want: Want, job: str, need: Need) -> list[Reason]:
    """For `job`, one of the want's. Never empty. They end with why other slots would not do."""
    found = [*refused(state, want), *_preempting(want), *_limits_in_use(state, outcome, want)]
    if want.is_viable() and not want.promises and (want.entry.count or not want.matches):
        found += _no_room(state, outcome, want, job)
    if not found:
        return [Reason("starting", "Nothing holds it back: it is being matched and started.")]
    return found + obstacles(need, state.table.present)


def jobs_on(holdings: list[Holding]) -> list[str]:
    """Each job and its user. A job that has only just started may not be known by its id."""
    described = (
        f"job {holding.job} of {holding.claim.submitter}"
        if holding.job
        else f"{'an idle claim' if holding.is_idle else 'a job'} of {holding.claim.submitter}"
        for holding in holdings
    )
    return list(dict.fromkeys(described))


def _after(holdings: list[Holding]) -> str:
    jobs = list(dict.fromkeys(holding.job for holding in holdings if holding.job))
    return f", after {listing(jobs)}" if jobs else ""


def _limits_too_small(state: State, need: Need) -> Iterator[Reason]:
    closed, wanted = state.limits.shortage(need)
    for name in state.limits.too_small(wanted) if closed == state.table.present else ():
        setting = state.settings.cited(state.settings.limit_setting(name))
        yield Reason(
            CONCURRENCY_LIMIT,
            f"It needs {wanted[name]:.10g} of the concurrency limit {name}, and {setting} allows "
            f"only {state.limits.size(name):.10g} in the whole pool.",
            fix=f"Set {name.upper()}_LIMIT = {wanted[name]:.10g}, then run `minipool reconfig`.",
        )


def _limits_in_use(state: State, outcome: Pass, want: Want) -> Iterator[Reason]:
    limits = state.limits
    for name, amount in limits.shortage(want.need, outcome.kept_limits).wanted.items():
        setting = state.settings.cited(state.settings.limit_setting(name))
        users = [held for held in state.ledger.holdings.values() if name in held.claim.limits]
        message = (
            f"It needs {amount:.10g} of the concurrency limit {name}. {setting} allows "
            f"{limits.size(name):.10g}, and {limits.used.get(name, 0):.10g} of that is in use"
            f"{' by ' * bool(users)}{listing(jobs_on(users))}."
        )
        if (first := outcome.kept_limits.get(name, want)) is not want:
            message += f" The rest is kept for job {first.job}, which comes first."
        machines = list(dict.fromkeys(holding.claim.machine for holding in users))
        yield Reason(CONCURRENCY_LIMIT, message, machines, f"Wait, or raise {setting}.")


def refused(state: State, want: Want) -> Iterator[Reason]:
    names = sorted(want.shunned & state.table.by_name.keys())
    if names:
        refusal = want.refusals[names[0]]
        yield Reason(
            "refused",
            f"{listing(names)} matched, but then turned the job down: "
            f"{refusal.reason.rstrip('.')}. It is offered again in "
            f"{duration(max(refusal.until - state.ctx.now, 1))}.",
            list(dict.fromkeys(state.table.by_name[name].machine for name in names)),
        )


def _preempting(want: Want) -> Iterator[Reason]:
    if victims := [victim for promise in want.promises for victim in promise.victims]:
        yield Reason(
            "preempting",
            f"It starts once the eviction of {listing(jobs_on(victims))} is over.",
            list(dict.fromkeys(victim.claim.machine for victim in victims)),
        )


def _no_room(state: State, outcome: Pass, want: Want, job: str) -> Iterator[Reason]:
    reservation = outcome.reservation
    is_reserved = reservation is not None and reservation.want is want
    is_behind = reservation and not is_reserved and reservation.want.reach() & want.reach()
    is_limited = state.limits.shortage(want.need, outcome.kept_limits).closed
    fits = place(want.need, state.ledger.free, want.reach())
    if not fits:
        coming = reservation if is_reserved else forecast(state, want)
        if own := _own_jobs_first(state, want, job, is_reserved):
            yield from (_busy(state, want, None, False), own)  # the next room is not this job's
        else:
            yield _busy(state, want, coming, is_reserved)
        if reservation and is_behind and reservation.want.gang:
            yield _behind(state, want, reservation)
        yield from _fair_share(state, want)
    elif reservation and not (is_reserved or is_limited) and want.entry.count:
        yield _behind(state, want, reservation)


def _own_jobs_first(state: State, want: Want, job: str, is_reserved: bool) -> Reason | None:
    """Gangs have an order of their own, and the reservation says where they stand."""
    if want.gang:
        return None
    ahead = [
        other
        for other in ([] if is_reserved else state.waiting.values())
        if other.submitter == want.submitter
        and not other.gang
        and other.order < want.order
        and other.reach() & want.reach()
    ]
    first = min([*ahead, want], key=lambda other: other.order)
    if first.job in (job, ""):
        return None
    return Reason(
        "own_jobs_first",
        f"It is one of {sum(other.entry.count for other in [*ahead, want]):,} jobs of "
        f"{want.submitter} in line for these slots. They start by priority, then in order of "
        f"submission, and job {first.job} is next.",
        state.table.machines(want.reach()),
        f"`minipool edit {job} priority={first.entry.priority + 1}` puts it first.",
    )


def _busy(state: State, want: Want, coming: Forecast | None, is_reserved: bool) -> Reason:
    table, job, reach = state.table, want.need.first, want.reach()
    free = [state.ledger.free.amounts[slot.index] for slot in table.slots(reach)]
    most = {name: max(0, *[amounts.get(name, 0) for amounts in free]) for name in job.least}
    lacking = [name for name, amount in job.least.items() if most[name] < amount]
    if want.gang:
        slots = plural(want.need.nodes, "slot")
        message = f"The gang needs {slots} at once, and too few are free on {naming(table, reach)}."
    else:
        message = f"The slots that suit it, on {naming(table, reach)}, are all busy."
    for name in lacking[:1]:
        message += (
            f" It asks for request_{name} = {requested(job, name)}, and the most that one of "
            f"them has free is {amount_text(name, most[name])}."
        )
    if coming is None:
        return Reason(GANG_WAITING if want.gang else RESOURCES, message, table.machines(reach))
    when = duration(max(coming.start - state.ctx.wall, 0))
    if is_reserved:
        message += f" It is first in line, and is expected to start in {when}"
    else:
        message += f" Room for it is expected in {when}"
    message += f"{', after ' * bool(coming.awaited)}{listing(jobs_on(coming.awaited))}."
    if any(h.predicted is None and h.stated is None and not h.is_idle for h in coming.awaited):
        message += " That is a guess: it waits for a job with no estimated_runtime and no history."
    code = GANG_WAITING if want.gang else RESOURCES
    return Reason(code, message, table.machines(reach), expected_start=coming.start)


def _behind(state: State, want: Want, reservation: Forecast) -> Reason:
    first, policy = reservation.want, state.settings.policy
    when = duration(max(reservation.start - state.ctx.wall, 0))
    message = (
        f"{'Gang' if first.gang else 'Job'} {first.job} of {first.submitter} comes first, and "
        f"slots are being kept for it. It is expected to start in {when}."
    )
    if policy.backfills:
        fix = f"A job that is expected to end within {when} may go ahead: set estimated_runtime."
    else:
        fix = f"{state.settings.cited('DEDICATED_SCHEDULER_POLICY')} = easy lets short jobs pass."
    machines = list(dict.fromkeys(slot.machine for slot, _ in reservation.seats))
    return Reason(GANG_WAITING if want.gang else "reserved", message, machines, fix)


def _fair_share(state: State, want: Want) -> Iterator[Reason]:
    mine, reach = state.account(want.submitter), want.reach()
    rivals = {w.submitter: None for w in state.waiting.values() if w.reach() & reach}
    for name, holdings in state.ledger.on_slot.items():
        if (slot := state.table.by_name.get(name)) and slot.bit & reach:
            rivals.update({holding.claim.submitter: None for holding in holdings.values()})
    rivals.pop(want.submitter, None)
    if not rivals:
        return
    accounts = sorted(((state.account(name), name) for name in rivals), key=lambda a: a[0].turn())
    others = [f"{name} (priority {a.priority:.2f}, using {a.usage:.10g})" for a, name in accounts]
    waiting = {other.submitter for other in state.waiting.values()}
    ahead = [name for a, name in accounts if name in waiting and a.turn() < mine.turn()]
    share = 1 / sum(mine.priority / account.priority for account, _ in [*accounts, (mine, "")])
    yield Reason(
        "fair_share",
        f"{want.submitter} (priority {mine.priority:.2f}, using {mine.usage:.10g}; lower priority "
        f"is better) is due {share:.0%} of these slots, beside {listing(others)}. The next free "
        f"one goes to {ahead[0] if ahead else want.submitter}.",
        state.table.machines(reach),
        "See `minipool userprio`.",
    )
