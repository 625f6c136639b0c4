"""A job's changes of status, whoever asks for them: a user, a policy or the end of an attempt."""

from functools import partial

from minipool.daemons.schedd.model import readiness, userlog
from minipool.daemons.schedd.model.actions import ClearSpool
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import Stage
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.tasks import Task
from minipool.protocol import attributes
from minipool.protocol.claims import Cause
from minipool.protocol.codes import HOLD_LABELS, Evicted, Hold, Status
from minipool.protocol.execution import Fault, StopMode, StopRun

HOLD_ATTRIBUTES = attributes.names("hold")
RECHECK_SECONDS = 60.0  # at most, for a job that is not ready, in case the wall clock jumps


def enqueue_when_ready(state: State, job: Job) -> None:
    """Puts an idle job in line for a match, now or later, unless its last attempt lives."""
    if not job.in_queue or job.status != Status.IDLE or job.attempt or job.autocluster:
        return
    if not (wait := readiness.why_not_ready(job, state.ctx.wall)):
        state.autoclusters.enqueue(job)
    elif wait.dependency is None:
        state.ctx.after(min(wait.seconds, RECHECK_SECONDS), lambda: enqueue_when_ready(state, job))
    elif wait.dependency.failure:
        hold(state, job, Fault(Hold.DEPENDENCY, 0, wait.message))
    else:
        wait.dependency.waiting[job] = None


def _enqueue_untouched_when_ready(state: State, cluster: Cluster) -> None:
    """Puts a cluster's admitted, untouched jobs in line, without materializing them if it can."""
    procs = range(cluster.enqueued, cluster.admitted)
    procs = procs if cluster.remaining > len(cluster.jobs) else range(0)
    first = next(filter(cluster.is_untouched, procs), None)
    if first is None or cluster.is_enqueueing or (cluster.recheck and cluster.recheck.pending):
        return
    wait = readiness.why_not_ready(cluster.view(first), state.ctx.wall)
    has_failed = wait and wait.dependency and wait.dependency.failure
    if has_failed or cluster.is_gang or not readiness.is_same_for_all(cluster):
        state.tasks.begin(cluster.record.owner, _enqueue_one_by_one(state, cluster))
    elif wait and wait.dependency:
        wait.dependency.waiting[cluster] = None
    elif wait:
        again = partial(_enqueue_untouched_when_ready, state, cluster)
        cluster.recheck = state.ctx.after(min(wait.seconds, RECHECK_SECONDS), again)
    else:
        cluster.enqueued = procs.stop
        cluster.sorting = state.autoclusters.enqueue_untouched(cluster, first, procs.stop)
        state.tasks.begin(cluster.record.owner, cluster.sorting)


def enqueue_again(state: State, cluster: Cluster, touched: list[Job]) -> Task:
    """Puts a cluster's jobs back in line, after `AutoClusters.rebuild`."""
    for job in touched:
        enqueue_when_ready(state, job)
        yield None
    _enqueue_untouched_when_ready(state, cluster)


def _enqueue_one_by_one(state: State, cluster: Cluster) -> Task:
    cluster.is_enqueueing = True
    while (proc := cluster.enqueued) < cluster.admitted:
        if cluster.is_untouched(proc):
            enqueue_when_ready(state, cluster.materialize(proc))
        cluster.enqueued += 1
        yield None
    cluster.is_enqueueing = False


def wake_dependents(state: State) -> None:
    """Goes on with the jobs whose `after` has been met, or has failed, in this turn."""

    def wake(woken: list[Job | Cluster]) -> Task:
        for waiter in woken:
            if isinstance(waiter, Job):
                enqueue_when_ready(state, waiter)
            else:
                _enqueue_untouched_when_ready(state, waiter)
            yield None

    if woken := state.queue.dependencies.settle():
        # In the next turn, so that jobs which wait for these see their changes too.
        state.ctx.after(0, lambda: state.tasks.begin("", wake(woken)))


