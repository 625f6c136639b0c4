"""A job is suspended while its user or any of its machines says so. A gang stops as one."""

from minipool.daemons.schedd.model import userlog
from minipool.daemons.schedd.model.attempt import Attempt, Suspended
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import Stage
from minipool.daemons.schedd.model.state import State
from minipool.protocol.codes import Status
from minipool.protocol.execution import SuspendRun

BY_USER = "It was suspended with `minipool suspend`."


def order_for(job: Job, attempt: Attempt, node: int) -> SuspendRun:
    """Whether a node must stay stopped for others' sake. Its own policy must be free to go on."""
    others = any(run.suspended for n, run in enumerate(attempt.runs) if n != node)
    return SuspendRun(job.run_id(node), attempt.user_suspended or others)


def reconcile(state: State, job: Job, attempt: Attempt, by_user: bool) -> None:
    """Suspends or continues the job, after its user or one of its machines has changed its mind."""
    by_policy = (run.suspended.message for run in attempt.runs if run.suspended)
    why = BY_USER if by_user else next(by_policy, None)
    nodes, wall, before = attempt.live_nodes(), state.ctx.wall, attempt.suspended
    if why is not None and job.status == Status.RUNNING:
        attempt.set_suspended(Suspended(wall, by_user))
        job.set_status(Status.SUSPENDED, Stage.SUSPENDED, wall)
        job.add("TotalSuspensions", 1)
        job.set(LastSuspensionTime=int(wall))
        state.journal.record(job, "suspended", why)
        state.journal.log(job, userlog.suspended, len(nodes), why)
    elif before and why is None and job.status == Status.SUSPENDED:
        job.add("CumulativeSuspensionTime", int(max(0.0, wall - before.since)))
        attempt.set_suspended(None)
        job.set_status(Status.RUNNING, Stage.RUNNING, wall)
        state.journal.record(job, "continued")
        state.journal.log(job, userlog.unsuspended)
    elif before:
        attempt.set_suspended(Suspended(before.since, by_user))
    for node in nodes:
        state.ctx.send(attempt.peer(node), order_for(job, attempt, node))
