"""Handles on submitted jobs, and what waiting for them reports."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from minipool.protocol.codes import Status
from minipool.protocol.ids import JobId

if TYPE_CHECKING:
    from minipool.client.pool import Pool

Ad: TypeAlias = dict[str, Any]

# A constraint. A job that a signal ended has no ExitCode, and another user's shows neither.
FAILED = (
    f"(JobStatus == {Status.COMPLETED} && "
    "(ExitSignal =!= undefined || ExitCode != (JobSuccessExitCode ?: 0)))"
)


class Progress(NamedTuple):
    """How many jobs stand where. A gang counts as one job."""

    done: bool  # none is idle, running or suspended
    total: int
    idle: int
    running: int
    suspended: int
    held: int
    succeeded: int
    failed: int
    removed: int

    @property
    def ok(self) -> bool:
        """Whether every job has exited with success."""
        return self.succeeded == self.total


class Outcome(NamedTuple):
    """What a command such as `hold` did."""

    changed: int
    unchanged: int
    why_not: str | None  # about one job that was not changed


class Event(NamedTuple):
    """Something that happened to a job.

    `kind` is submitted (once for a whole cluster), started, evicted, held, released, suspended,
    continued, checkpointed, requeued, succeeded, failed or removed. After a gap in the stream,
    such as a restart of the schedd, comes one of kind "missed" with no job: query again.
    """

    job: JobId | None
    kind: str
    time: float


class Jobs:
    """The jobs of one submit."""

    def __init__(self, pool: "Pool", cluster: int, count: int, warnings: list[str]) -> None:
        self.pool = pool
        self.cluster = cluster
        self.count = count
        self.warnings = warnings

    def __repr__(self) -> str:
        return f"<Jobs {self.cluster}.0 - {self.cluster}.{self.count - 1}>"

    def __len__(self) -> int:
        return self.count

    @property
    def ids(self) -> list[str]:
        return [f"{self.cluster}.{proc}" for proc in range(self.count)]

    def wait(
        self, timeout: float | None = None, on_progress: Callable[[Progress], None] | None = None
    ) -> Progress:
        """See `Pool.wait`."""
        return self.pool.wait(self, timeout, on_progress)

    def ads(self) -> list[Ad]:
        """Each job's ad in order, whether it is in the queue or in history."""
        return self.pool.ads(self)

    def remove(self) -> Outcome:
        return self.pool.remove(self)

    def hold(self) -> Outcome:
        return self.pool.hold(self)

    def release(self) -> Outcome:
        return self.pool.release(self)


# "12.3", "12", 12, a JobId or a Jobs; or any number of those.
JobRef: TypeAlias = str | int | JobId | Jobs
JobRefs: TypeAlias = JobRef | Iterable[JobRef]


def job_id(job: JobRef) -> JobId:
    if isinstance(job, JobId):
        return job
    return JobId(job.cluster) if isinstance(job, Jobs) else JobId.parse(str(job))


def id_text(ad: Ad) -> str:
    """The id of the job with this ad, as in "12.3"."""
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def job_ids(jobs: JobRefs | None) -> list[JobId]:
    if jobs is None:
        return []
    if isinstance(jobs, str | int | float | JobId | Jobs):
        return [job_id(jobs)]
    return [job_id(job) for job in jobs]


def only_failed(constraint: str | None) -> str:
    """The constraint, narrowed to jobs that failed."""
    return FAILED if constraint is None else f"{FAILED} && ({constraint}\n)"
