"""Decides what a DAG does next. It does no I/O and reads no clock.

`apply` takes facts, and `take` hands out a node whose next step may start. A run is recovered by
applying its facts again with no `take`: jobs that were submitted are then still awaited, and every
other step that was under way is handed out once more.
"""

import heapq
from collections import Counter
from enum import IntEnum
from itertools import count
from typing import Literal

from minipool.dag.facts import Closed, Code, Ended, Fact, Removed, Submitted
from minipool.dag.graph import Countdown
from minipool.dag.model import Dag

Step = Literal["PRE", "JOB", "POST"]
_Ticket = tuple[int, int, int]  # negated priority, serial number, node


class DagStatus(IntEnum):
    """DAGMan's $DAG_STATUS."""

    OK = 0
    NODE_FAILED = 2
    ABORTED = 3
    REMOVED = 4


class Attempt:
    """One try of a node, from its first step to its last."""

    __slots__ = ("active", "cluster", "count", "job_code", "pre_code", "retry", "step", "ticket")

    def __init__(self, retry: int) -> None:
        self.retry = retry
        self.step: Step = "PRE"
        self.ticket = -1  # the serial number of its place in line; any other of its is stale
        self.active = False
        self.cluster, self.count = -1, 0
        self.pre_code, self.job_code = -1, int(Code.NOT_RUN)

    @property
    def in_queue(self) -> bool:
        return self.step == "JOB" and self.cluster > 0


class DagCore:
    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        self.graph = Countdown(dag)
        self.attempts: dict[int, Attempt] = {}
        self.done = {index for index, node in enumerate(dag.nodes) if node.done}
        self.failures: dict[int, str] = {}
        self.active: Counter[Step] = Counter()
        self.status = DagStatus.OK
        self.halts = 0  # grows each time that all which is under way must be stopped
        self.closed = False
        self._final_is_due = dag.final is not None
        self._abort_code = 1
        self._serials = count()
        self._lines: dict[Step, list[_Ticket]] = {"POST": [], "PRE": [], "JOB": []}
        self._parked: dict[str, list[_Ticket]] = {}  # by the category that is full
        self._in_category: Counter[str] = Counter()
        self._deferred: list[tuple[float, int]] = []
        for node in self.done:
            self.graph.finish(node)
        self._begin_all([node for node in self.graph.free() if node != dag.final])
        self._begin_final()

    @property
    def finished(self) -> bool:
        return not self.attempts

    @property
    def exit_code(self) -> int:
        """As in DAGMan, a FINAL node has the last word."""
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
    def jobs_in_line(self) -> int:
        """At most so many nodes could be submitted now."""
        lined_up, limit = len(self._lines["JOB"]), self.dag.settings.max_jobs
        return min(lined_up, limit - self.active["JOB"]) if limit else lined_up

    def take(self, now: float, idle_jobs: int) -> int | None:
        """A node whose step the caller must now start, if the throttles allow one."""
        while self._deferred and self._deferred[0][0] <= now:
            node = heapq.heappop(self._deferred)[1]
            self._line_up(node, self.attempts[node].step)
        settings = self.dag.settings
        limits = {"PRE": settings.max_pre, "JOB": settings.max_jobs, "POST": settings.max_post}
        for step, line in self._lines.items():
            if 0 < limits[step] <= self.active[step]:
                continue
            if step == "JOB" and 0 < settings.max_idle <= idle_jobs:
                continue
            if (first := self._first_in(line)) is not None:
                self._set_active(first, True)
                return first
        return None

    def defer(self, node: int, until: float) -> None:
        """Its script is to run again then, and counts against no throttle meanwhile."""
        self._set_active(node, False)
        heapq.heappush(self._deferred, (until, node))

    def apply(self, fact: Fact) -> None:
        match fact:
            case Submitted(node, cluster, jobs):
                self._set_active(node, True)
                self.attempts[node].cluster, self.attempts[node].count = cluster, jobs
            case Ended(node, code, why):
                self._set_active(node, False)
                self._end_step(node, code, why)
            case Removed():
                self._final_is_due &= self.status != DagStatus.REMOVED  # a second rm is for FINAL
                self._halt(DagStatus.REMOVED)
            case Closed():
                self.closed = True
        self._begin_final()

    def _first_in(self, line: list[_Ticket]) -> int | None:
        while line:
            _, serial, node = ticket = heapq.heappop(line)
            attempt, category = self.attempts.get(node), self.dag.nodes[node].category
            if attempt is None or attempt.ticket != serial or attempt.active:
                continue
            limit = self.dag.category_limits.get(category)
            if attempt.step != "JOB" or limit is None or self._in_category[category] < limit:
                return node
            heapq.heappush(self._parked.setdefault(category, []), ticket)
        return None

    def _set_active(self, node: int, active: bool) -> None:
        attempt, category = self.attempts[node], self.dag.nodes[node].category
        change, attempt.active = active - attempt.active, active
        self.active[attempt.step] += change
        if attempt.step == "JOB":
            self._in_category[category] += change
            if change < 0 and (parked := self._parked.get(category)):
                heapq.heappush(self._lines["JOB"], heapq.heappop(parked))

    def _line_up(self, node: int, step: Step) -> None:
        attempt = self.attempts[node]
        attempt.step, attempt.ticket = step, next(self._serials)
        heapq.heappush(self._lines[step], (-self.dag.nodes[node].priority, attempt.ticket, node))

    def _begin(self, node: int, retry: int = 0) -> None:
        self.attempts[node] = Attempt(retry)
        self._line_up(node, "PRE" if "PRE" in self.dag.nodes[node].scripts else "JOB")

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
        if attempt.ticket < 0:  # a job that outlived a halt: only a plain success still counts
            del self.attempts[index]
            if code == 0 and not has_post:
                self.done.add(index)
        elif attempt.step == "JOB" and has_post:
            attempt.job_code = code
            self._line_up(index, "POST")
        elif attempt.step != "PRE":
            self._end_attempt(index, code, why)
        elif code == node.pre_skip:
            self._end_attempt(index, 0, "", may_abort=False)
        elif code == node.abort_on or (
            code and not (has_post and self.dag.settings.always_run_post)
        ):
            self._end_attempt(index, code, why, ran=False)
        else:
            attempt.pre_code = code
            self._line_up(index, "POST" if code else "JOB")

    def _end_attempt(
        self, index: int, code: int, why: str, may_abort: bool = True, ran: bool = True
    ) -> None:
        node, retry = self.dag.nodes[index], self.attempts.pop(index).retry
        aborts = may_abort and code == node.abort_on
        if code == 0 and ran:
            self.done.add(index)
            self._begin_all(self.graph.finish(index))
        elif retry < node.retries and code != node.unless_exit and not aborts:
            self._begin(index, retry + 1)
        elif code:
            self.failures[index] = why
            self.status = max(self.status, DagStatus.NODE_FAILED)
        if aborts:
            self._abort_code = node.abort_return if node.abort_return is not None else code
            if self._abort_code < 0:
                self._abort_code = 1
            self._halt(DagStatus.ABORTED)

    def _halt(self, status: DagStatus) -> None:
        """Drops every attempt but those with jobs in the queue, whose end is still awaited."""
        self.status = max(self.status, status)
        self.halts += 1
        self._deferred.clear()
        for node, attempt in list(self.attempts.items()):
            attempt.ticket = -1
            if not attempt.in_queue:
                self._set_active(node, False)
                del self.attempts[node]
