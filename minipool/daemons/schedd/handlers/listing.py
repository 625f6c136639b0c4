"""Pages of the queue and of history. Each cluster's shared ad is sent once a page."""

import heapq
from collections.abc import Iterator

import msgspec

from minipool.daemons.schedd.handlers import explain
from minipool.daemons.schedd.model import access, derived, search, usage
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import STAGE_NAMES, ClusterRecord, JobRecord
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.tasks import Task
from minipool.languages.classad import ClassAd, is_true, parse
from minipool.languages.classad.selection import project
from minipool.protocol.identity import Principal
from minipool.protocol.message import Ad
from minipool.protocol.replies import JobPage
from minipool.protocol.requests import Query
from minipool.protocol.wire import MAX_PAGE_JOBS
from minipool.runtime.core.context import Caller

HISTORY_PAGE_JOBS = 5000
MAX_PAGE_CLUSTERS = 2000
MAX_PAGE_SECONDS = 1.0


class Page:
    def __init__(self, state: State, principal: Principal, query: Query) -> None:
        self.shared: list[Ad] = []
        self.jobs: list[tuple[int, Ad]] = []
        self.next: list[int] | None = None
        self._state, self._principal, self._query = state, principal, query
        self._until = state.ctx.now + MAX_PAGE_SECONDS
        self._condition = None if query.constraint is None else parse(query.constraint)
        self._words = search.words_of(query.search)
        names = query.attributes
        self._wanted = None if names is None else frozenset(name.lower() for name in names)
        self._derives = bool(
            query.constraint or self._wanted is None or self._wanted & derived.KEYS
        )
        self._procs = {job for job in query.ids if job.proc is not None}
        self._whole = {job.cluster for job in query.ids if job.proc is None}
        self._indexes: dict[int, int] = {}
        self._parents: dict[int, ClassAd] = {}

    @property
    def full(self) -> bool:
        """Whether the page must end. A slow constraint ends it early, once it has made progress."""
        if self._parents and self._state.ctx.now > self._until:
            return True
        return len(self.jobs) >= self._query.limit or len(self.shared) >= MAX_PAGE_CLUSTERS

    def add(
        self, record: ClusterRecord, proc: int, changes: Ad | None, job: JobRecord | None
    ) -> Task:
        """Adds a job if it is wanted. A gang is listed as each of its procs."""
        if not record.is_gang:
            self._add(record, proc, changes, job)
            yield None
            return
        listed = len(self.jobs)
        for kind in range(record.count):
            if self._query.gangs_once and len(self.jobs) > listed:
                return
            if not self._query.ids or record.id in self._whole or (record.id, kind) in self._procs:
                self._add(record, kind, changes, job)
                yield None

    def _add(
        self, record: ClusterRecord, proc: int, changes: Ad | None, job: JobRecord | None
    ) -> None:
        own = record.own_ad(proc, changes)
        if changes and self._derives:
            own |= derived.attributes_of(changes, record.submitted)
        own["GlobalJobId"] = f"{self._state.settings.name}#{record.id}.{proc}#{record.ad['QDate']}"
        owned = access.owns(self._principal, record)
        if self._words and not search.has_words(self._words, record, own, owned):
            return
        if not owned:
            own = project(own, access.PUBLIC)
        if self._condition is not None:
            if record.id not in self._parents:
                self._parents[record.id] = ClassAd(self._visible(record))
            if not is_true(self._condition.evaluate(ClassAd(own, self._parents[record.id]))):
                return
        if self._wanted is not None:
            own = project(own, self._wanted)
        if self._query.story:
            story = [msgspec.structs.asdict(entry) for entry in job.story] if job else []
            own["Story"] = story if owned else [e | {"message": "", "fix": ""} for e in story]
        if (index := self._indexes.get(record.id)) is None:
            index = self._indexes[record.id] = len(self.shared)
            visible = self._visible(record)
            self.shared.append(visible if self._wanted is None else project(visible, self._wanted))
        self.jobs.append((index, own))

    def _visible(self, record: ClusterRecord) -> Ad:
        owned = access.owns(self._principal, record)
        return record.ad if owned else project(record.ad, access.PUBLIC)


def on_query(state: State, caller: Caller[Query], query: Query) -> Task:
    page = Page(state, caller.principal, query)
    yield from (_fill_from_history if query.history else _fill_from_queue)(state, page, query)
    state.ctx.reply(caller, JobPage(shared=page.shared, jobs=page.jobs, next=page.next))


def _fill_from_queue(state: State, page: Page, query: Query) -> Task:
    start = (*(query.after or ()), 0, 0)[:2]
    stage, seen = query.stage and STAGE_NAMES.index(query.stage), 0
    for cluster, proc in _candidates(state, query, stage, *start):
        if not cluster.contains(proc) or stage not in (None, cluster.stages[proc]):
            yield None
            continue
        if page.full or seen >= MAX_PAGE_JOBS:
            page.next = [cluster.id, proc]
            return
        seen += 1
        job = cluster.jobs.get(proc)
        changes = usage.live_changes(job, state.ctx.wall) if job else None
        if notes := explain.waiting_notes(state, cluster, proc):
            changes = changes | notes if changes else notes
        yield from page.add(cluster.record, proc, changes, job.record if job else None)


def _candidates(
    state: State, query: Query, stage: int | None, first: int, after: int
) -> Iterator[tuple[Cluster, int]]:
    """The jobs that may be listed, in id order, from proc `after` of cluster `first`."""
    chosen: dict[int, set[int | None]] = {}
    for job in query.ids:
        if job.cluster >= first:
            chosen.setdefault(job.cluster, set()).add(job.proc)
    wanted = filter(None, map(state.queue.clusters.get, sorted(chosen)))
    for cluster in wanted if query.ids else state.queue.in_order(first):
        start = after if cluster.id == first else 0
        named = chosen.get(cluster.id, {None})
        if None in named or cluster.is_gang:
            procs = cluster.listed(start) if stage is None else _in_stage(cluster, stage, start)
        else:
            procs = (p for p in sorted(p for p in named if p is not None) if p >= start)
        for proc in procs:
            yield cluster, proc


def _in_stage(cluster: Cluster, stage: int, proc: int) -> Iterator[int]:
    while (proc := cluster.stages.find(stage, proc)) >= 0:
        yield proc
        proc += 1


def _fill_from_history(state: State, page: Page, query: Query) -> Task:
    is_narrowed = query.constraint or query.stage or query.search
    limit = HISTORY_PAGE_JOBS if is_narrowed else min(query.limit, HISTORY_PAGE_JOBS)
    archive, before = state.archive, query.after[0] if query.after else None
    found = {} if query.ids else archive.departures(None, before, limit)
    for job in query.ids:
        if (record := archive.cluster(job.cluster)) is not None:
            found.update(archive.departures(access.canonical(record, job), before, limit))
        if len(found) > 2 * limit:
            found = dict(heapq.nlargest(limit, found.items()))
        yield None
    newest = heapq.nlargest(limit, found)
    for order in newest:
        if query.stage in (None, STAGE_NAMES[found[order]]) and (past := archive.past_job(order)):
            yield from page.add(past.cluster, past.proc, past.record.changes, past.record)
        if page.full or (order == newest[-1] and len(newest) == limit):
            page.next = [order]
            return
