"""Keeps time asleep, and changes to the clock, out of how long an attempt has run.

An attempt's starting times are by the wall clock, so that they outlast the schedd. They are moved
on by whatever did not count. The dates in a job's ad stay as they were.
"""

from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.state import State
from minipool.protocol.execution import Usage


def on_clock_jump(state: State, stepped: float, slept: float) -> None:
    """While the head sleeps, so do its own nodes. Joined nodes run on."""
    machines = state.claims.machines
    on_head = {name for name, hello in machines.items() if hello.submit_side}
    for job in {job: None for runs in state.runs.values() for job in runs.values()}:
        if attempt := job.attempt:
            was_asleep = any(run.claim.machine in on_head for run in attempt.runs)
            attempt.shift_times(stepped + slept * was_asleep, state.ctx.wall)


def on_node_slept(state: State, attempt: Attempt, usage: Usage) -> None:
    """Takes a joined node's word for how long it has slept, before `usage` is stored."""
    known = max((run.usage.asleep_seconds for run in attempt.runs if run.usage), default=0)
    if usage.asleep_seconds > known:
        attempt.shift_times(usage.asleep_seconds - known, state.ctx.wall)
