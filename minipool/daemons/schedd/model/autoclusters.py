"""Autoclusters: waiting jobs, grouped so that all the jobs of a group match the same slots.

Two jobs share an autocluster when they agree on every attribute that matchmaking can read. The
negotiator sees it as one request, and a claim made for it serves any of its jobs. Each gang has
an autocluster to itself.
"""

import heapq
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from minipool.daemons.schedd.model import dedicated
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import ClusterRecord, Stage
from minipool.daemons.schedd.model.request_lists import RequestList
from minipool.daemons.schedd.model.tasks import Task
from minipool.languages.classad import ClassAd
from minipool.languages.config.groups import NICE_PREFIX, groups_of
from minipool.protocol import attributes
from minipool.protocol.codes import SUBMIT_SIDE_UNIVERSES
from minipool.protocol.message import Ad
from minipool.protocol.negotiation import Part, ResourceRequest
from minipool.protocol.survey import ROOM_RESOURCES

ALWAYS_SIGNIFICANT = attributes.keys("match")
_REQUESTS = [f"request{name}" for name in ROOM_RESOURCES]


# A cluster's first kinds of job are compared with other clusters'. Later ones only if they recur.
KINDS_COMPARED = 100

_serials = itertools.count()


class AutoCluster:
    __slots__ = (
        *("id", "key", "submitter", "priority", "gang", "submit_side", "needs", "line", "_parts"),
        *("count", "claiming", "claims", "matches_seen", "reported", "reason", "expected_start"),
        *("unfit_as_of", "_ranges", "_last"),
    )

    def __init__(
        self, key: Hashable, ad: ClassAd, parts: Callable[[], list[Part]], line: RequestList
    ) -> None:
        self.id = 0  # of its request; it gets a new one each time that it is withdrawn
        self.key, self.line = key, line
        self._parts: Callable[[], list[Part]] | list[Part] = parts
        self.submitter, self.gang = line.submitter, line.gangs
        self.priority = ad.integer("JobPrio")
        self.submit_side = ad.get("JobUniverse") in SUBMIT_SIDE_UNIVERSES  # which need no match
        # The least that one job takes of each of `ROOM_RESOURCES`.
        self.needs = tuple([n if type(n := ad.get(name)) is int else 0 for name in _REQUESTS])
        self.count = 0  # jobs waiting
        self.claiming = 0  # of those, how many have a claim on its way
        self.claims = 0
        self.matches_seen = 0
        self.reported: int | None = None  # the negotiator's count; None if it lacks the request
        self.reason = ""
        self.expected_start: float | None = None
        self.unfit_as_of: int | None = None  # set if a survey found no machine that could run it
        # Ranges of procs as [cluster id, next, end, tie-break, cluster]. Stale ones are skipped.
        self._ranges: list[list[Any]] = []
        self._last: list[Any] | None = None  # the one that was pushed last

    @property
    def wanted(self) -> int:
        return max(0, self.count - self.claiming)

    @property
    def request(self) -> ResourceRequest:
        if callable(self._parts):
            self._parts = self._parts()
        return ResourceRequest(self.id, self.submitter, self.priority, self.gang, self._parts)

    def push(self, cluster: Cluster, start: int, end: int, count: int) -> None:
        self.count += count
        if (last := self._last) and last[4] is cluster and last[2] == start:
            last[2] = end
        else:
            self._last = [cluster.id, start, end, next(_serials), cluster]
            heapq.heappush(self._ranges, self._last)

    def head(self) -> tuple[Cluster, int]:
        """The first waiting job. There must be one."""
        while True:
            first = self._ranges[0]
            _, proc, end, _, cluster = first
            while proc < end and cluster.autocluster_of(proc) is not self:
                proc += 1
            if proc == end:
                if heapq.heappop(self._ranges) is self._last:
                    self._last = None
                continue
            first[1] = proc
            heapq.heapreplace(self._ranges, first)
            if self._ranges[0] is first:
                return cluster, proc

    def empty(self) -> None:
        self.count = 0
        self._ranges.clear()
        self._last = None


