"""From a match to a launch: requesting, reusing and releasing claims."""

from minipool.daemons.schedd.handlers import lifecycle
from minipool.daemons.schedd.handlers.launch import launch
from minipool.daemons.schedd.model.autoclusters import AutoCluster
from minipool.daemons.schedd.model.claims import ScheddClaim
from minipool.daemons.schedd.model.state import State
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, Claim
from minipool.protocol.execution import ClaimClosed, ClaimGranted, RequestClaim
from minipool.protocol.ids import NEGOTIATOR
from minipool.protocol.negotiation import ClaimEnded, Match, Preempt, StopReuse

MAX_SUBMIT_SIDE_JOBS = 200
# Such jobs may run for weeks, so the last places are only for users who hold few.
KEPT_SUBMIT_SIDE_PLACES = 20
FEW_SUBMIT_SIDE_JOBS = 4


def on_match(state: State, match: Match) -> None:
    autocluster = state.autoclusters.by_id.get(match.request_id)
    if autocluster is not None:
        autocluster.matches_seen += 1
        autocluster.reported = autocluster.reported and autocluster.reported - 1
        state.autoclusters.changed[autocluster] = None
    reachable = all(claim.machine in state.claims.machines for claim in match.claims)
    if autocluster is not None and autocluster.wanted and reachable and state.starts_jobs:
        _request(state, autocluster, match.claims)
    else:
        for claim in match.claims:
            state.ctx.send(NEGOTIATOR, ClaimEnded(claim.id))


def claim_submit_side(state: State) -> None:
    """Claims the schedd's own host for scheduler- and local-universe jobs, which need no match."""
    hosts = (name for name, hello in state.claims.machines.items() if hello.submit_side)
    if not state.starts_jobs or (machine := min(hosts, default=None)) is None:
        return
    users = list(state.autoclusters.submit_side)
    while users:
        user = min(users, key=state.claims.submit_side.__getitem__)
        waiting = state.autoclusters.submit_side[user] if has_submit_side_place(state, user) else ()
        if autocluster := next((each for each in waiting if each.wanted), None):
            claim = Claim(state.ctx.fresh_id(), machine, SUBMIT_SIDE_SLOT, user, {})
            _request(state, autocluster, [claim])
        else:
            users.remove(user)


def has_submit_side_place(state: State, user: str) -> bool:
    held = state.claims.submit_side
    free = MAX_SUBMIT_SIDE_JOBS - held.total()
    return free > (0 if held[user] < FEW_SUBMIT_SIDE_JOBS else KEPT_SUBMIT_SIDE_PLACES)


def _request(state: State, autocluster: AutoCluster, claims: list[Claim]) -> None:
    autocluster.claiming += 1
    gang = [state.claims.add(claim, autocluster) for claim in claims]
    ads = (part.ad for part in autocluster.request.parts for _ in range(part.count))
    for claim, ad in zip(gang, ads, strict=True):
        claim.gang, claim.requested_for = gang, autocluster
        wants_port = bool(autocluster.gang) and claim is gang[0]
        state.ctx.send(claim.peer, RequestClaim(claim.match, ad, wants_port))


def on_granted(state: State, machine: str, message: ClaimGranted) -> None:
    claim = state.claims.owned(message.claim, machine)
    if claim is None or (gang := claim.gang) is None:
        return
    claim.slot, claim.port = message.slot, message.port
    if all(member.slot is not None for member in reversed(gang)):
        autocluster = _finish_claiming(state, gang)
        if not _start_next(state, autocluster, gang):
            for member in gang:
                state.claims.release(member)


def on_closed(state: State, machine: str, message: ClaimClosed) -> None:
    claim = state.claims.owned(message.claim, machine)
    # With a run, an activation crossed this message; the startd will refuse that by itself.
    if claim is not None and claim.run is None:
        abandon(state, claim, message.reason if claim.gang else None)


def abandon(state: State, claim: ScheddClaim, refusal: str | None = None) -> None:
    """Gives up a claim that has no run, and with it the rest of a gang being claimed."""
    gang = claim.gang or [claim]
    if claim.gang:
        _finish_claiming(state, gang)
    for member in gang:
        state.claims.release(member, refusal if member is claim else None)


def on_stop_reuse(state: State, message: StopReuse) -> None:
    for claim_id in message.claims:
        if (claim := state.claims.by_id.get(claim_id)) is not None:
            claim.is_recalled = True
            state.claims.retire(claim)
            if claim.run is None and claim.gang is None:
                state.claims.release(claim)


def on_preempt(state: State, preempt: Preempt) -> None:
    if (claim := state.claims.by_id.get(preempt.claim)) is None:
        return
    claim.is_recalled = True
    state.claims.retire(claim)
    if claim.run is None:
        abandon(state, claim)
    elif job := state.runs.get(claim.machine, {}).get(claim.run):
        lifecycle.stop(state, job, "preempt", preempt.cause)


def reuse_freed(state: State) -> None:
    claims = state.claims
    freed, claims.freed = claims.freed, []
    for claim in freed:
        autocluster = claim.autocluster
        if claim.id not in claims.by_id:
            continue
        if autocluster is None or claim.machine not in claims.machines:
            claims.release(claim)
        elif autocluster.submit_side and len(state.autoclusters.submit_side) > 1:
            claims.release(claim)  # it may be another user's turn
        elif autocluster.gang:
            _keep_unused(state, claim)
        elif not _start_next(state, autocluster, [claim]):
            claims.release(claim)


def _keep_unused(state: State, claim: ScheddClaim) -> None:
    timeout = state.settings.unused_claim_timeout
    if timeout is None or state.stopping:
        state.claims.release(claim)
        return
    state.claims.retire(claim)
    state.claims.unreported[claim.id] = claim
    if timeout > 0:
        claim.expiry = state.ctx.after(timeout, lambda: state.claims.release(claim))


def _finish_claiming(state: State, gang: list[ScheddClaim]) -> AutoCluster:
    autocluster = gang[0].requested_for
    assert autocluster is not None
    for member in gang:
        member.gang = member.requested_for = None
    autocluster.claiming -= 1
    state.autoclusters.changed[autocluster] = None
    return autocluster


def _start_next(state: State, autocluster: AutoCluster, claims: list[ScheddClaim]) -> bool:
    while autocluster.count and state.starts_jobs:
        if launch(state, state.autoclusters.take(autocluster), claims):
            return True
    return False
