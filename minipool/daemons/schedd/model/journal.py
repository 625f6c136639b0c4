"""Records what happens to jobs: in their stories, in user logs, and for clients that watch."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TypeVarTuple

from minipool.daemons.schedd.model import userlog
from minipool.daemons.schedd.model.actions import Action, AppendLog
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.long_polls import LongPolls
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import JobEvent, machines_of
from minipool.protocol.replies import Events
from minipool.protocol.requests import Watch
from minipool.runtime.core.context import Caller, Context

MAX_WATCHED_EVENTS = 50_000
MAX_RECENT_STARTS = 500
_NOTES = ("DAGNodeName", "SubmitEventNotes", "SubmitEventUserNotes")

Args = TypeVarTuple("Args")
FeedEvent = tuple[int, int | None, str, float]


class Journal:
    def __init__(self, ctx: Context[Action]) -> None:
        self.counts: defaultdict[str, int] = defaultdict(int)  # of jobs' events, by kind
        self.recent_starts: deque[tuple[int, int]] = deque(maxlen=MAX_RECENT_STARTS)
        self._ctx = ctx
        # By owner and path, in this turn: the events, and the first job's umask and folder.
        self._texts: dict[tuple[str, str], tuple[list[str], object, str]] = {}
        self._feed: deque[FeedEvent] = deque(maxlen=MAX_WATCHED_EVENTS)
        self._published = 0
        self._watchers = LongPolls[Events, int](ctx, lambda _, seen: self._events_since(seen))

    def record(self, job: Job, kind: str, message: str = "", code: str = "", fix: str = "") -> None:
        runs, wall = job.attempt.runs if job.attempt else (), self._ctx.wall
        machines = [runs[0].claim.machine] if len(runs) == 1 else machines_of(runs)
        job.add_event(JobEvent(wall, kind, job.record.attempts, machines, message, code, fix))
        self.counts[kind] += 1
        if kind == "started":
            self.recent_starts.append((job.cluster.id, job.proc))
        self._feed.append((job.cluster.id, job.proc, kind, wall))
        self._published += 1

    def log(
        self, job: Job, event: Callable[[*Args], userlog.Event], *args: *Args, node: int = 0
    ) -> None:
        """Adds `event(*args)` to the job's user log. With no log, nothing is formatted."""
        if isinstance(path := job.get("UserLog"), str):
            where, xml = (job.cluster.id, job.proc, node), job.get("UserLogUseXML") is True
            text = userlog.render(event(*args), *where, self._ctx.wall, xml)
            self._add(job.cluster, job.proc, path, text)

    def submitted(self, cluster: Cluster) -> None:
        self.counts["submitted"] += cluster.size
        self._feed.append((cluster.id, None, "submitted", self._ctx.wall))
        self._published += 1

    def log_submits(self, cluster: Cluster, procs: range, address: str) -> None:
        ad, columns = cluster.record.ad, cluster.record.columns
        values = (
            columns[name][procs.start : procs.stop]
            if name in columns
            else itertools.repeat(ad.get(name))
            for name in ("UserLog", "UserLogUseXML", *_NOTES)
        )
        last, wall = None, cluster.record.submitted
        for proc, path, xml, *notes in zip(procs, *values, strict=False):
            if isinstance(path, str):
                if notes != last:
                    last, event = notes, userlog.submitted(address, *notes)
                text = userlog.render(event, cluster.id, proc, 0, wall, xml is True)
                self._add(cluster, proc, path, text)

    def watch(self, caller: Caller[Watch], request: Watch) -> None:
        incarnation, seen = request.cursor or (self._ctx.incarnation, self._published)
        missed = self._published - seen
        if incarnation != self._ctx.incarnation or not 0 <= missed <= len(self._feed):
            self._ctx.reply(caller, self._events_since(self._published) | {"lost": True})
        elif missed or request.cursor is None:
            self._ctx.reply(caller, self._events_since(seen))
        else:
            self._watchers.add(caller, seen, request.timeout)

    def flush(self) -> None:
        for (owner, path), (texts, umask, iwd) in self._texts.items():
            self._ctx.act(AppendLog(owner, path, "".join(texts), umask, iwd))
        self._texts.clear()
        if self._watchers.wanted:
            self._watchers.answer_where(lambda seen: seen < self._published)

    def _add(self, cluster: Cluster, proc: int, path: str, text: str) -> None:
        record = cluster.record
        if (key := (record.owner, path)) not in self._texts:
            iwd = record.ad["Iwd"] if "Iwd" in record.ad else record.columns["Iwd"][proc]
            self._texts[key] = ([], record.ad.get("JobUmask"), str(iwd))
        self._texts[key][0].append(text)

    def _events_since(self, seen: int) -> Events:
        missed = self._published - seen
        events = list(itertools.islice(reversed(self._feed), missed))[::-1]
        cursor = (self._ctx.incarnation, self._published)
        return {"events": events, "cursor": cursor, "lost": missed > len(events)}