class AutoClusters:
    def __init__(self, groups: dict[str, str]) -> None:
        self._groups = groups
        self.by_id: dict[int, AutoCluster] = {}
        self.changed: dict[AutoCluster, None] = {}  # in this turn
        self.unreported: dict[AutoCluster, None] = {}  # earlier, in ways that could wait
        self.submit_side: dict[str, dict[AutoCluster, None]] = {}  # by user
        self.significant: frozenset[str] = frozenset()
        self._by_key: dict[Hashable, AutoCluster] = {}
        self._lines: dict[tuple[str, bool, bool], RequestList] = {}  # by submitter, gang and nice
        self.backlogs: dict[RequestList, None] = {}  # the lines that have one
        self._serial = 0

    def enqueue(self, job: Job) -> None:
        if job.cluster.is_gang:
            autocluster = self._make(None, job.ad(), dedicated.parts(job).copy, gang=True)
        else:
            autocluster, _ = self._autocluster_for(job.cluster, job.proc, job.changes)
        job.autocluster = autocluster
        self._push(autocluster, job.cluster, job.proc, job.proc + 1, 1)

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

    def enqueue_untouched(self, cluster: Cluster, start: int, end: int) -> Task:
        """Queues the untouched idle jobs among these procs, without touching them."""
        first = cluster.stages.find(Stage.IDLE, start, end)
        if first < 0:
            return
        autocluster, reads = self._autocluster_for(cluster, first)
        procs = range(first, end)
        if columns := _significant_columns(cluster, reads):
            yield from self._enqueue_each(cluster, procs, columns)
            return
        cluster.autoclusters = autocluster
        touched = procs if len(procs) < len(cluster.jobs) else cluster.jobs
        count = cluster.stages.count(Stage.IDLE, first, end) - sum(
            proc in procs and proc in cluster.jobs and cluster.stages[proc] == Stage.IDLE
            for proc in touched
        )
        if count:
            self._push(autocluster, cluster, first, end, count)

    def backlogged(self) -> Counter[str]:
        """How many of each submitter's waiting jobs the negotiator has not been shown."""
        jobs: Counter[str] = Counter()
        for (submitter, _, is_nice), line in self._lines.items():
            name = NICE_PREFIX + submitter.removeprefix(NICE_PREFIX) if is_nice else submitter
            jobs[name] += sum(each.count for each in line.backlog if not each.reported)
        return jobs

    def forget(self, autocluster: AutoCluster) -> None:
        del self.by_id[autocluster.id]
        if autocluster.submit_side:
            del self.submit_side[autocluster.submitter][autocluster]
            if not self.submit_side[autocluster.submitter]:
                del self.submit_side[autocluster.submitter]
        if self._by_key.get(autocluster.key) is autocluster:
            del self._by_key[autocluster.key]

    def renumber(self, autocluster: AutoCluster) -> None:
        """Gives it a new id, so that a match on its way is not counted as the next request's."""
        self.by_id.pop(autocluster.id, None)
        autocluster.id = self._serial = self._serial + 1
        autocluster.reported, autocluster.matches_seen = None, 0
        self.by_id[autocluster.id] = autocluster

    def rebuild(
        self, significant: frozenset[str], clusters: Iterable[Cluster]
    ) -> Iterator[tuple[Cluster, list[Job]]]:
        """Empties every serial autocluster, for a new set of attributes.

        Gives each cluster to queue again, with those of its touched jobs that were in line.
        """
        self.significant = significant
        self._by_key.clear()
        for autocluster in list(self.by_id.values()):
            if not autocluster.gang:
                autocluster.empty()
                self.changed[autocluster] = None
        for cluster in clusters:
            if not cluster.is_gang:
                waiting = [job for job in cluster.jobs.values() if job.autocluster]
                for job in waiting:
                    job.autocluster = None
                cluster.autoclusters, cluster.enqueued = {}, 0
                yield cluster, waiting

    def _enqueue_each(
        self, cluster: Cluster, procs: range, columns: dict[str, Sequence[object]]
    ) -> Task:
        if not isinstance(cluster.autoclusters, dict):
            cluster.autoclusters = dict.fromkeys(range(procs.start), cluster.autoclusters)
        placed = cluster.autoclusters
        known: dict[str, AutoCluster | None] = {}  # by the values in those columns
        for proc in _by_priority(cluster.record, procs):
            if placed is not cluster.autoclusters:
                return  # `rebuild` has begun afresh
            if cluster.stages[proc] == Stage.IDLE and proc not in cluster.jobs:
                row = repr([column[proc] for column in columns.values()])
                autocluster = known.get(row)
                if row not in known and len(known) >= KINDS_COMPARED:
                    known[row], parts = None, partial(_parts, cluster.record, proc, None)
                    autocluster = self._make(None, cluster.job_ad(proc), parts, gang=False)
                elif autocluster is None or autocluster.id not in self.by_id:
                    autocluster, reads = self._autocluster_for(cluster, proc)
                    columns.update(_significant_columns(cluster, reads))
                    known[repr([column[proc] for column in columns.values()])] = autocluster
                placed[proc] = autocluster
                self._push(autocluster, cluster, proc, proc + 1, 1)
            yield None

    def _push(
        self, autocluster: AutoCluster, cluster: Cluster, start: int, end: int, count: int
    ) -> None:
        autocluster.push(cluster, start, end, count)
        self.changed[autocluster] = None

    def _autocluster_for(
        self, cluster: Cluster, proc: int, changes: Ad | None = None
    ) -> tuple[AutoCluster, frozenset[str]]:
        """The autocluster of a serial job, and the attributes that decide it."""
        key, reads = self._reads(cluster, ad := cluster.job_ad(proc, changes))
        if (known := self._by_key.get(key)) is None:
            parts = partial(_parts, cluster.record, proc, changes and changes.copy())
            known = self._by_key[key] = self._make(key, ad, parts, gang=False)
        return known, reads

    def _reads(self, cluster: Cluster, ad: ClassAd) -> tuple[Hashable, frozenset[str]]:
        requests = [key for key in (*cluster.ad.entries, *ad.entries) if key.startswith("request")]
        reads, _, volatile = ad.dependencies([*ALWAYS_SIGNIFICANT, *self.significant, *requests])
        values = [(name, ad.get(name)) for name in sorted(reads) if name in ad]
        if volatile and "eval" in repr(values).lower():  # eval() can read any attribute
            values = sorted((name.lower(), value) for name, value in ad.to_plain().items())
            reads = frozenset(name for name, _ in values)
        # Interned, so that a million keys share the texts that they have in common.
        return tuple(map(sys.intern, map(repr, values))), reads

    def _make(
        self, key: Hashable, ad: ClassAd, parts: Callable[[], list[Part]], gang: bool
    ) -> AutoCluster:
        place = (submitter := submitter_of(ad, self._groups), gang, ad.boolean("NiceUser"))
        line = self._lines.get(place) or self._lines.setdefault(place, RequestList(submitter, gang))
        self.renumber(autocluster := AutoCluster(key, ad, parts, line))
        self.changed[autocluster] = None
        if autocluster.submit_side:
            self.submit_side.setdefault(submitter, {})[autocluster] = None
        return autocluster


