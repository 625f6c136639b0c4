"""What an executor asks about its workers' jobs, several times a second."""

from minipool.daemons.schedd.handlers import lifecycle
from minipool.daemons.schedd.model import access
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import Stage
from minipool.daemons.schedd.model.state import State
from minipool.protocol.codes import CLIENT_GONE_REASON, Status
from minipool.protocol.ids import JobId
from minipool.protocol.replies import WorkerRow, WorkerStates
from minipool.protocol.requests import Workers
from minipool.runtime.core.context import Caller

# A worker that has started finds out by itself that its client has gone. One that waits cannot.
SILENT_CLIENT_SECONDS = 8.0
SWEEP_SECONDS = 2.0


def on_workers(state: State, caller: Caller[Workers], request: Workers) -> None:
    jobs = [_queued(state, job) for job in request.ids]
    for job in filter(None, jobs):
        access.require_owner(caller.principal, job.cluster.record)
    asked = {name: state.ctx.now for name, job in zip(request.ids, jobs, strict=True) if job}
    if asked and not state.workers_asked:
        state.ctx.after(SWEEP_SECONDS, lambda: _sweep(state))
    state.workers_asked |= asked
    idle, own = (
        state.queue.counts[Stage.IDLE],
        sum(job.status == Status.IDLE for job in jobs if job),
    )
    rows = [_row(state, job) if job else None for job in jobs]
    state.ctx.reply(caller, WorkerStates(jobs=rows, others_wait=idle > own))


def _queued(state: State, job: JobId) -> Job | None:
    cluster, proc = state.queue.clusters.get(job.cluster), job.proc or 0
    return cluster.view(proc) if cluster and cluster.contains(proc) else None


def _row(state: State, job: Job) -> WorkerRow:
    nodes = job.attempt.live_nodes() if job.attempt else ()
    claims = (state.claims.by_run.get(job.run_id(node)) for node in nodes)
    return {
        "status": job.status,
        "attempts": job.record.attempts,
        "live": job.attempt is not None,
        "recalled": any(claim and claim.is_recalled for claim in claims),
    }


def _sweep(state: State) -> None:
    for name, asked in list(state.workers_asked.items()):
        job = _queued(state, name)
        if job and job.attempt is None and asked < state.ctx.now - SILENT_CLIENT_SECONDS:
            lifecycle.remove(state, job, CLIENT_GONE_REASON)
        if job is None:
            del state.workers_asked[name]
    if state.workers_asked:
        state.ctx.after(SWEEP_SECONDS, lambda: _sweep(state))
