"""The jobs in the queue.

A job that nothing has happened to is "untouched": one byte in its cluster, and a row of its
columns. Touching it makes a `Job`, which is saved whenever it is marked as changed.
"""

import bisect
import heapq
from collections.abc import Iterator
from operator import add, sub
from typing import TYPE_CHECKING, Any

from minipool.daemons.schedd.model.actions import FinishCluster, SaveJobs
from minipool.daemons.schedd.model.records import STAGE_NAMES, ClusterRecord, JobRecord, Stage
from minipool.daemons.schedd.model.traits import PLAIN_COLUMNS, Traits, late_bound
from minipool.languages.classad import ClassAd
from minipool.protocol.codes import Status
from minipool.protocol.ids import RunId
from minipool.protocol.message import Ad
from minipool.runtime.core.context import Context

if TYPE_CHECKING:
    from minipool.daemons.schedd.model.autoclusters import AutoCluster


class Cluster:
    def __init__(self, record: ClusterRecord) -> None:
        self.record = record
        self.id = record.id
        self.is_gang = record.is_gang
        self.size = 1 if self.is_gang else record.count
        self.ad = ClassAd(record.ad)
        self.traits = Traits(self.job_ad(0))
        self.uniform = PLAIN_COLUMNS.issuperset(record.columns)
        self.late_bound = late_bound(record.ad)
        self.jobs: dict[int, Job] = {}  # touched, and still in the queue
        statuses = record.columns.get("JobStatus")
        if statuses is None or self.is_gang:
            held = self.job_ad(0).get("JobStatus") == Status.HELD
            self.stages = bytearray([Stage.HELD if held else Stage.IDLE]) * self.size
        else:
            self.stages = bytearray(Stage.HELD * (status == Status.HELD) for status in statuses)
        self.counts = [self.stages.count(stage) for stage in range(len(STAGE_NAMES))]
        self.remaining = self.size  # jobs that have not left the queue
        # Untouched jobs from here on are neither listed nor matched yet; see max_idle.
        self.admitted = 0
        # The autocluster of each untouched idle job before the frontier: one for all, or one each.
        self.autoclusters: AutoCluster | dict[int, AutoCluster] = {}

    def job_ad(self, proc: int, changes: Ad | None = None) -> ClassAd:
        return ClassAd(self.record.own_ad(proc, changes), self.ad)

    def is_untouched(self, proc: int) -> bool:
        return proc not in self.jobs and self.stages[proc] in (Stage.IDLE, Stage.HELD)

    def holds(self, proc: int) -> bool:
        return proc in self.jobs or (0 <= proc < self.size and self.is_untouched(proc))

    def listed(self, start: int) -> Iterator[int]:
        """The procs that may be in the queue, without a walk over those that have left."""
        if self.remaining > len(self.jobs):
            waiting = (self.stages.find(stage, start) for stage in (Stage.IDLE, Stage.HELD))
            first = min((proc for proc in waiting if proc >= 0), default=self.admitted)
        else:
            first = self.admitted
        untouched = range(max(first, start), self.admitted)
        touched = sorted(proc for proc in self.jobs if proc >= start and proc not in untouched)
        return heapq.merge(touched, untouched) if touched else iter(untouched)

    def autocluster_of(self, proc: int) -> "AutoCluster | None":
        """The autocluster in which a job waits for a match, if it does."""
        if job := self.jobs.get(proc):
            return job.autocluster
        if proc >= self.admitted or self.stages[proc] != Stage.IDLE:
            return None
        return (
            self.autoclusters.get(proc)
            if isinstance(self.autoclusters, dict)
            else self.autoclusters
        )

    def view(self, proc: int) -> "Job":
        """A job to read, which leaves an untouched one untouched."""
        if (job := self.jobs.get(proc)) is None:
            job = Job(self, proc, JobRecord())
            job.autocluster = self.autocluster_of(proc)
        return job

    def materialize(self, proc: int) -> "Job":
        job = self.jobs[proc] = self.view(proc)
        return job

    def set_stage(self, proc: int, stage: int) -> None:
        self.counts[self.stages[proc]] -= 1
        self.counts[stage] += 1
        self.stages[proc] = stage


