"""Autoclusters: waiting jobs, grouped so that all the jobs of a group match the same slots.

Two jobs share an autocluster when they agree on every attribute that matchmaking can read. The
negotiator sees it as one request, and a claim made for it serves any of its jobs. Each gang has
an autocluster to itself.
"""

import heapq
import itertools
from collections.abc import Hashable, Iterable, Sequence

from minipool.daemons.schedd.model import dedicated
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import Stage
from minipool.languages.classad import ClassAd
from minipool.protocol import attributes
from minipool.protocol.codes import SUBMIT_SIDE_UNIVERSES
from minipool.protocol.negotiation import Part, ResourceRequest

ALWAYS_SIGNIFICANT = attributes.keys("match")


class AutoCluster:
    def __init__(self, key: Hashable, request: ResourceRequest, submit_side: bool) -> None:
        self.key = key
        self.request = request
        self.submit_side = submit_side  # such jobs need no match
        self.count = 0  # jobs waiting
        self.claiming = 0  # of those, how many have a claim on its way
        self.claims = 0
        self.matches_seen = 0
        self.reported: int | None = None  # the negotiator's count; None if it lacks the request
        self.reason = ""
        self.expected_start: float | None = None
        # Ranges of procs as [cluster id, next, end, tie-break, cluster]. Stale ones are skipped.
        self._ranges: list[list] = []  # type: ignore[type-arg]
        self._pushed = 0

    @property
    def wanted(self) -> int:
        return max(0, self.count - self.claiming)

    def push(self, cluster: Cluster, start: int, end: int, count: int) -> None:
        self._pushed += 1
        heapq.heappush(self._ranges, [cluster.id, start, end, self._pushed, cluster])
        self.count += count

    def head(self) -> tuple[Cluster, int]:
        """The first waiting job. There must be one."""
        while True:
            first = self._ranges[0]
            _, proc, end, _, cluster = first
            while proc < end and cluster.autocluster_of(proc) is not self:
                proc += 1
            if proc == end:
                heapq.heappop(self._ranges)
                continue
            first[1] = proc
            heapq.heapreplace(self._ranges, first)
            if self._ranges[0] is first:
                return cluster, proc

    def empty(self) -> None:
        self.count = 0
        self._ranges.clear()


