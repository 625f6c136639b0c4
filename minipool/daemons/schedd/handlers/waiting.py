"""Clients that wait: for jobs to end, or for a negotiator and the machines that they name."""

from minipool.daemons.schedd.model import access
from minipool.daemons.schedd.model.long_polls import LongPolls
from minipool.daemons.schedd.model.records import STAGE_NAMES, Stage, named_counts
from minipool.daemons.schedd.model.state import State
from minipool.protocol.ids import JobId
from minipool.protocol.message import Request
from minipool.protocol.replies import PoolState, Progress
from minipool.protocol.requests import Ping, Wait
from minipool.runtime.core.context import Caller

Waiter = Caller[Request[Progress]]


class Waiters:
    def __init__(self, state: State) -> None:
        self._state = state
        self._polls = LongPolls(state.ctx, self._reply_to)
        self._by_cluster: dict[int, dict[Waiter, None]] = {}  # of the job that each watches

    def on_wait(self, caller: Caller[Wait], request: Wait) -> None:
        if caller in self._polls.wanted:
            return
        state = self._state
        known = (access.canonical(access.known_record(state, job), job) for job in request.ids)
        named = dict.fromkeys(known)
        ids = [job for job in named if job.proc is None or JobId(job.cluster) not in named]
        self._polls.add(caller, (ids, ids.copy()), request.timeout)
        self._advance(caller)

    def wake(self) -> None:
        for cluster in self._state.queue.dirty_clusters:
            for caller in self._by_cluster.pop(cluster, ()):
                self._advance(caller)

    def _advance(self, caller: Waiter) -> None:
        """Watches one unfinished job at a time, so that a long list costs nothing per turn."""
        ids, unfinished = self._polls.wanted[caller]
        while unfinished and not any(self._counts(unfinished[-1])[: Stage.HELD]):
            unfinished.pop()
        if not unfinished:  # one passed over as held may have been released since
            unfinished += [job for job in ids if any(self._counts(job)[: Stage.HELD])]
        if unfinished:
            self._by_cluster.setdefault(unfinished[-1].cluster, {})[caller] = None
        else:
            self._polls.answer(caller)

    def _reply_to(self, caller: Waiter, wanted: tuple[list[JobId], list[JobId]]) -> Progress:
        ids, unfinished = wanted
        if unfinished and (others := self._by_cluster.get(unfinished[-1].cluster)):
            others.pop(caller, None)
        sums = [sum(column) for column in zip(*map(self._counts, ids), strict=True)]
        return {"done": not any(sums[: Stage.HELD]), **named_counts(sums)}

    def _counts(self, job: JobId) -> list[int]:
        cluster = self._state.queue.clusters.get(job.cluster)
        if cluster is None:
            counts = self._state.archive.stage_counts(job)
        elif job.proc is None:
            return cluster.counts
        else:
            counts = {cluster.stages[job.proc]: 1}
        return [counts.get(stage, 0) for stage in range(len(STAGE_NAMES))]


class Pings:
    def __init__(self, state: State) -> None:
        self._state = state
        self._polls = LongPolls(state.ctx, self._reply_to)

    def on_ping(self, caller: Caller[Ping], ping: Ping) -> None:
        self._polls.add(caller, ping.machines, ping.timeout)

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
