"""The nodes that have joined: listing them, remembering them, and giving one up for lost."""

import math
from collections.abc import Callable
from functools import partial

from minipool.daemons.schedd.handlers import runs
from minipool.daemons.schedd.model.actions import SaveNodes
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.roster import KnownNode
from minipool.daemons.schedd.model.state import State
from minipool.errors import MinipoolError
from minipool.protocol import requests
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.execution import Hello
from minipool.protocol.ids import STARTD, peer_name
from minipool.protocol.replies import NodeRow, NodeState
from minipool.runtime.core.context import Caller
from minipool.runtime.core.links import HEARTBEAT_SECONDS
from minipool.wording import lost_node_fix

# How long a live node may take to link again: after its link broke, and after the schedd started.
RELINK_SECONDS = 3.0
RETURN_SECONDS = 15.0
SAVE_SECONDS = 0.5
REFRESH_SECONDS = 60.0
POLL_SECONDS = 0.2


def load(state: State, rows: list[NodeRow], is_restored: bool) -> None:
    """Takes what an earlier schedd saved.

    A restored queue may have jobs as idle that the nodes still run. So nothing is matched until
    they have come back, and been told to kill those, or have had the time to.
    """
    for row in rows:
        gone_at = -math.inf if row["is_gone"] else state.ctx.now + RETURN_SECONDS
        state.claims.roster.nodes[row["name"]] = KnownNode(
            row["address"], row["release"], row["last_contact"], row["state"] == "lost", gone_at
        )
    if is_restored:
        state.claims.roster.awaited = {row["name"] for row in rows if not row["is_gone"]}
        state.ctx.after(RETURN_SECONDS, lambda: _stop_awaiting(state, *state.claims.roster.awaited))
    _keep_saving(state)


def _stop_awaiting(state: State, *machines: str) -> None:
    if state.claims.roster.awaited:
        state.claims.roster.awaited.difference_update(machines)
        state.autoclusters.changed.update(dict.fromkeys(state.autoclusters.by_id.values()))


def on_linked(state: State, machine: str, hello: Hello) -> None:
    if not hello.submit_side:
        state.claims.roster.nodes[machine] = KnownNode(hello.address, hello.release)
        state.ctx.after(HEARTBEAT_SECONDS / 2, lambda: _stop_awaiting(state, machine))
        _save_soon(state)


def on_unlinked(state: State, machine: str) -> None:
    if node := state.claims.roster.nodes.get(machine):
        node.last_contact = _last_heard(state, machine)
        node.gone_at = state.ctx.now + RELINK_SECONDS
        _save_soon(state)


def on_refused(state: State, machine: str, link_version: int) -> None:
    node = state.claims.roster.nodes.setdefault(machine, KnownNode())
    node.release = "0.1.0" if link_version == 1 else f"protocol {link_version}"
    node.refused_at, node.last_contact = state.ctx.now, state.ctx.wall
    node.gone_at = state.ctx.now + RELINK_SECONDS


def on_list(state: State, caller: Caller[requests.Nodes], request: requests.Nodes) -> None:
    state.ctx.reply(caller, _rows(state))


def on_await_gone(
    state: State, caller: Caller[requests.AwaitGone], request: requests.AwaitGone
) -> None:
    """Saves the verdict, since the collector reads it before it gives the name to another."""
    caller.principal.require("invite", to="take a node's name")
    name = next(
        (n for n in state.claims.roster.nodes if n.lower() == request.machine.lower()), None
    )

    def answer(_: bool) -> None:
        save(state)
        state.ctx.reply(caller, None)

    if name is None:
        state.ctx.reply(caller, None)
    else:
        _await_verdict(state, name, state.ctx.now, lambda: _is_gone(state, name), answer)


def on_lost(state: State, caller: Caller[requests.NodeLost], request: requests.NodeLost) -> None:
    caller.principal.require("admin", to="declare a node lost")
    machine, linked = request.machine, state.claims.machines
    if not any(machine in known for known in (state.claims.roster.nodes, state.runs, linked)):
        raise MinipoolError(f"No node named {machine} is known. `minipool node list` shows them.")

    def answer(is_unlinked: bool) -> None:
        if is_unlinked:
            state.ctx.reply(caller, _give_up(state, machine, caller.principal.name))
        else:
            text = f"{machine} is in contact, so it is not lost. To empty it: minipool drain"
            state.ctx.refuse(caller, f"{text} {machine}")

    _await_verdict(state, machine, state.ctx.now, lambda: machine not in linked, answer)


def _await_verdict(
    state: State, machine: str, since: float, dead: Callable[[], bool], then: Callable[[bool], None]
) -> None:
    """Calls `then` once a node is `dead` or has been heard again: a link outlives a power cut."""
    node = state.claims.roster.nodes.get(machine, KnownNode())
    if dead() or max(_heard(state, machine), node.refused_at) > since:
        then(dead())
    else:
        state.ctx.after(POLL_SECONDS, partial(_await_verdict, state, machine, since, dead, then))


def _give_up(state: State, machine: str, user: str) -> int:
    """Returns how many jobs it had."""
    jobs = _jobs_on(state, machine)
    cause = Cause(Evicted.NODE_FAILED, f"{machine} was declared lost by user {user}")
    for run in list(state.runs.get(machine, ())):
        runs.lose_run(state, machine, run, cause)
    if node := state.claims.roster.nodes.get(machine):
        node.is_lost, node.gone_at = True, -math.inf
    _stop_awaiting(state, machine)
    save(state)
    return jobs


def waits_for(state: State, job: Job) -> str | None:
    """What to tell someone who acts on a job that is on an unreachable node."""
    for run in job.attempt.runs if job.attempt else ():
        if not run.over and (machine := run.claim.machine) not in state.claims.machines:
            return f"waits for {machine}, which is out of contact ({lost_node_fix(machine)})"
    return None


def save(state: State) -> None:
    state.claims.roster.is_save_planned = False
    if (rows := _rows(state)) != state.claims.roster.saved:
        state.claims.roster.saved = rows
        state.ctx.act(SaveNodes(rows))


def _save_soon(state: State) -> None:
    if not state.claims.roster.is_save_planned:
        state.claims.roster.is_save_planned = True
        state.ctx.after(SAVE_SECONDS, lambda: save(state))


def _keep_saving(state: State) -> None:
    save(state)
    state.ctx.after(REFRESH_SECONDS, lambda: _keep_saving(state))


def _rows(state: State) -> list[NodeRow]:
    return [
        NodeRow(
            name=name,
            state=(standing := _standing(state, name, node)),
            address=node.address,
            release=node.release,
            last_contact=_last_heard(state, name) if standing == "connected" else node.last_contact,
            jobs=_jobs_on(state, name),
            is_gone=_is_gone(state, name),
        )
        for name, node in sorted(state.claims.roster.nodes.items())
    ]


def _standing(state: State, machine: str, node: KnownNode) -> NodeState:
    if machine in state.claims.machines:
        return "connected"
    if state.ctx.now - node.refused_at < RELINK_SECONDS:
        return "refused"
    return "lost" if node.is_lost else "away"


def _is_gone(state: State, machine: str) -> bool:
    is_late = state.ctx.now >= state.claims.roster.nodes[machine].gone_at
    return is_late and machine not in state.claims.machines


def _jobs_on(state: State, machine: str) -> int:
    return len(set(state.runs.get(machine, {}).values()))


def _heard(state: State, machine: str) -> float:
    return state.ctx.heard.get(peer_name(STARTD, machine), state.started)


def _last_heard(state: State, machine: str) -> float:
    return state.ctx.wall - (state.ctx.now - _heard(state, machine))
