"""Keeps the negotiator's picture of the queue and the claims current.

New work and empty queues are reported at once. A falling count and what runs on each claim are
reported lazily, so that a stream of short jobs on reused claims does not wake the negotiator.
"""

from minipool.daemons.schedd.model.claims import Held
from minipool.daemons.schedd.model.groups import Group
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.traits import Traits
from minipool.protocol.ids import NEGOTIATOR
from minipool.protocol.message import Synced
from minipool.protocol.negotiation import (
    Backlog,
    ClaimBusy,
    ClaimHeld,
    NodeUp,
    Significant,
    Waiting,
    Withdraw,
)

LAZY_SECONDS = 0.25


def on_linked(state: State) -> None:
    state.negotiator_linked = True
    for machine in state.claims.machines:
        state.ctx.send(NEGOTIATOR, NodeUp(machine))
    for held in state.claims.by_id.values():
        if held.negotiated:
            state.ctx.send(NEGOTIATOR, ClaimHeld(held.claim))
            state.claims.retire(held)  # the negotiator no longer knows what it was made for
            _report_claim(state, held)
    for group in state.groups.by_id.values():
        group.believed, group.matches_seen = None, 0
        state.groups.changed[group] = None
    report(state)
    state.ctx.send(NEGOTIATOR, Synced())
    state.questions.repeat(NEGOTIATOR)


def on_significant(state: State, message: Significant) -> None:
    """The set only grows, so that a node which comes and goes does not reshuffle the queue."""
    groups = state.groups
    if not groups.significant.issuperset(message.attributes):
        groups.regroup(groups.significant.union(message.attributes), state.queue.clusters.values())


def on_waiting(state: State, message: Waiting) -> None:
    if group := state.groups.by_id.get(message.demand):
        group.reason, group.expected_start = message.reason, message.expected_start


def report(state: State, lazy_too: bool = False) -> None:
    changed, state.groups.changed = state.groups.changed, {}
    for group in changed:
        wanted = state.demand_of(group)
        if not (group.count or group.claims or group.claiming):
            _withdraw(state, group)
        elif group.submit_side or not state.negotiator_linked:
            continue
        elif lazy_too or wanted > (group.believed or 0) or (group.believed and not wanted):
            _report_group(state, group)
        elif wanted or wanted != group.believed:  # the same count may have a new first job
            state.groups.changed[group] = None
    if lazy_too:
        for held in state.claims.unreported.values():
            _report_claim(state, held)
        state.claims.unreported.clear()
    pending = state.groups.changed or state.claims.unreported
    if pending and not (state.report_timer and state.report_timer.pending):
        state.report_timer = state.ctx.after(LAZY_SECONDS, lambda: report(state, lazy_too=True))


def predict(state: State, owner: str, traits: Traits, nodes: int) -> float | None:
    return state.predictor.predict(owner, traits.executable, traits.cpus * nodes, traits.stated)


def _withdraw(state: State, group: Group) -> None:
    if group.demand.id in state.groups.by_id:
        state.groups.forget(group)
        if group.believed is not None:
            state.ctx.send(NEGOTIATOR, Withdraw(group.demand.id))


def _report_group(state: State, group: Group) -> None:
    demand = group.demand
    if group.believed is None:
        state.ctx.send(NEGOTIATOR, demand)
    group.believed = wanted = state.demand_of(group)
    backlog = Backlog(demand.id, wanted, group.matches_seen, "", 0.0, None, None)
    if group.count:
        cluster, proc = group.head()
        traits = cluster.view(proc).traits
        nodes = sum(part.count for part in demand.parts)
        backlog.job, backlog.submitted = f"{cluster.id}.{proc}", cluster.record.submitted
        backlog.predicted = predict(state, cluster.record.owner, traits, nodes)
        backlog.stated = traits.stated
    state.ctx.send(NEGOTIATOR, backlog)


def _report_claim(state: State, held: Held) -> None:
    if not held.negotiated or held.gang:
        return
    job = state.runs.get(held.claim.machine, {}).get(held.run) if held.run else None
    if job is None or (attempt := job.record.attempt) is None:
        if held.run is None:
            state.ctx.send(NEGOTIATOR, ClaimBusy(held.claim.id, "", False, state.ctx.wall, 0, 0))
        return
    predicted = predict(state, job.cluster.record.owner, job.traits, len(attempt.seats))
    gang, stated = job.cluster.is_gang, job.traits.stated
    state.ctx.send(
        NEGOTIATOR, ClaimBusy(held.claim.id, str(job), gang, attempt.began, predicted, stated)
    )