class AutoClusters:
    def __init__(self) -> None:
        self.by_id: dict[int, AutoCluster] = {}
        self.changed: dict[AutoCluster, None] = {}  # in this turn
        self.unreported: dict[AutoCluster, None] = {}  # earlier, in ways that could wait
        self.submit_side: dict[AutoCluster, None] = {}
        self.significant: frozenset[str] = frozenset()
        self._by_key: dict[Hashable, AutoCluster] = {}
        self._serial = 0

    def enqueue(self, job: Job) -> None:
        if job.cluster.is_gang:
            autocluster = self._make(object(), job.ad(), dedicated.parts(job), gang=True)
        else:
            autocluster, _ = self._autocluster_for(job.cluster, job.ad())
        job.autocluster = autocluster
        self._push(autocluster, job.cluster, job.proc, job.proc + 1, 1)

    def kinds(self, cluster: Cluster) -> int:
        """How many autoclusters a new cluster's jobs would fall into."""
        reads = self._reads(cluster, cluster.job_ad(0))[1]
        columns = _significant_columns(cluster, reads).values()
        return len(set(map(repr, zip(*columns, strict=True)))) or 1

    def dequeue(self, job: Job) -> None:
        if (autocluster := job.autocluster) is not None:
            job.autocluster = None
            autocluster.count -= 1
            if not autocluster.count:
                autocluster.empty()
            self.changed[autocluster] = None

    def take(self, autocluster: AutoCluster) -> Job:
        cluster, proc = autocluster.head()
        job = cluster.materialize(proc)
        self.dequeue(job)
        return job

    def enqueue_untouched(self, cluster: Cluster, start: int, end: int) -> None:
        """Queues the untouched idle jobs among these procs, without touching them."""
        first = cluster.stages.find(Stage.IDLE, start, end)
        if first < 0:
            return
        autocluster, reads = self._autocluster_for(cluster, cluster.job_ad(first))
        if _significant_columns(cluster, reads):
            self._enqueue_each(cluster, range(first, end))
            return
        cluster.autoclusters = autocluster
        procs = range(first, end)
        touched = procs if len(procs) < len(cluster.jobs) else cluster.jobs
        count = cluster.stages.count(Stage.IDLE, first, end) - sum(
            proc in procs and proc in cluster.jobs and cluster.stages[proc] == Stage.IDLE
            for proc in touched
        )
        if count:
            self._push(autocluster, cluster, first, end, count)

    def forget(self, autocluster: AutoCluster) -> None:
        del self.by_id[autocluster.request.id]
        self.submit_side.pop(autocluster, None)
        if self._by_key.get(autocluster.key) is autocluster:
            del self._by_key[autocluster.key]

    def rebuild(self, significant: frozenset[str], clusters: Iterable[Cluster]) -> None:
        """Empties every serial autocluster, and sorts its jobs again by a new set of attributes."""
        self.significant = significant
        self._by_key.clear()
        for autocluster in self.by_id.values():
            if not autocluster.request.gang:
                autocluster.empty()
                self.changed[autocluster] = None
        for cluster in clusters:
            if not cluster.is_gang:
                for job in cluster.jobs.values():
                    if job.autocluster is not None:
                        self.enqueue(job)
                cluster.autoclusters = {}
                self.enqueue_untouched(cluster, 0, cluster.enqueued)

    def _enqueue_each(self, cluster: Cluster, procs: range) -> None:
        if not isinstance(cluster.autoclusters, dict):
            cluster.autoclusters = dict.fromkeys(range(procs.start), cluster.autoclusters)
        columns: dict[str, Sequence[object]] = {}
        known: dict[str, AutoCluster] = {}  # by the values in those columns

        def place(proc: int) -> AutoCluster | None:
            if cluster.stages[proc] != Stage.IDLE or proc in cluster.jobs:
                return None
            autocluster = known.get(repr([column[proc] for column in columns.values()]))
            if autocluster is None:
                autocluster, reads = self._autocluster_for(cluster, cluster.job_ad(proc))
                columns.update(_significant_columns(cluster, reads))
                known[repr([column[proc] for column in columns.values()])] = autocluster
            return autocluster

        for autocluster, members in itertools.groupby(procs, place):
            if autocluster is not None:
                span = list(members)
                cluster.autoclusters.update(dict.fromkeys(span, autocluster))
                self._push(autocluster, cluster, span[0], span[-1] + 1, len(span))

    def _push(
        self, autocluster: AutoCluster, cluster: Cluster, start: int, end: int, count: int
    ) -> None:
        autocluster.push(cluster, start, end, count)
        self.changed[autocluster] = None

    def _autocluster_for(self, cluster: Cluster, ad: ClassAd) -> tuple[AutoCluster, frozenset[str]]:
        """The autocluster of a job with this ad, and the attributes that decide it."""
        key, reads = self._reads(cluster, ad)
        known = self._by_key.get(key)
        return known or self._make(key, ad, [Part(ad.to_plain())], gang=False), reads

    def _reads(self, cluster: Cluster, ad: ClassAd) -> tuple[str, frozenset[str]]:
        requests = [key for key in (*cluster.ad.entries, *ad.entries) if key.startswith("request")]
        reads, _, volatile = ad.dependencies([*ALWAYS_SIGNIFICANT, *self.significant, *requests])
        values = [(name, ad.get(name)) for name in sorted(reads) if name in ad]
        if volatile and "eval" in repr(values).lower():  # eval() can read any attribute
            values = sorted((name.lower(), value) for name, value in ad.to_plain().items())
            reads = frozenset(name for name, _ in values)
        return repr(values), reads

    def _make(self, key: Hashable, ad: ClassAd, parts: list[Part], gang: bool) -> AutoCluster:
        self._serial += 1
        request = ResourceRequest(
            self._serial, submitter_of(ad), ad.integer("JobPrio"), gang, parts
        )
        autocluster = AutoCluster(key, request, ad.get("JobUniverse") in SUBMIT_SIDE_UNIVERSES)
        self._by_key[key] = self.by_id[request.id] = autocluster
        self.changed[autocluster] = None
        if autocluster.submit_side:
            self.submit_side[autocluster] = None
        return autocluster


def _significant_columns(cluster: Cluster, reads: frozenset[str]) -> dict[str, Sequence[object]]:
    """The columns that can put two jobs of this cluster into different autoclusters."""
    columns: dict[str, Sequence[object]] = {"ProcId": range(cluster.size), **cluster.record.columns}
    return {
        name: column
        for name, column in columns.items()
        if name.lower() in reads or name.lower().startswith("request")
    }


def submitter_of(ad: ClassAd) -> str:
    """Who is charged for a job."""
    user, _, domain = ad.string("User").rpartition("@")
    name = ad.string("AccountingGroup") or user
    return f"{name}@{domain}"
