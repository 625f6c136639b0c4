"""Requests about machines and accounts, which the schedd authorises and passes on."""

from minipool.daemons.schedd.model.state import State
from minipool.errors import MinipoolError
from minipool.protocol import execution, negotiation, requests
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.ids import NEGOTIATOR, STARTD, peer_name
from minipool.runtime.core.context import Caller
from minipool.wording import lost_node_fix


def on_why_machine(
    state: State, caller: Caller[requests.WhyMachine], request: requests.WhyMachine
) -> None:
    state.questions.forward(
        caller, NEGOTIATOR, lambda n: negotiation.ExplainMachine(n, request.machine)
    )


def on_user_prio(
    state: State, caller: Caller[requests.UserPrio], request: requests.UserPrio
) -> None:
    changes = request.factor, request.reset_usage, request.ceiling
    if changes != (None, False, None):
        caller.principal.require("admin", to="change priorities")
    name = request.submitter
    if name is not None and "@" not in name:
        name = f"{name}@{state.settings.uid_domain}"
    unseen = state.autoclusters.backlogged()
    state.questions.ask(
        caller,
        NEGOTIATOR,
        lambda number: negotiation.Priorities(number, name, *changes),
        lambda ads: [ad | {"Waiting": ad["Waiting"] + unseen[ad["Name"]]} for ad in ads],
    )


def on_drain(state: State, caller: Caller[requests.Drain], request: requests.Drain) -> None:
    caller.principal.require("admin", to="drain machines")
    machine = request.machine
    if machine not in state.claims.machines:
        if machine in state.claims.roster.nodes or machine in state.runs:
            raise MinipoolError(
                f"{machine} is out of contact, so it takes no jobs and cannot be told anything "
                f"({lost_node_fix(machine)})."
            )
        known = ", ".join(sorted(state.claims.machines)[:20]) or "none"
        raise MinipoolError(f"No machine named {machine} is in the pool. It has: {known}.")
    text = f"{machine} was drained by user {caller.principal.name}"
    cause = Cause(Evicted.DRAINED, text, f"To use it again: minipool undrain {machine}")
    state.questions.forward(
        caller,
        peer_name(STARTD, machine),
        lambda number: execution.DrainMachine(number, request.draining, cause),
    )
