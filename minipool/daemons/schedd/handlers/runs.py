"""What startds report about runs. Every report may arrive twice, or for an attempt that is over."""

from minipool.daemons.schedd.handlers import (
    checkpoints,
    endings,
    lifecycle,
    shared_folders,
    suspension,
)
from minipool.daemons.schedd.model import dedicated, usage, userlog
from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.state import State
from minipool.protocol import execution
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted, Hold
from minipool.protocol.execution import CheckpointStored, Exit, RunEnded, Usage
from minipool.protocol.ids import STARTD, RunId, peer_name

LOST = (Evicted.NODE_FAILED, Evicted.LEASE_EXPIRED)
NO_USAGE = Usage()


def on_report(state: State, machine: str, report: execution.RunReport) -> None:
    run_id = report.run
    job = state.runs.get(machine, {}).get(run_id)
    if type(report) is RunEnded:
        state.ctx.send(peer_name(STARTD, machine), execution.ForgetRun(run_id))
        state.claims.on_run_ended(run_id, machine, report.claim_open, report.refusal)
    if job is None or (attempt := job.attempt) is None:
        return
    run = attempt.runs[run_id.node]
    match report:
        case RunEnded():
            end_run(state, job, attempt, report)
        case execution.RunStarted() if not run.started:
            _on_started(state, job, attempt, run_id.node, report.bytes_received)
        case execution.RunUsage():
            _record_usage(state, attempt, run_id.node, report.usage)
            usage.note_memory(state, job, attempt)
        case execution.RunSuspended() if (report.cause is None) != (run.suspended is None):
            attempt.suspend_run(run_id.node, report.cause)
            suspension.reconcile(state, job, attempt, attempt.user_suspended)
        case execution.RunListening():
            attempt.note_listening(run_id.node, report.active)
        case execution.RunEvicting() if job.cluster.is_gang:
            _attribute_to_eviction(attempt, run_id.node, report.cause)
            lifecycle.stop(state, job, "vacate", report.cause)
        case execution.RunExited():
            _on_exited(state, job, attempt, run_id.node, report.exit)
            checkpoints.settle_if_ready(state, job, attempt)
        case CheckpointStored():
            checkpoints.on_stored(state, job, attempt, report)
        case execution.RunStarted() | execution.RunSuspended() | execution.RunEvicting():
            pass  # nothing new
    if job.cluster.is_gang:
        shared_folders.on_report(state, job, attempt, report)


def on_relay(state: State, machine: str, relay: execution.Relay) -> None:
    """Passes a message between a gang's nodes, even from one that has already ended."""
    source = relay.source
    cluster = state.queue.clusters.get(source.cluster)
    job = cluster.jobs.get(source.proc) if cluster else None
    if job is None or (attempt := job.attempt) is None or attempt.number != source.attempt:
        return
    nodes = range(len(attempt.runs))
    in_gang = source.node in nodes and relay.target in nodes
    if in_gang and attempt.runs[source.node].claim.machine == machine:
        state.ctx.send(attempt.peer(relay.target), relay)


def lose_run(state: State, machine: str, run_id: RunId, cause: Cause) -> None:
    """Ends a run that is known to be dead, though its machine never said how it ended."""
    on_report(state, machine, RunEnded(run_id, None, NO_USAGE, claim_open=False, evicted=cause))