def admit_jobs(state: State, cluster: Cluster) -> None:
    """Lets more of a cluster's jobs into the queue, within max_idle and max_materialize."""
    room = unseen = cluster.size - cluster.admitted
    if not unseen:
        return
    if (max_idle := cluster.ad.integer("JobMaterializeMaxIdle")) > 0:
        room = min(room, max_idle - (cluster.counts[Stage.IDLE] - unseen))
    if (limit := cluster.ad.integer("JobMaterializeLimit")) > 0:
        room = min(room, limit - (sum(cluster.counts[: Stage.HELD]) - unseen))
    if room > 0:
        cluster.admitted += room
        _enqueue_untouched_when_ready(state, cluster)


def stop(state: State, job: Job, mode: StopMode, cause: Cause | None) -> None:
    """Tells every live node of the job's attempt to end, unless it has had a more severe order."""
    if (attempt := job.attempt) and attempt.stop(mode, cause):
        for node in attempt.live_nodes():
            state.ctx.send(attempt.peer(node), StopRun(job.run_id(node), mode, attempt.stop_cause))


def hold(state: State, job: Job, fault: Fault) -> None:
    state.autoclusters.dequeue(job)
    job.set_status(Status.HELD, Stage.HELD, state.ctx.wall)
    job.set(HoldReason=fault.message, HoldReasonCode=fault.code, HoldReasonSubCode=fault.subcode)
    job.add("NumHolds", 1)
    job.count("NumHoldsByReason", HOLD_LABELS.get(fault.code, "Unspecified"))
    if fault.code != Hold.USER_REQUEST:
        job.add("NumSystemHolds", 1)
    state.journal.record(job, "held", fault.message)
    state.journal.log(job, userlog.held, fault)
    stop(state, job, "hold", Cause(Evicted.HELD, fault.message))


def release(state: State, job: Job, reason: str) -> None:
    job.set(**{f"Last{name}": job.get(name) for name in HOLD_ATTRIBUTES}, ReleaseReason=reason)
    job.unset(*HOLD_ATTRIBUTES)
    job.set_status(Status.IDLE, Stage.IDLE, state.ctx.wall)
    state.journal.record(job, "released", reason)
    state.journal.log(job, userlog.released, reason)
    enqueue_when_ready(state, job)


def remove(state: State, job: Job, reason: str) -> None:
    if job.status == Status.COMPLETED:  # kept by leave_in_queue; its end is already recorded
        leave(state, job)
        return
    state.autoclusters.dequeue(job)
    job.set(RemoveReason=reason)
    job.set_status(Status.REMOVED, Stage.RUNNING, state.ctx.wall)
    if job.attempt is None:
        finish_removal(state, job)
    else:
        stop(state, job, "remove", Cause(Evicted.REMOVED, reason))


def finish_removal(state: State, job: Job) -> None:
    reason = job.get("RemoveReason")
    state.queue.set_stage(job, Stage.REMOVED)
    state.journal.record(job, "removed", reason)
    state.journal.log(job, userlog.aborted, reason)
    leave(state, job)
    if job.get("DAGFile") is not None:
        dag = job.cluster.record
        state.tasks.begin(dag.owner, remove_nodes(state, dag.id, dag.owner))


def remove_nodes(state: State, dag: int, owner: str) -> Task:
    """Removes a DAG's jobs. Its engine would, but a held or waiting DAG has none running."""
    for cluster in list(state.queue.clusters.values()):
        if cluster.record.ad.get("DAGManJobId") == dag and cluster.record.owner == owner:
            for node in map(cluster.view, filter(cluster.contains, range(cluster.size))):
                if node.status not in (Status.REMOVED, Status.COMPLETED):
                    remove(state, node, f"its DAG, job {dag}, was removed")
                yield None
        yield None


def leave(state: State, job: Job) -> None:
    if job.get("LastCheckpointTime") is not None:
        state.ctx.act(ClearSpool(job.cluster.id, job.proc))
        job.set_checkpoints([])
    state.queue.leave(job)
