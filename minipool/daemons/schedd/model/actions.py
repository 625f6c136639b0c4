"""What the schedd's core asks of its shell, and what it may read back from the store."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from msgspec import Struct

from minipool.daemons.schedd.model.records import ClusterRecord, JobRecord, Span
from minipool.protocol.ids import JobId
from minipool.protocol.replies import NodeRow, Output
from minipool.protocol.requests import ReadOutput
from minipool.runtime.core.context import Caller


class SaveCluster(NamedTuple):
    record: ClusterRecord


class SaveJobs(Struct):
    """Store these jobs, as (cluster, proc, stage, has left the queue, record)."""

    rows: list[tuple[int, int, int, bool, JobRecord]]


class FinishCluster(NamedTuple):
    """Record that a cluster's last job has left the queue."""

    cluster: int
    time: float


class PruneHistory(NamedTuple):
    keep_jobs: int
    keep_since: float


class AppendLog(NamedTuple):
    """Events for a user log: stored in this turn's commit, and written exactly once."""

    owner: str
    path: str
    text: str
    umask: object = None  # the job's, for a log that is not there yet
    iwd: str = "/"  # the job's; no folder is made for the log once that has gone


class EmptyFiles(NamedTuple):
    """Empty a gang's output files before it starts, since its nodes all append to them."""

    owner: str
    paths: list[str]


class SetAside(NamedTuple):
    """Rename each of these files or folders that exists to PATH.discarded."""

    owner: str
    paths: list[str]


class PruneCheckpoints(NamedTuple):
    cluster: int
    proc: int
    keep: list[str]


class ClearSpool(NamedTuple):
    cluster: int
    proc: int


class ReadFile(NamedTuple):
    """Answer `caller` with `answer` plus the file's "data" from `offset`.

    If the file does not agree with `span` or `written`, the answer is "changed" instead.
    """

    caller: Caller[ReadOutput]
    owner: str
    path: str
    offset: int
    limit: int
    answer: Output
    span: Span | None = None
    written: tuple[float, float] | None = None  # the times between which the job ran


class SaveNodes(NamedTuple):
    rows: list[NodeRow]


class FlushLogs(NamedTuple):
    """Flush the user logs. The shell asks this of itself, so that it commits between turns."""


StoreAction = SaveJobs | SaveCluster | FinishCluster | PruneHistory
FileAction = (
    AppendLog
    | EmptyFiles
    | SetAside
    | PruneCheckpoints
    | ClearSpool
    | FinishCluster
    | ReadFile
    | SaveNodes
)
Action = StoreAction | FileAction | FlushLogs


class DiskState(NamedTuple):
    """An event: whether the disk under the queue is too full for new work."""

    full: bool


class StoredCluster(NamedTuple):
    """A cluster that still has jobs in the queue, as found at start-up."""

    record: ClusterRecord
    stages: list[tuple[int, int]]  # (proc, stage) of each job that has a row
    jobs: dict[int, JobRecord]  # those of them that have not left


class PastJob(NamedTuple):
    order: int  # rises as jobs leave the queue
    cluster: ClusterRecord
    proc: int
    record: JobRecord


class Archive(Protocol):
    """Reads what is committed, such as history, which is too large for the core to hold."""

    def last_cluster(self) -> int: ...

    def queued_clusters(self) -> Iterator[StoredCluster]: ...

    def submitted(self, owner: str, token: str) -> tuple[int, int] | None:
        """The cluster and job count of an earlier submit."""

    def cluster(self, cluster: int) -> ClusterRecord | None: ...

    def clusters_since(self, time: float) -> list[int]:
        """Those that have had a job in the queue since then, in order."""

    def job(self, cluster: int, proc: int) -> JobRecord | None: ...

    def departures(self, job: JobId | None, before: int | None, limit: int) -> dict[int, int]:
        """The stage by `order` of this job, cluster or any job in history, newest first."""

    def past_job(self, order: int) -> PastJob | None:
        """None if it has been pruned."""

    def history(self, ids: list[JobId], before: int | None, limit: int) -> list[PastJob]:
        """Jobs that have left the queue, newest first. No ids means all."""

    def stage_counts(self, job: JobId) -> dict[int, int]: ...
