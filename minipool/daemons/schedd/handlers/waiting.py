"""Clients that wait for jobs to end."""

from typing import Any

from minipool.daemons.schedd.model import access
from minipool.daemons.schedd.model.records import STAGE_NAMES, Stage
from minipool.daemons.schedd.model.state import State
from minipool.protocol.ids import JobId
from minipool.protocol.requests import Wait
from minipool.runtime.core.context import Caller, Timer


class Waiters:
    def __init__(self, state: State) -> None:
        self._state = state
        self._waiting: dict[Caller, tuple[list[JobId], list[JobId], Timer]] = {}
        self._by_cluster: dict[int, dict[Caller, None]] = {}  # by the job that each is stuck on

    def on_wait(self, caller: Caller, request: Wait) -> None:
        if caller in self._waiting:
            return
        state = self._state
        named = {
            access.canonical(access.known_record(state, job), job): None for job in request.ids
        }
        ids = [job for job in named if job.proc is None or JobId(job.cluster) not in named]
        timer = state.ctx.after(request.timeout, lambda: self._answer(caller))
        self._waiting[caller] = (ids, ids.copy(), timer)
        self._advance(caller)

    def wake(self) -> None:
        for cluster in self._state.queue.dirty_clusters:
            for caller in self._by_cluster.pop(cluster, ()):
                self._advance(caller)

    def _advance(self, caller: Caller) -> None:
        """Watches one unfinished job at a time, so that a long list costs nothing per turn."""
        ids, unfinished, _ = self._waiting[caller]
        while unfinished and not any(self._counts(unfinished[-1])[: Stage.HELD]):
            unfinished.pop()
        if not unfinished:  # one passed over as held may have been released since
            unfinished += [job for job in ids if any(self._counts(job)[: Stage.HELD])]
        if unfinished:
            self._by_cluster.setdefault(unfinished[-1].cluster, {})[caller] = None
        else:
            self._answer(caller)

    def _answer(self, caller: Caller) -> None:
        ids, unfinished, timer = self._waiting.pop(caller)
        timer.cancel()
        if unfinished and (others := self._by_cluster.get(unfinished[-1].cluster)):
            others.pop(caller, None)
        sums = [sum(column) for column in zip(*map(self._counts, ids), strict=True)]
        counts: dict[str, Any] = dict(zip(STAGE_NAMES, sums, strict=True))
        self._state.ctx.reply(
            caller, {"done": not any(sums[: Stage.HELD]), "total": sum(sums), **counts}
        )

    def _counts(self, job: JobId) -> list[int]:
        cluster = self._state.queue.clusters.get(job.cluster)
        if cluster is not None and job.proc is None:
            return cluster.counts
        counts = (
            {cluster.stages[job.proc or 0]: 1} if cluster else self._state.archive.stage_counts(job)
        )
        return [counts.get(stage, 0) for stage in range(len(STAGE_NAMES))]
