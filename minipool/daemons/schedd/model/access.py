"""Who may see and change which job."""

from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import ClusterRecord
from minipool.daemons.schedd.model.state import State
from minipool.errors import MinipoolError
from minipool.protocol import attributes
from minipool.protocol.identity import Principal
from minipool.protocol.ids import JobId

# All that a user sees of another's job: enough to tell how busy the pool is.
PUBLIC = attributes.keys("public")


def owns(principal: Principal, record: ClusterRecord) -> bool:
    return principal.is_admin or record.owner == principal.name


def require_owner(principal: Principal, record: ClusterRecord) -> None:
    if not owns(principal, record):
        raise MinipoolError(f"Job {record.id} belongs to {record.owner}, not to {principal.name}.")


def known_record(state: State, job: JobId) -> ClusterRecord:
    """The cluster of a job that is, or was, in the queue."""
    if job.cluster in state.arriving:
        raise MinipoolError(f"Cluster {job.cluster} is still being submitted. Try again soon.")
    record = state.queue.record_of(job.cluster)
    if record is None or not 0 <= (job.proc or 0) < record.count:
        raise MinipoolError(
            f"There is no job {job}. `minipool q` and `minipool history` list them."
        )
    return record


def canonical(record: ClusterRecord, job: JobId) -> JobId:
    """The id under which a job is kept: for any proc of a gang, proc 0."""
    return JobId(job.cluster, 0) if record.is_gang else job


def find_job(state: State, principal: Principal, job: JobId) -> Job:
    """One of the caller's jobs to read, from the queue or from history."""
    record = known_record(state, job)
    require_owner(principal, record)
    job = canonical(record, JobId(job.cluster, job.proc or 0))
    proc, cluster = job.proc or 0, state.queue.clusters.get(job.cluster)
    if cluster is not None and cluster.contains(proc):
        return cluster.view(proc)
    if left := state.queue.just_left(job.cluster, proc):
        return left
    for past in state.archive.history([job], None, 1):
        return Job(cluster or Cluster(record, state.queue), proc, past.record)
    raise MinipoolError(f"Job {job} is no longer in the history.")
