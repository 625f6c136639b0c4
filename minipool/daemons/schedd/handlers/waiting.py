"""Clients that wait: for jobs to end, or for a negotiator and the machines that they name."""

from operator import add
from typing import NamedTuple

from minipool.daemons.schedd.model import access
from minipool.daemons.schedd.model.long_polls import LongPolls
from minipool.daemons.schedd.model.records import STAGE_NAMES, Stage, named_counts
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.tasks import Task
from minipool.protocol.ids import JobId
from minipool.protocol.message import Request
from minipool.protocol.replies import PoolState, Progress
from minipool.protocol.requests import Ping, Wait
from minipool.runtime.core.context import Caller, Timer

Waiter = Caller[Request[Progress]]


class _Wanted(NamedTuple):
    ids: list[JobId]
    unfinished: list[JobId]  # the last of them is watched
    timer: Timer


class Waiters:
    """Each waiter watches one unfinished job at a time, so a long list costs nothing per turn."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._waiting: dict[Waiter, _Wanted] = {}
        self._by_cluster: dict[int, dict[Waiter, None]] = {}  # of the job that each watches

    def on_wait(self, caller: Caller[Wait], request: Wait) -> Task:
        state, named = self._state, {}
        for job in request.ids:
            named[access.canonical(access.known_record(state, job), job)] = True
            yield None
        if caller in self._waiting:
            return  # a request that is repeated keeps its first deadline
        ids = [job for job in named if job.proc is None or JobId(job.cluster) not in named]
        timer = state.ctx.after(request.timeout, lambda: self._resume(caller))
        if not request.timeout:
            timer.cancel()
        self._waiting[caller] = _Wanted(ids, [], timer)
        state.tasks.begin(caller.principal.name, self._advance(caller))

    def wake(self) -> None:
        for cluster in list(self._state.queue.dirty_clusters):
            for caller in list(self._by_cluster.get(cluster, ())):
                last = self._waiting[caller].unfinished[-1]
                if not any(self._state.queue.stage_counts(last)[: Stage.HELD]):
                    self._resume(caller)

    def _resume(self, caller: Waiter) -> None:
        unfinished = self._waiting[caller].unfinished
        if unfinished and caller in self._by_cluster.get(cluster := unfinished[-1].cluster, ()):
            del self._by_cluster[cluster][caller]
            if not self._by_cluster[cluster]:
                del self._by_cluster[cluster]
            self._state.tasks.begin(caller.principal.name, self._advance(caller))

    def _advance(self, caller: Waiter) -> Task:
        """Finds the next job to watch, or answers if there is none or the time is up."""
        ids, unfinished, timer = self._waiting[caller]
        while True:
            while unfinished and timer.pending:
                if any(self._state.queue.stage_counts(unfinished[-1])[: Stage.HELD]):
                    self._by_cluster.setdefault(unfinished[-1].cluster, {})[caller] = None
                    return
                unfinished.pop()
                yield None
            sums = [0] * len(STAGE_NAMES)
            for job in ids:  # all again: one passed over as held may have been released since
                sums = list(map(add, sums, counts := self._state.queue.stage_counts(job)))
                if any(counts[: Stage.HELD]):
                    unfinished.append(job)
                yield None
            if not (unfinished and timer.pending):
                break
        timer.cancel()
        del self._waiting[caller]
        progress: Progress = {"done": not any(sums[: Stage.HELD]), **named_counts(sums)}
        self._state.ctx.reply(caller, progress)


class Pings:
    def __init__(self, state: State) -> None:
        self._state = state
        self._polls = LongPolls(state.ctx, self._reply_to)

    def on_ping(self, caller: Caller[Ping], ping: Ping) -> None:
        self._polls.add(caller, ping.machines, ping.timeout)

    def refuse_node(self, machine: str, error: str) -> None:
        """Ends the wait of that node's own `up` or `join`, for a link that it cannot have."""
        for caller, wanted in list(self._polls.wanted.items()):
            if caller.principal == ("node", machine) and machine in wanted:
                self._polls.refuse(caller, error)

    def wake(self) -> None:
        if self._polls.wanted:
            self._polls.answer_where(self._is_ready)

    def _is_ready(self, wanted: list[str]) -> bool:
        linked = self._state.claims.machines
        return self._state.negotiator_linked and all(machine in linked for machine in wanted)

    def _reply_to(self, caller: Caller[object], wanted: list[str]) -> PoolState:
        state = self._state
        role, user = caller.principal
        ready, linked = self._is_ready(wanted), sorted(state.claims.machines)
        return PoolState(
            name=state.settings.name, user=user, role=role, ready=ready, machines=linked
        )
