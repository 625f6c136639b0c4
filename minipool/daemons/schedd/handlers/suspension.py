"""A job is suspended while its user or any of its machines says so. A gang stops as one."""

from minipool.daemons.schedd.handlers import lifecycle
from minipool.daemons.schedd.model import userlog
from minipool.daemons.schedd.model.queue import Job
from minipool.daemons.schedd.model.records import Attempt, Stage
from minipool.daemons.schedd.model.state import State
from minipool.protocol.codes import Status
from minipool.protocol.execution import SuspendRun

BY_USER = "It was suspended with `minipool suspend`."


def order_for(job: Job, attempt: Attempt, node: int) -> SuspendRun:
    """A node is never told to stay stopped on its own account, or it could not continue."""
    others = any(run.suspended for n, run in enumerate(attempt.runs) if n != node)
    return SuspendRun(job.run_id(node), attempt.user_suspended or others)


def _reason(attempt: Attempt) -> str | None:
    by_policy = (run.suspended.message for run in attempt.runs if run.suspended)
    return BY_USER if attempt.user_suspended else next(by_policy, None)


def reconcile(state: State, job: Job, attempt: Attempt) -> None:
    state.queue.changed(job)
    nodes = lifecycle.live_nodes(attempt)
    for node in nodes:
        state.ctx.send(lifecycle.peer_of(attempt, node), order_for(job, attempt, node))
    why, wall = _reason(attempt), state.ctx.wall
    if why is not None and job.status == Status.RUNNING:
        attempt.suspended_since = wall
        lifecycle.set_status(state, job, Status.SUSPENDED, Stage.SUSPENDED)
        job.add("TotalSuspensions", 1)
        job.record.changes["LastSuspensionTime"] = int(wall)
        state.journal.record(job, "suspended", why)
        state.journal.log(job, userlog.suspended(len(nodes), why))
    elif why is None and job.status == Status.SUSPENDED:
        job.add("CumulativeSuspensionTime", int(max(0.0, wall - (attempt.suspended_since or wall))))
        attempt.suspended_since = None
        lifecycle.set_status(state, job, Status.RUNNING, Stage.RUNNING)
        state.journal.record(job, "continued")
        state.journal.log(job, userlog.unsuspended())