def _parts(record: ClusterRecord, proc: int, changes: Ad | None) -> list[Part]:
    return [Part(record.ad | record.own_ad(proc, changes))]


def _by_priority(record: ClusterRecord, procs: range) -> Sequence[int]:
    """The procs in the order in which they should start, as the first may while the rest wait."""
    column: list[Any] = record.columns.get("JobPrio", [])
    if set(map(type, column[procs.start : procs.stop])) != {int}:
        return procs
    return sorted(procs, key=column.__getitem__, reverse=True)


def _significant_columns(cluster: Cluster, reads: frozenset[str]) -> dict[str, Sequence[object]]:
    """The columns that can put two jobs of this cluster into different autoclusters."""
    columns: dict[str, Sequence[object]] = {"ProcId": range(cluster.size), **cluster.record.columns}
    return {
        name: column
        for name, column in columns.items()
        if name.lower() in reads or name.lower().startswith("request")
    }


def submitter_of(ad: ClassAd, groups: dict[str, str]) -> str:
    """The account that a job is charged to.

    Each account has a share of its own, so a user gets one only for a group that the pool names.
    """
    user, _, domain = ad.string("User").rpartition("@")
    name = ad.string("AccountingGroup")
    if not name or ad.get("JobUniverse") in SUBMIT_SIDE_UNIVERSES:
        name = user
    elif not ad.boolean("AccountingGroupTrusted"):
        name = ".".join([*groups_of(name, groups)[-1:], user])
    return f"{name}@{domain}"
