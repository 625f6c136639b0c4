"""Tells of what happens to jobs: in their stories, in user logs, and to clients that watch."""

import itertools
from collections import Counter, deque
from typing import Any

from minipool.daemons.schedd.model import userlog
from minipool.daemons.schedd.model.actions import AppendLog
from minipool.daemons.schedd.model.queue import Cluster, Job
from minipool.daemons.schedd.model.records import JobEvent
from minipool.protocol.requests import Watch
from minipool.runtime.core.context import Caller, Context, Timer

MAX_STORY_LENGTH = 1000
MAX_WATCHED_EVENTS = 50_000
MAX_RECENT_STARTS = 500
_ROUTINE = ("checkpointed", "checkpoint_failed")

FeedEvent = tuple[int, int | None, str, float]


class Journal:
    def __init__(self, ctx: Context) -> None:
        self.counts: Counter[str] = Counter()  # of jobs' events, by kind
        self.recent_starts: deque[tuple[int, int]] = deque(maxlen=MAX_RECENT_STARTS)
        self._ctx = ctx
        # By owner and path, in this turn: the events, and the first job's umask and folder.
        self._texts: dict[tuple[str, str], tuple[list[str], object, str]] = {}
        self._feed: deque[FeedEvent] = deque(maxlen=MAX_WATCHED_EVENTS)
        self._published = 0
        self._watchers: dict[Caller, tuple[int, Timer]] = {}

    def record(self, job: Job, kind: str, message: str = "", code: str = "", fix: str = "") -> None:
        record, wall = job.record, self._ctx.wall
        runs = record.attempt.runs if record.attempt else ()
        machines = list({run.claim.machine: None for run in runs})
        record.story.append(JobEvent(wall, kind, record.attempts, machines, message, code, fix))
        if len(record.story) > MAX_STORY_LENGTH:
            # Routine checkpoints go first: the causes of evictions are what people look for.
            routine = (i for i, entry in enumerate(record.story) if entry.kind in _ROUTINE)
            del record.story[next(routine, 0)]
        self.counts[kind] += 1
        if kind == "started":
            self.recent_starts.append((job.cluster.id, job.proc))
        self._publish((job.cluster.id, job.proc, kind, wall))

    def log(self, job: Job, event: userlog.Event, node: int = 0) -> None:
        if isinstance(path := job.get("UserLog"), str):
            text = userlog.render(event, job.cluster.id, job.proc, node, self._ctx.wall)
            self._add(job.cluster, job.proc, path, text)

    def submitted(self, cluster: Cluster, address: str) -> None:
        record, wall = cluster.record, self._ctx.wall
        self.counts["submitted"] += cluster.size
        self._publish((cluster.id, None, "submitted", wall))
        if "UserLog" not in record.ad and "UserLog" not in record.columns:
            return
        event = userlog.submitted(address)
        paths = record.columns.get("UserLog") or itertools.repeat(record.ad.get("UserLog"))
        for proc, path in zip(range(cluster.size), paths, strict=False):
            if isinstance(path, str):
                text = userlog.render(event, cluster.id, proc, 0, wall)
                self._add(cluster, proc, path, text)

    def watch(self, caller: Caller, request: Watch) -> None:
        incarnation, seen = request.cursor or (self._ctx.incarnation, self._published)
        missed = self._published - seen
        if incarnation != self._ctx.incarnation or not 0 <= missed <= len(self._feed):
            self._ctx.reply(caller, self._events_since(self._published) | {"lost": True})
        elif missed or request.cursor is None:
            self._ctx.reply(caller, self._events_since(seen))
        elif caller not in self._watchers:
            timer = self._ctx.after(request.timeout, lambda: self._answer(caller))
            self._watchers[caller] = (seen, timer)

    def flush(self) -> None:
        for (owner, path), (texts, umask, iwd) in self._texts.items():
            self._ctx.act(AppendLog(owner, path, "".join(texts), umask, iwd))
        self._texts.clear()
        for caller, (seen, _) in list(self._watchers.items()):
            if seen < self._published:
                self._answer(caller)

    def _add(self, cluster: Cluster, proc: int, path: str, text: str) -> None:
        record = cluster.record
        if (key := (record.owner, path)) not in self._texts:
            iwd = record.ad.get("Iwd") or record.columns["Iwd"][proc]
            self._texts[key] = ([], record.ad.get("JobUmask"), str(iwd))
        self._texts[key][0].append(text)

    def _publish(self, event: FeedEvent) -> None:
        self._feed.append(event)
        self._published += 1

    def _answer(self, caller: Caller) -> None:
        seen, timer = self._watchers.pop(caller)
        timer.cancel()
        self._ctx.reply(caller, self._events_since(seen))

    def _events_since(self, seen: int) -> dict[str, Any]:
        missed = self._published - seen
        events = list(itertools.islice(reversed(self._feed), missed))[::-1]
        cursor = (self._ctx.incarnation, self._published)
        return {"events": events, "cursor": cursor, "lost": missed > len(events)}
