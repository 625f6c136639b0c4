"""From a match to a launch: requesting, gathering, reusing and releasing claims."""

from minipool.daemons.schedd.handlers import lifecycle
from minipool.daemons.schedd.handlers.launch import launch
from minipool.daemons.schedd.model.claims import Held
from minipool.daemons.schedd.model.groups import Group
from minipool.daemons.schedd.model.state import State
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, Claim
from minipool.protocol.execution import ClaimClosed, ClaimGranted, RequestClaim
from minipool.protocol.ids import NEGOTIATOR
from minipool.protocol.negotiation import ClaimEnded, Match, Preempt, Recall

MAX_SUBMIT_SIDE_JOBS = 200


def on_match(state: State, match: Match) -> None:
    group = state.groups.by_id.get(match.demand)
    if group is not None:
        group.matches_seen += 1
        group.believed = group.believed and group.believed - 1
        state.groups.changed[group] = None
    reachable = all(claim.machine in state.claims.machines for claim in match.claims)
    if group is not None and group.wanted and reachable and state.starts_jobs:
        _request(state, group, match.claims)
    else:
        for claim in match.claims:
            state.ctx.send(NEGOTIATOR, ClaimEnded(claim.id))


def claim_submit_side(state: State) -> None:
    """Scheduler- and local-universe jobs run on the schedd's own host, without a match."""
    groups = [group for group in state.groups.submit_side if group.wanted]
    hosts = (name for name, hello in state.claims.machines.items() if hello.submit_side)
    if not (groups and state.starts_jobs) or (machine := min(hosts, default=None)) is None:
        return
    for group in groups:
        while group.wanted and state.claims.submit_side < MAX_SUBMIT_SIDE_JOBS:
            claim = Claim(
                state.ctx.fresh_id(), machine, SUBMIT_SIDE_SLOT, group.demand.submitter, {}
            )
            _request(state, group, [claim])


def _request(state: State, group: Group, claims: list[Claim]) -> None:
    group.claiming += 1
    gang = [state.claims.add(claim, group) for claim in claims]
    ads = (part.ad for part in group.demand.parts for _ in range(part.count))
    for held, ad in zip(gang, ads, strict=True):
        held.gang, held.requested_for = gang, group
        state.ctx.send(held.peer, RequestClaim(held.claim, ad))


def on_granted(state: State, machine: str, message: ClaimGranted) -> None:
    held = state.claims.owned(message.claim, machine)
    if held is None or (gang := held.gang) is None:
        return
    held.slot = message.slot
    if all(member.slot is not None for member in reversed(gang)):
        group = _end_gathering(state, gang)
        if not _start_next(state, group, gang):
            for member in gang:
                state.claims.release(member)


def on_closed(state: State, machine: str, message: ClaimClosed) -> None:
    held = state.claims.owned(message.claim, machine)
    # With a run, an activation crossed this message; the startd will refuse that by itself.
    if held is not None and held.run is None:
        abandon(state, held, message.reason if held.gang else None)


def abandon(state: State, held: Held, refusal: str | None = None) -> None:
    """Gives up a claim that has no run, and with it the rest of a gang being gathered."""
    gang = held.gang or [held]
    if held.gang:
        _end_gathering(state, gang)
    for member in gang:
        state.claims.release(member, refusal if member is held else None)


def on_recall(state: State, recall: Recall) -> None:
    for claim in recall.claims:
        if (held := state.claims.by_id.get(claim)) is not None:
            state.claims.retire(held)
            if held.run is None and held.gang is None:
                state.claims.release(held)


def on_preempt(state: State, preempt: Preempt) -> None:
    if (held := state.claims.by_id.get(preempt.claim)) is None:
        return
    state.claims.retire(held)
    if held.run is None:
        abandon(state, held)
    elif job := state.runs.get(held.claim.machine, {}).get(held.run):
        lifecycle.stop(state, job, "preempt", preempt.cause)


def reuse_freed(state: State) -> None:
    claims = state.claims
    freed, claims.freed = claims.freed, []
    for held in freed:
        group = held.group
        if held.claim.id not in claims.by_id:
            continue
        if group is None or held.claim.machine not in claims.machines:
            claims.release(held)
        elif group.demand.gang:
            _keep_unused(state, held)
        elif not _start_next(state, group, [held]):
            claims.release(held)


def _keep_unused(state: State, held: Held) -> None:
    timeout = state.settings.unused_claim_timeout
    if timeout is None or state.stopping:
        state.claims.release(held)
        return
    state.claims.retire(held)
    state.claims.unreported[held.claim.id] = held
    if timeout > 0:
        held.expiry = state.ctx.after(timeout, lambda: state.claims.release(held))


def _end_gathering(state: State, gang: list[Held]) -> Group:
    group = gang[0].requested_for
    assert group is not None
    for member in gang:
        member.gang = member.requested_for = None
    group.claiming -= 1
    state.groups.changed[group] = None
    return group


def _start_next(state: State, group: Group, claims: list[Held]) -> bool:
    while group.count and state.starts_jobs:
        if launch(state, state.groups.take(group), claims):
            return True
    return False
