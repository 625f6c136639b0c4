"""The queue: its clusters, and which of their jobs must be saved.

A job that nothing has happened to is "untouched": one byte in its cluster, and a row of its
columns. Its first change materializes it as a `Job`, which is saved after each turn
that changes it.
"""

import bisect
import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from operator import add, sub
from typing import TYPE_CHECKING

import msgspec

from minipool.daemons.schedd.model.actions import Action, Archive, FinishCluster, SaveJobs
from minipool.daemons.schedd.model.dependencies import Dependencies
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import STAGE_NAMES, ClusterRecord, JobRecord, Stage
from minipool.daemons.schedd.model.tasks import Task
from minipool.daemons.schedd.model.traits import (
    EVALUATED,
    PLAIN_COLUMNS,
    REQUEST_COLUMNS,
    Traits,
    late_bound,
)
from minipool.languages.classad import ClassAd
from minipool.protocol.codes import Status
from minipool.protocol.ids import JobId
from minipool.protocol.message import Ad
from minipool.runtime.core.context import Context, Timer

if TYPE_CHECKING:
    from minipool.daemons.schedd.model.autoclusters import AutoCluster

MANY_JOBS = 20_000


class Cluster:
    def __init__(self, record: ClusterRecord, queue: "Queue") -> None:
        self.record, self.queue = record, queue
        self.id = record.id
        self.is_gang = record.is_gang
        self.size = 1 if self.is_gang else record.count
        self.ad = ClassAd(record.ad)
        self.traits = Traits(self.job_ad(0))
        self.uniform = PLAIN_COLUMNS.issuperset(record.columns)
        self.shares_traits = not record.columns or (
            REQUEST_COLUMNS.issuperset(record.columns)
            and not self.varies_in(self.ad.dependencies(EVALUATED).own)
        )
        self.late_bound = {name: record.ad[name] for name in late_bound(record.ad)}
        self.jobs: dict[int, Job] = {}  # materialized, and still in the queue
        statuses = record.columns.get("JobStatus")
        if statuses is None or self.is_gang:
            held = self.job_ad(0).get("JobStatus") == Status.HELD
            self.stages = bytearray([Stage.HELD if held else Stage.IDLE]) * self.size
        else:
            self.stages = bytearray(Stage.HELD * (status == Status.HELD) for status in statuses)
        self.counts = [self.stages.count(stage) for stage in range(len(STAGE_NAMES))]
        self.remaining = self.size  # jobs that have not left the queue
        self.admitted = 0  # untouched jobs from here on are not listed yet; see max_idle
        self.enqueued = 0  # and from here on, they are in no autocluster yet
        self.recheck: Timer | None = None  # for those in between
        self.sorting: Task = iter(())  # puts the others into autoclusters, if it has not ended
        self.is_enqueueing = False  # a task is going through them
        # The autocluster of each untouched idle job that has one: one for all, or one each.
        self.autoclusters: AutoCluster | dict[int, AutoCluster] = {}

    @cached_property
    def ad_bytes(self) -> int:
        return len(msgspec.msgpack.encode(self.record.ad))

    def job_ad(self, proc: int, changes: Ad | None = None) -> ClassAd:
        return ClassAd(self.record.own_ad(proc, changes), self.ad)

    def varies_in(self, reads: frozenset[str]) -> bool:
        """Whether its untouched jobs may differ in any of these attributes, named in lower case."""
        return any(name.lower() in reads for name in ("ProcId", *self.record.columns))

    def is_untouched(self, proc: int) -> bool:
        return proc not in self.jobs and self.stages[proc] in (Stage.IDLE, Stage.HELD)

    def contains(self, proc: int) -> bool:
        return proc in self.jobs or (0 <= proc < self.size and self.is_untouched(proc))

    def listed(self, start: int) -> Iterator[int]:
        """The procs that may be in the queue, without a walk over those that have left."""
        if self.remaining > len(self.jobs):
            waiting = (self.stages.find(stage, start) for stage in (Stage.IDLE, Stage.HELD))
            first = min((proc for proc in waiting if proc >= 0), default=self.admitted)
        else:
            first = self.admitted
        untouched = range(max(first, start), self.admitted)
        if len(self.jobs) > MANY_JOBS:  # too many to sort for each page
            rest = filter(self.jobs.__contains__, range(max(start, self.admitted), self.size))
            return itertools.chain(range(start, self.admitted), rest)
        touched = sorted(proc for proc in self.jobs if proc >= start and proc not in untouched)
        return heapq.merge(touched, untouched) if touched else iter(untouched)

    def autocluster_of(self, proc: int) -> "AutoCluster | None":
        """The autocluster in which a job waits for a match, if it does."""
        if job := self.jobs.get(proc):
            return job.autocluster
        if proc >= self.enqueued or self.stages[proc] != Stage.IDLE:
            return None
        shared = self.autoclusters
        return shared.get(proc) if isinstance(shared, dict) else shared

    def view(self, proc: int) -> Job:
        """One of its jobs. An untouched one stays so until it is changed."""
        if (job := self.jobs.get(proc)) is None:
            job = Job(self, proc, JobRecord())
            job.autocluster = self.autocluster_of(proc)
        return job

    def materialize(self, proc: int) -> Job:
        job = self.jobs[proc] = self.view(proc)
        return job

    def set_stage(self, proc: int, stage: int) -> None:
        self.counts[self.stages[proc]] -= 1
        self.counts[stage] += 1
        self.stages[proc] = stage


