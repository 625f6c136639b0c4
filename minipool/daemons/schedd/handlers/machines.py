"""Startds that come and go: agreeing again on what runs there, and waiting out leases."""

from minipool.daemons.schedd.handlers import dispatch, nodes, runs, shared_folders, suspension
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.state import State
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.execution import Hello, ReleaseClaim, StopRun
from minipool.protocol.ids import NEGOTIATOR, STARTD, RunId, peer_name
from minipool.protocol.negotiation import ClaimExists, NodeDown, NodeUp
from minipool.wording import duration

# A node kills its runs when their lease ends. This covers a slow clock there, and the kill itself.
CLOCK_RATE_MARGIN = 1.1
KILL_MARGIN_SECONDS = 2.0


def on_hello(state: State, machine: str, hello: Hello) -> None:
    ctx, claims, peer = state.ctx, state.claims, peer_name(STARTD, machine)
    present = dict(hello.runs)
    hello.runs = []
    claims.machines[machine] = hello
    nodes.on_linked(state, machine, hello)
    for run_id, owner in list(state.runs.get(machine, {}).items()):
        if run_id not in present:
            runs.lose_run(state, machine, run_id, _why_missing(owner, run_id, machine))
    for claim in claims.on(machine):
        if claim.run is None or claim.run not in present:
            dispatch.abandon(state, claim)
    for run_id, match in present.items():
        unknown = match and match.id not in claims.by_id and run_id not in claims.by_run
        if match and unknown and match.machine == machine:
            claim = claims.add(match, None)
            claims.occupy(claim, run_id)
            if claim.negotiated:
                ctx.send(NEGOTIATOR, ClaimExists(match))
        elif match and match.id not in claims.by_id:  # a restored queue gave its id to another run
            ctx.send(peer, ReleaseClaim(match.id))
        job = state.runs.get(machine, {}).get(run_id)
        if job is None or (attempt := job.attempt) is None:
            ctx.send(peer, StopRun(run_id, "kill"))
            continue
        if attempt.stopping:
            ctx.send(peer, StopRun(run_id, attempt.stopping.mode, attempt.stopping.cause))
        else:
            ctx.send(peer, suspension.order_for(job, attempt, run_id.node))
        shared_folders.tell_guests(state, job, attempt, [run_id.node])
        if attempt.runs[run_id.node].guest_of is None:
            shared_folders.tell_quiet(state, job, attempt)
            shared_folders.tell_outcome(state, job, attempt)
    ctx.send(NEGOTIATOR, NodeUp(machine))
    state.questions.repeat(peer)


def _why_missing(job: Job, run_id: RunId, machine: str) -> Cause:
    started = job.attempt is not None and job.attempt.runs[run_id.node].started
    why = "it crashed or rebooted" if started else "it crashed, or never got the order to start it"
    return Cause(Evicted.NODE_FAILED, f"{machine} came back without the job: {why}")


def on_unlinked(state: State, machine: str) -> None:
    if state.claims.machines.pop(machine, None) is None:
        return
    state.ctx.send(NEGOTIATOR, NodeDown(machine))
    nodes.on_unlinked(state, machine)
    for claim in state.claims.on(machine):
        state.claims.retire(claim)  # a restarted startd has lost the shared ad
        if claim.run is None:
            dispatch.abandon(state, claim)
        elif claim.run not in state.runs.get(machine, ()):
            state.claims.release(claim)
    watch_leases(state, machine)


def seconds_silent(state: State, machine: str) -> float:
    """How long a machine has been out of contact, counted at most from when the schedd started."""
    return state.ctx.now - state.ctx.heard.get(peer_name(STARTD, machine), state.started)


def lease_left(state: State, machine: str, lease: float) -> float:
    return lease * CLOCK_RATE_MARGIN + KILL_MARGIN_SECONDS - seconds_silent(state, machine)


def watch_leases(state: State, machine: str) -> None:
    """Gives up the runs on an unreachable machine as their leases end."""
    if timer := state.lease_timers.pop(machine, None):
        timer.cancel()
    if machine in state.claims.machines:
        return
    waits = []
    for run_id, job in list(state.runs.get(machine, {}).items()):
        if (attempt := job.attempt) is None:
            continue
        if (left := lease_left(state, machine, attempt.lease)) > 0:
            waits.append(left)
            continue
        text = (
            f"Nothing was heard from {machine} for {duration(seconds_silent(state, machine))}, "
            f"longer than the job's lease of {duration(attempt.lease)}"
        )
        fix = "Check that machine and its network, or raise job_lease_duration."
        runs.lose_run(state, machine, run_id, Cause(Evicted.LEASE_EXPIRED, text, fix))
    if waits:
        wait = max(min(waits), 0.01)
        state.lease_timers[machine] = state.ctx.after(wait, lambda: watch_leases(state, machine))


def on_clock_jump(state: State, stepped: float, slept: float) -> None:
    """Keeps a step of the clock, and the sleep of the head's own nodes, out of run times."""
    on_head = {name for name, hello in state.claims.machines.items() if hello.submit_side}
    for job in state.running_jobs():
        if attempt := job.attempt:
            was_asleep = any(run.claim.machine in on_head for run in attempt.runs)
            attempt.shift_times(stepped + slept * was_asleep, state.ctx.wall)
