"""Tells the nodes of a gang that share a folder when each may use it. See `model.folders`."""

from collections.abc import Sequence

from minipool.daemons.schedd.model import folders
from minipool.daemons.schedd.model.attempt import Attempt
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import RunRecord
from minipool.daemons.schedd.model.state import State
from minipool.protocol import execution
from minipool.protocol.job_ad import plan


def on_report(state: State, job: Job, attempt: Attempt, report: execution.RunReport) -> None:
    """Passes a node's news on to those that wait for it."""
    node = report.run.node
    if isinstance(report, execution.RunStarted):
        attempt.note_folder(node, report.scratch, report.serial)
    if isinstance(report, execution.RunStarted | execution.RunEnded):
        guests = [other for other, run in enumerate(attempt.runs) if run.guest_of == node]
        tell_guests(state, job, attempt, guests)
    if isinstance(report, execution.RunEnded | execution.RunExited | execution.CheckpointStored):
        tell_quiet(state, job, attempt)
        tell_outcome(state, job, attempt)


def tell_guests(state: State, job: Job, attempt: Attempt, nodes: Sequence[int]) -> None:
    """Lets those of these nodes start whose folder is ready. It is safe to repeat."""
    for node in nodes:
        run = attempt.runs[node]
        if run.guest_of is not None and (first := attempt.runs[run.guest_of]).scratch:
            serial = execution.ALL_CHECKPOINTS if first.over else first.serial
            ready = execution.FolderReady(job.run_id(node), first.scratch, serial)
            state.ctx.send(attempt.peer(node), ready)


def tell_quiet(state: State, job: Job, attempt: Attempt) -> None:
    """Lets the nodes take their files whose others have all stopped. It is safe to repeat."""
    for node, others in folders.awaited(attempt).items():
        quiet = min(map(_quiet_for, others))
        if quiet and not attempt.runs[node].over:
            state.ctx.send(attempt.peer(node), execution.FolderQuiet(job.run_id(node), quiet))


def tell_outcome(state: State, job: Job, attempt: Attempt) -> None:
    """Tells the nodes that await the gang's outcome, once it is known. It is safe to repeat."""
    if not (nodes := folders.awaiting_outcome(job, attempt)):
        return
    if any(run.interrupted for run in attempt.runs):
        succeeded = False
    elif attempt.exit is not None:
        succeeded = plan.wants_outputs(job.ad(), attempt.exit)
    else:
        return
    for node in sorted(nodes.intersection(attempt.live_nodes())):
        state.ctx.send(attempt.peer(node), execution.GangOutcome(job.run_id(node), succeeded))


def _quiet_for(run: RunRecord) -> int:
    if run.over or run.exit is not None:
        return execution.ALL_CHECKPOINTS
    return run.stored.sequence if run.stored else 0
