"""Decides what a DAG does next. It does no I/O and reads no clock.

`apply` takes events, and `take` hands out a node whose next step may start. A run is recovered by
applying its events again with no `take`: jobs that were submitted are then still awaited, and every
other step that was under way is handed out once more.
"""

import heapq
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Literal

from minipool.dag.events import Closed, Code, DagEvent, Ended, Removed, Submitted
from minipool.dag.graph import Readiness
from minipool.dag.model import Dag

Step = Literal["PRE", "JOB", "POST"]
_Ready = tuple[int, int, int]  # negated priority, serial number, node


class DagStatus(IntEnum):
    """DAGMan's $DAG_STATUS."""

    OK = 0
    NODE_FAILED = 2
    ABORTED = 3
    REMOVED = 4


@dataclass(slots=True)
class NodeAttempt:
    """One try of a node, from its first step to its last."""

    retry: int
    step: Step = "PRE"
    serial: int = -1  # the serial number of its entry in `_ready`; any other of its is stale
    active: bool = False
    cluster: int = -1
    count: int = 0
    pre_code: int = -1
    job_code: int = Code.NOT_RUN

    @property
    def in_queue(self) -> bool:
        return self.step == "JOB" and self.cluster > 0


class DagCore:
    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        self.graph = Readiness(dag)
        self.attempts: dict[int, NodeAttempt] = {}
        self.done = {index for index, node in enumerate(dag.nodes) if node.done}
        self.failures: dict[int, str] = {}
        self.retries: Counter[int] = Counter()  # by node
        self.active: Counter[Step] = Counter()
        self.status = DagStatus.OK
        self.stops = 0  # grows each time that all which is under way must be stopped
        self.closed = False
        self._final_is_due = dag.final is not None
        self._abort_code = 1
        self._serials = count()
        self._ready: dict[Step, list[_Ready]] = {"POST": [], "PRE": [], "JOB": []}
        self._throttled: dict[str, list[_Ready]] = {}  # by the category that is full
        self._in_category: Counter[str] = Counter()
        self._deferred: list[tuple[float, int]] = []
        for node in self.done:
            self.graph.finish(node)
        self._begin_all([node for node in self.graph.ready() if node != dag.final])
        self._begin_final()

    @property
    def finished(self) -> bool:
        return not self.attempts

    @property
    def exit_code(self) -> int:
        """The DAG's exit code. As in DAGMan, a FINAL node has the last word."""
        if self.dag.final is not None:
            return int(self.dag.final not in self.done)
        return self._abort_code if self.status == DagStatus.ABORTED else int(bool(self.status))

    @property
    def needs_rescue(self) -> bool:
        return self.exit_code != 0 or self.status == DagStatus.REMOVED

    @property
    def final_is_ahead(self) -> bool:
        """Whether the FINAL node is still to be submitted."""
        attempt = None if self.dag.final is None else self.attempts.get(self.dag.final)
        return self._final_is_due or (attempt is not None and not attempt.in_queue)

    @property
    def wake_time(self) -> float | None:
        return self._deferred[0][0] if self._deferred else None

    @property
    def jobs_ready(self) -> int:
        """The most nodes that could be submitted now."""
        ready, limit = len(self._ready["JOB"]), self.dag.settings.max_jobs
        return min(ready, limit - self.active["JOB"]) if limit else ready

    def take(self, now: float, idle_jobs: int) -> int | None:
        """A node whose step the caller must now start, if the throttles allow one."""
        while self._deferred and self._deferred[0][0] <= now:
            node = heapq.heappop(self._deferred)[1]
            self._enqueue(node, self.attempts[node].step)
        settings = self.dag.settings
        limits = {"PRE": settings.max_pre, "JOB": settings.max_jobs, "POST": settings.max_post}
        for step, ready in self._ready.items():
            if 0 < limits[step] <= self.active[step]:
                continue
            if step == "JOB" and 0 < settings.max_idle <= idle_jobs:
                continue
            if (first := self._pop_next(ready)) is not None:
                self._set_active(first, True)
                return first
        return None

    def defer(self, node: int, until: float) -> None:
        """Puts a node's script off until then. It counts against no throttle meanwhile."""
        self._set_active(node, False)
        heapq.heappush(self._deferred, (until, node))

    def apply(self, event: DagEvent) -> None:
        match event:
            case Submitted(node, cluster, jobs):
                self._set_active(node, True)
                self.attempts[node].cluster, self.attempts[node].count = cluster, jobs
            case Ended(node, code, why):
                self._set_active(node, False)
                self._end_step(node, code, why)
            case Removed():
                self._final_is_due &= self.status != DagStatus.REMOVED  # a second rm is for FINAL
                self._stop_all(DagStatus.REMOVED)
            case Closed():
                self.closed = True
        self._begin_final()

    def _pop_next(self, ready: list[_Ready]) -> int | None:
        while ready:
            _, serial, node = entry = heapq.heappop(ready)
            attempt, category = self.attempts.get(node), self.dag.nodes[node].category
            if attempt is None or attempt.serial != serial or attempt.active:
                continue
            limit = self.dag.category_limits.get(category)
            if attempt.step != "JOB" or limit is None or self._in_category[category] < limit:
                return node
            heapq.heappush(self._throttled.setdefault(category, []), entry)
        return None

    def _set_active(self, node: int, active: bool) -> None:
        attempt, category = self.attempts[node], self.dag.nodes[node].category
        change, attempt.active = active - attempt.active, active
        self.active[attempt.step] += change
        if attempt.step == "JOB":
            self._in_category[category] += change
            if change < 0 and (throttled := self._throttled.get(category)):
                heapq.heappush(self._ready["JOB"], heapq.heappop(throttled))

    def _enqueue(self, node: int, step: Step) -> None:
        attempt = self.attempts[node]
        attempt.step, attempt.serial = step, next(self._serials)
        heapq.heappush(self._ready[step], (-self.dag.nodes[node].priority, attempt.serial, node))

    def _begin(self, node: int, retry: int = 0) -> None:
        self.attempts[node] = NodeAttempt(retry)
        self._enqueue(node, "PRE" if "PRE" in self.dag.nodes[node].scripts else "JOB")

    def _begin_all(self, nodes: list[int]) -> None:
        for node in nodes:
            if node not in self.done:
                self._begin(node)

    def _begin_final(self) -> None:
        if self._final_is_due and not self.attempts and self.dag.final is not None:
            self._final_is_due = False
            self._begin(self.dag.final)

    def _end_step(self, index: int, code: int, why: str) -> None:
        node, attempt = self.dag.nodes[index], self.attempts[index]
        has_post = "POST" in node.scripts
        post_always_runs = has_post and self.dag.settings.always_run_post
        if attempt.serial < 0:  # a job that outlived `_stop_all`: only a plain success counts
            del self.attempts[index]
            if code == 0 and not has_post:
                self.done.add(index)
        elif attempt.step == "JOB" and has_post:
            attempt.job_code = code
            self._enqueue(index, "POST")
        elif attempt.step != "PRE":
            self._end_attempt(index, code, why)
        elif code == node.pre_skip:
            self._end_attempt(index, 0, "", may_abort=False)
        elif code == node.abort_on or (code and not post_always_runs):
            self._end_attempt(index, code, why, ran=False)
        else:
            attempt.pre_code = code
            self._enqueue(index, "POST" if code else "JOB")

    def _end_attempt(
        self, index: int, code: int, why: str, may_abort: bool = True, ran: bool = True
    ) -> None:
        node, retry = self.dag.nodes[index], self.attempts.pop(index).retry
        aborts = may_abort and code == node.abort_on
        if code == 0 and ran:
            self.done.add(index)
            self._begin_all(self.graph.finish(index))
        elif retry < node.retries and code != node.unless_exit and not aborts:
            self.retries[index] += 1
            self._begin(index, retry + 1)
        elif code:
            self.failures[index] = why
            self.status = max(self.status, DagStatus.NODE_FAILED)
        if aborts:
            own_code = code if code >= 0 else 1
            self._abort_code = own_code if node.abort_return is None else node.abort_return
            self._stop_all(DagStatus.ABORTED)

    def _stop_all(self, status: DagStatus) -> None:
        """Drops every attempt but those with jobs in the queue, whose end is still awaited."""
        self.status = max(self.status, status)
        self.stops += 1
        self._deferred.clear()
        for node, attempt in list(self.attempts.items()):
            attempt.serial = -1
            if not attempt.in_queue:
                self._set_active(node, False)
                del self.attempts[node]
