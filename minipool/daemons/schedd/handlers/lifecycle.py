"""A job's changes of status, whoever asks for them: a user, a policy or the end of an attempt."""

from typing import get_args

from minipool.daemons.schedd.model import userlog
from minipool.daemons.schedd.model.actions import ClearSpool
from minipool.daemons.schedd.model.queue import Cluster, Job
from minipool.daemons.schedd.model.records import Attempt, Stage
from minipool.daemons.schedd.model.state import State
from minipool.protocol import attributes
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted, Status
from minipool.protocol.execution import Fault, StopMode, StopRun
from minipool.protocol.ids import STARTD, peer_name

STOP_SEVERITY = get_args(StopMode)
HOLD_ATTRIBUTES = attributes.names("hold")
# A job that exits at once and asks to run again would otherwise spin, and fill the disk with its
# user log. After the free reruns, each one puts its next start a step further from its last.
FREE_RERUNS = 10
RERUN_STEP_SECONDS = 0.1
LONGEST_RERUN_SECONDS = 60.0


def set_status(state: State, job: Job, status: int, stage: int) -> None:
    changes = job.record.changes
    changes["LastJobStatus"] = job.status
    changes["JobStatus"] = status
    changes["EnteredCurrentStatus"] = int(state.ctx.wall)
    state.queue.set_stage(job, stage)


def enqueue_when_ready(state: State, job: Job) -> None:
    """Puts an idle job in line for a match, unless its last attempt lives or it is deferred."""
    if not job.in_queue or job.status != Status.IDLE or job.record.attempt or job.autocluster:
        return
    early = earliest_start(job) - state.ctx.wall
    if early > 0:
        # Look again within a minute, in case the wall clock jumps.
        state.ctx.after(min(early, 60), lambda: enqueue_when_ready(state, job))
    else:
        state.autoclusters.enqueue(job)


def is_paced(job: Job) -> bool:
    """Whether its own policy has just queued it again, and has done so often."""
    story = job.record.story
    return bool(story and story[-1].kind == "requeued" and _paced_reruns(job) > 0)


def earliest_start(job: Job) -> float:
    start = job.ad().real("DeferralTime") if job.traits.deferred else 0.0
    if is_paced(job):
        gap = min(LONGEST_RERUN_SECONDS, _paced_reruns(job) * RERUN_STEP_SECONDS)
        start = max(start, job.ad().real("JobCurrentStartDate") + gap)
    return start


def _paced_reruns(job: Job) -> int:
    return job.record.attempts - FREE_RERUNS


def admit_jobs(state: State, cluster: Cluster) -> None:
    """Lets more of a cluster's jobs into the queue, within max_idle and max_materialize."""
    start = cluster.admitted
    room = unseen = cluster.size - start
    if not unseen:
        return
    if (max_idle := cluster.ad.integer("JobMaterializeMaxIdle")) > 0:
        room = min(room, max_idle - (cluster.counts[Stage.IDLE] - unseen))
    if (limit := cluster.ad.integer("JobMaterializeLimit")) > 0:
        room = min(room, limit - (sum(cluster.counts[: Stage.HELD]) - unseen))
    if room <= 0:
        return
    if cluster.is_gang or cluster.traits.deferred:
        fresh = [
            cluster.materialize(p) for p in range(start, start + room) if cluster.is_untouched(p)
        ]
        cluster.admitted += room
        for job in fresh:
            enqueue_when_ready(state, job)
    else:
        cluster.admitted += room
        state.autoclusters.enqueue_untouched(cluster, start, cluster.admitted)


def stop(state: State, job: Job, mode: StopMode, cause: Cause | None) -> None:
    """Tells every live node of the job's attempt to end, unless it has been told more harshly."""
    attempt = job.record.attempt
    if attempt is None or (
        attempt.stop and STOP_SEVERITY.index(attempt.stop) >= STOP_SEVERITY.index(mode)
    ):
        return
    if attempt.cause is None or (attempt.stop == "preempt" and cause is not None):
        attempt.cause = cause
    attempt.stop = mode
    state.queue.changed(job)
    for node in live_nodes(attempt):
        state.ctx.send(peer_of(attempt, node), StopRun(job.run_id(node), mode, attempt.cause))


def live_nodes(attempt: Attempt) -> list[int]:
    return [node for node, run in enumerate(attempt.runs) if not run.over]


def peer_of(attempt: Attempt, node: int) -> str:
    return peer_name(STARTD, attempt.runs[node].claim.machine)


def hold(state: State, job: Job, fault: Fault) -> None:
    state.autoclusters.dequeue(job)
    set_status(state, job, Status.HELD, Stage.HELD)
    job.record.changes.update(
        HoldReason=fault.message, HoldReasonCode=fault.code, HoldReasonSubCode=fault.subcode
    )
    job.add("NumHolds", 1)
    state.journal.record(job, "held", fault.message)
    state.journal.log(job, userlog.held(fault))
    stop(state, job, "hold", Cause(Evicted.HELD, fault.message))


def release(state: State, job: Job, reason: str) -> None:
    job.record.changes.update(
        {f"Last{name}": job.get(name) for name in HOLD_ATTRIBUTES}, ReleaseReason=reason
    )
    job.unset(*HOLD_ATTRIBUTES)
    set_status(state, job, Status.IDLE, Stage.IDLE)
    state.journal.record(job, "released", reason)
    state.journal.log(job, userlog.released(reason))
    enqueue_when_ready(state, job)


def remove(state: State, job: Job, reason: str) -> None:
    if job.status == Status.COMPLETED:  # kept by leave_in_queue; its end is already recorded
        leave(state, job)
        return
    state.autoclusters.dequeue(job)
    job.record.changes["RemoveReason"] = reason
    set_status(state, job, Status.REMOVED, Stage.RUNNING)
    if job.record.attempt is None:
        finish_removal(state, job)
    else:
        stop(state, job, "remove", Cause(Evicted.REMOVED, reason))


def finish_removal(state: State, job: Job) -> None:
    reason = job.get("RemoveReason")
    state.queue.set_stage(job, Stage.REMOVED)
    state.journal.record(job, "removed", reason)
    state.journal.log(job, userlog.aborted(reason))
    leave(state, job)
    if job.get("DAGFile") is not None:
        _remove_nodes(state, job.cluster)


def _remove_nodes(state: State, dag: Cluster) -> None:
    """A DAG's engine does this itself, but a held or waiting DAG has no engine running."""
    for cluster in list(state.queue.clusters.values()):
        record = cluster.record
        if record.ad.get("DAGManJobId") == dag.id and record.owner == dag.record.owner:
            for proc in filter(cluster.holds, range(cluster.size)):
                if (node := cluster.materialize(proc)).status not in (
                    Status.REMOVED,
                    Status.COMPLETED,
                ):
                    remove(state, node, f"its DAG, job {dag.id}, was removed")


def leave(state: State, job: Job) -> None:
    if job.get("LastCheckpointTime") is not None:
        state.ctx.act(ClearSpool(job.cluster.id, job.proc))
    job.record.checkpoints = []
    state.queue.leave(job)