class Queue:
    def __init__(self, ctx: Context[Action], archive: Archive) -> None:
        self._ctx, self._archive = ctx, archive
        self.clusters: dict[int, Cluster] = {}
        self.last_cluster = archive.last_cluster()  # the highest number handed out
        self.dirty_clusters: dict[int, Cluster] = {}  # where a job changed stage in this turn
        self.counts = [0] * len(STAGE_NAMES)  # the sum of its clusters' counts
        self.by_owner: Counter[str] = Counter()  # how many jobs each has in it
        self._order: list[int] = []
        self.dirty_jobs: dict[Job, None] = {}
        self._emptied: list[int] = []
        self.final_counts: dict[int, list[int]] = {}  # of large clusters, which are slow to count
        self.dependencies = Dependencies(self)

    def reserve(self, cluster: Cluster) -> None:
        """Counts a stored cluster against its owner, and keeps its number, ahead of `add`."""
        self.by_owner[cluster.record.owner] += cluster.remaining
        self.last_cluster = max(self.last_cluster, cluster.id)

    def add(self, cluster: Cluster) -> None:
        self.clusters[cluster.id] = cluster
        self.counts = list(map(add, self.counts, cluster.counts))
        bisect.insort(self._order, cluster.id)

    def in_order(self, first: int = 0) -> Iterator[Cluster]:
        """The clusters by id. They may come and go between two steps of this."""
        while (index := bisect.bisect_left(self._order, first)) < len(self._order):
            first = self._order[index] + 1
            yield self.clusters[first - 1]

    def newest_first(self, first: int) -> Iterator[Cluster]:
        """Like `in_order`, but downwards."""
        while index := bisect.bisect_right(self._order, first):
            first = self._order[index - 1] - 1
            yield self.clusters[first + 1]

    def record_of(self, number: int) -> ClusterRecord | None:
        """Of a cluster that is, or was, in the queue."""
        cluster = self.clusters.get(number)
        return cluster.record if cluster else self._archive.cluster(number)

    def stage_counts(self, job: JobId) -> list[int]:
        """How many of these jobs stand at each `Stage`, in the queue or in history."""
        if cluster := self.clusters.get(job.cluster):
            if job.proc is None:
                return cluster.counts
            counts = {cluster.stages[job.proc]: 1}
        elif job.proc is None and job.cluster in self.final_counts:
            return self.final_counts[job.cluster]
        else:
            counts = self._archive.stage_counts(job)
        found = [counts.get(stage, 0) for stage in range(len(STAGE_NAMES))]
        if sum(found) > MANY_JOBS:
            self.final_counts[job.cluster] = found
        return found

    def set_stage(self, job: Job, stage: int) -> None:
        self.counts[job.cluster.stages[job.proc]] -= 1
        self.counts[stage] += 1
        job.cluster.set_stage(job.proc, stage)
        self.dirty_clusters[job.cluster.id] = job.cluster
        self.dirty_jobs[job] = None

    def leave(self, job: Job) -> None:
        del job.cluster.jobs[job.proc]
        job.cluster.remaining -= 1
        self.by_owner[job.cluster.record.owner] -= 1
        self.dirty_jobs[job] = None
        if not job.cluster.remaining:
            self._emptied.append(job.cluster.id)

    def just_left(self, cluster: int, proc: int) -> Job | None:
        """A job that left in this turn, and so is not in the archive yet."""
        return next((j for j in self.dirty_jobs if j.run_id(0)[:2] == (cluster, proc)), None)

    def save(self) -> None:
        """Stores the jobs that changed in this turn. Those that left are then in the archive."""
        self.dirty_clusters.clear()
        if self.dirty_jobs:
            rows = [
                (j.cluster.id, j.proc, j.cluster.stages[j.proc], not j.in_queue, j.to_record())
                for j in self.dirty_jobs
            ]
            self._ctx.act(SaveJobs(rows))
            self.dirty_jobs.clear()
        for cluster in self._emptied:
            self._ctx.act(FinishCluster(cluster, self._ctx.wall))
            counts = self.clusters.pop(cluster).counts
            self.counts = list(map(sub, self.counts, counts))
            if sum(counts) > MANY_JOBS:
                self.final_counts[cluster] = counts
            del self._order[bisect.bisect_left(self._order, cluster)]
        self._emptied.clear()