def end_run(state: State, job: Job, attempt: Attempt, ended: RunEnded) -> None:
    node = ended.run.node
    run = attempt.runs[node]
    runs = state.runs[run.claim.machine]
    del runs[ended.run]
    if not runs:
        del state.runs[run.claim.machine]
    if ended.exit is not None and not run.started:
        _on_started(state, job, attempt, node, 0)
    attempt.end_run(ended)
    if ended.usage != NO_USAGE:
        _record_usage(state, attempt, node, ended.usage)
    fault, earlier = ended.fault, attempt.fault
    if fault and endings.note_transfer(state, job, run.slot, fault):
        fault = None
    if fault and (earlier is None or earlier.code == Hold.OUTPUT_TRANSFER):
        attempt.fail(fault)
    if ended.evicted is not None:
        _on_evicted(state, job, attempt, node, ended.evicted)
    elif ended.exit is not None and (not fault or fault.code == Hold.OUTPUT_TRANSFER):
        _on_exited(state, job, attempt, node, ended.exit)
    elif fault or ended.refusal or ended.corrupt_checkpoint or attempt.stop_mode != "finish":
        attempt.interrupt_run(node)
        refusal = f"{run.slot} turned the job down: {ended.refusal}"
        cause = Cause(Evicted.NODE_FAILED, refusal) if ended.refusal else None
        lifecycle.stop(state, job, "finish" if fault else "kill", cause)
    if job.cluster.is_gang and ended.exit is not None and run.exit is not None:
        details = (node, run.exit, ended.usage, ended.bytes_sent)
        state.journal.log(job, userlog.node_terminated, *details, node=node)
    if not (job.cluster.is_gang and attempt.live_nodes()):
        endings.conclude(state, job, attempt)
    else:
        checkpoints.settle_if_ready(state, job, attempt)
        if run.suspended is not None:
            attempt.suspend_run(node, None)
            suspension.reconcile(state, job, attempt, attempt.user_suspended)


def _record_usage(state: State, attempt: Attempt, node: int, used: Usage) -> None:
    """Takes a node's usage, and keeps any further time that it has slept out of the run time."""
    if used.asleep_seconds:
        known = max((run.usage.asleep_seconds for run in attempt.runs if run.usage), default=0)
        if used.asleep_seconds > known:
            attempt.shift_times(used.asleep_seconds - known, state.ctx.wall)
    attempt.note_usage(node, used, state.ctx.wall)


def _on_started(state: State, job: Job, attempt: Attempt, node: int, bytes_received: int) -> None:
    run, gang, is_first = attempt.runs[node], job.cluster.is_gang, attempt.executing is None
    attempt.start_run(node, bytes_received, state.ctx.wall)
    if job.get("UserLog"):
        hello = state.claims.machines.get(run.claim.machine)
        where = (hello.address if hello else run.claim.machine, run.slot, node if gang else None)
        state.journal.log(job, userlog.executing, *where, node=node)
    if is_first:
        job.add("NumJobStarts", 1)
        job.set(JobCurrentStartExecutingDate=int(state.ctx.wall))
        state.journal.record(job, "started")
    if gang and all(other.started for other in reversed(attempt.runs)):
        state.journal.log(job, userlog.gang_executing)


def _on_evicted(state: State, job: Job, attempt: Attempt, node: int, cause: Cause) -> None:
    """Stops an attempt whose node was evicted. A lost node outweighs failures that it caused."""
    run, lost = attempt.runs[node], cause.code in LOST
    if cause.code != Evicted.VACATED:  # which is what "finish" itself is reported as
        _attribute_to_eviction(attempt, node, cause)
    if attempt.stop_mode == "finish" and not lost:
        return
    exit, output_lost = attempt.exit, run.sandbox and run.exit is not None
    if exit is not None and exit.failure is None and not exit.used_mpi and not output_lost:
        return
    attempt.interrupt_run(node, cause if lost or not job.cluster.is_gang else None)
    lifecycle.stop(state, job, "kill" if lost else "vacate", cause)


def _attribute_to_eviction(attempt: Attempt, node: int, cause: Cause) -> None:
    """Puts a rank's failure down to an eviction of which the news came later."""
    if attempt.exit and attempt.exit.failure and node != attempt.deciding_node:
        attempt.interrupt_run(node, attempt.stop_cause or cause)


def _on_exited(state: State, job: Job, attempt: Attempt, node: int, exit: Exit) -> None:
    run = attempt.runs[node]
    if run.exit is not None:
        return
    attempt.exit_run(node, exit)
    if not job.cluster.is_gang:
        attempt.decide(0)
    elif attempt.deciding_node is None and (end := dedicated.ending(job, attempt, node, exit)):
        attempt.decide(end.node)
        if end.grace:
            state.ctx.after(end.grace, lambda: finish_gang(state, job, attempt))
        else:
            finish_gang(state, job, attempt)


def finish_gang(state: State, job: Job, attempt: Attempt) -> None:
    """Stops the nodes that outlive the deciding one. A gang being vacated may save itself."""
    unfinished = any(run.exit is None and not run.over for run in attempt.runs)
    if job.attempt is attempt and attempt.stop_mode in (None, "preempt") and unfinished:
        lifecycle.stop(state, job, "finish", None)