class Job:
    __slots__ = ("_traits", "autocluster", "cluster", "proc", "record")

    def __init__(self, cluster: Cluster, proc: int, record: JobRecord) -> None:
        self.cluster = cluster
        self.proc = proc
        self.record = record
        self.autocluster: AutoCluster | None = None  # set while it waits for a match
        self._traits = cluster.traits if cluster.uniform and not record.changes else None

    def __str__(self) -> str:
        return f"{self.cluster.id}.{self.proc}"

    @property
    def traits(self) -> Traits:
        if self._traits is None:
            self._traits = Traits(self.ad())
        return self._traits

    @property
    def status(self) -> int:
        return self.get("JobStatus")  # type: ignore[no-any-return]

    @property
    def in_queue(self) -> bool:
        return self.cluster.jobs.get(self.proc) is self

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, unevaluated, by its exact spelling: quicker than building the ad."""
        if name in self.record.changes:
            return self.record.changes[name]
        record = self.cluster.record
        column = record.columns.get(name)
        value = record.ad.get(name) if column is None else column[self.proc]
        return default if value is None else value

    def ad(self) -> ClassAd:
        return self.cluster.job_ad(self.proc, self.record.changes)

    def add(self, name: str, amount: float) -> None:
        self.record.changes[name] = self.get(name, 0) + amount

    def edit(self, attributes: Ad) -> None:
        self.record.changes.update(attributes)
        self._traits = None

    def unset(self, *names: str) -> None:
        for name in names:
            self.record.changes.pop(name, None)
            if self.get(name) is not None:
                self.record.changes[name] = None

    def run_id(self, node: int) -> RunId:
        return RunId(self.cluster.id, self.proc, self.record.attempts, node)


class Queue:
    def __init__(self, ctx: Context, last_cluster: int) -> None:
        self._ctx = ctx
        self.clusters: dict[int, Cluster] = {}
        self.last_cluster = last_cluster  # the highest number handed out
        self.dirty_clusters: dict[int, Cluster] = {}  # clusters that changed in this turn
        self.counts = [0] * len(STAGE_NAMES)  # the sum of its clusters' tallies
        self._order: list[int] = []
        self._changed: dict[Job, None] = {}
        self._emptied: list[int] = []

    def add(self, cluster: Cluster) -> None:
        self.clusters[cluster.id] = cluster
        self.counts = list(map(add, self.counts, cluster.counts))
        self.last_cluster = max(self.last_cluster, cluster.id)
        bisect.insort(self._order, cluster.id)

    def in_order(self, first: int = 0) -> Iterator[Cluster]:
        """Clusters may come and go between two steps of this."""
        while (index := bisect.bisect_left(self._order, first)) < len(self._order):
            first = self._order[index] + 1
            yield self.clusters[first - 1]

    def changed(self, job: Job) -> None:
        self._changed[job] = None

    def set_stage(self, job: Job, stage: int) -> None:
        self.counts[job.cluster.stages[job.proc]] -= 1
        self.counts[stage] += 1
        job.cluster.set_stage(job.proc, stage)
        self.dirty_clusters[job.cluster.id] = job.cluster
        self._changed[job] = None

    def leave(self, job: Job) -> None:
        del job.cluster.jobs[job.proc]
        job.cluster.remaining -= 1
        self._changed[job] = None
        if not job.cluster.remaining:
            self._emptied.append(job.cluster.id)

    def just_left(self, cluster: int, proc: int) -> Job | None:
        """A job that left in this turn, and so is not in the archive yet."""
        return next((j for j in self._changed if (j.cluster.id, j.proc) == (cluster, proc)), None)

    def save(self) -> None:
        """The last step of a turn: from the next one on, what has left is read from the archive."""
        self.dirty_clusters.clear()
        if self._changed:
            rows = [
                (
                    job.cluster.id,
                    job.proc,
                    job.cluster.stages[job.proc],
                    not job.in_queue,
                    job.record,
                )
                for job in self._changed
            ]
            self._ctx.act(SaveJobs(rows))
            self._changed.clear()
        for cluster in self._emptied:
            self._ctx.act(FinishCluster(cluster, self._ctx.wall))
            self.counts = list(map(sub, self.counts, self.clusters.pop(cluster).counts))
            del self._order[bisect.bisect_left(self._order, cluster)]
        self._emptied.clear()
