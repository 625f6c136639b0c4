"""Follows the clusters of a DAG's nodes in the pool, and says how each one ended.

The usual events of a cluster of one job are enough by themselves. For any other, and after a gap
in the events, the schedd is asked where the cluster stands.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from minipool.client.jobs import Event
from minipool.client.pool import Pool
from minipool.dag.core import DagCore
from minipool.dag.events import Code, Ended
from minipool.protocol.codes import Status
from minipool.wording import exit_phrase

_SELF_EXPLANATORY = ("started", "succeeded", "removed")
_SIBLING_FAILED = "another job of its DAG node failed"
_FAILED = f"JobStatus == {Status.COMPLETED} && ExitCode =!= (JobSuccessExitCode ?: 0)"
_ABOUT_FAILURE = ["ClusterId", "ProcId", "ExitCode", "ExitSignal", "ExitReason", "DAG_Failures"]


@dataclass(slots=True)
class _Followed:
    node: int
    is_single: bool
    idle: int = 0
    stopping: bool = False


def _removal(cluster: int) -> tuple[int, str]:
    return Code.REMOVED, f"job {cluster} was removed"


class NodeTracker:
    def __init__(self, pool: Pool, core: DagCore) -> None:
        """It starts with the jobs that a recovered run had in the queue."""
        self._pool = pool
        self._clusters: dict[int, _Followed] = {}
        self._ended: deque[tuple[int, bool]] = deque()  # and whether with success
        self._to_query: dict[int, None] = {}
        self.idle_jobs = 0  # held ones too
        for node, attempt in core.attempts.items():
            if attempt.in_queue:
                self.follow(node, attempt.cluster, attempt.count, is_new=False)

    def follow(self, node: int, cluster: int, count: int, *, is_new: bool) -> None:
        self._clusters[cluster] = _Followed(node, count == 1)
        self._set_idle(cluster, count)
        if not is_new:
            self._to_query[cluster] = None

    @property
    def has_queries(self) -> bool:
        return bool(self._to_query)

    def node_of(self, event: Event) -> int | None:
        followed = self._clusters.get(event.job.cluster) if event.job else None
        return None if followed is None else followed.node

    def note(self, event: Event) -> None:
        if event.job is None:
            self._to_query = dict.fromkeys(self._clusters)
        elif (cluster := event.job.cluster) in self._clusters and event.kind != "submitted":
            if not self._clusters[cluster].is_single or event.kind not in _SELF_EXPLANATORY:
                self._to_query[cluster] = None
            elif event.kind == "started":
                self._set_idle(cluster, 0)
            else:
                self._ended.append((cluster, event.kind == "succeeded"))

    def endings(self) -> Iterator[Ended]:
        """The nodes whose jobs are all over. It may be called again after a failed request."""
        while self._ended:
            cluster, succeeded = self._ended.popleft()
            if cluster in self._clusters:
                yield Ended(self._forget(cluster), *((0, "") if succeeded else _removal(cluster)))
        for cluster in list(self._to_query):
            result = self._examine(cluster)
            del self._to_query[cluster]
            if result is not None:
                yield Ended(self._forget(cluster), *result)

    def _examine(self, cluster: int) -> tuple[int, str] | None:
        progress, followed = self._pool.progress(cluster), self._clusters[cluster]
        self._set_idle(cluster, progress.idle + progress.held)
        if progress.ok:
            return 0, ""
        if progress.done and not progress.held:
            return self._failure(cluster)
        if (progress.failed or progress.removed) and not followed.stopping:
            self._pool.act("remove", cluster, f"JobStatus != {Status.COMPLETED}", _SIBLING_FAILED)
            followed.stopping = True
        return None

    def _failure(self, cluster: int) -> tuple[int, str]:
        asked = (cluster, _FAILED, _ABOUT_FAILURE)
        failed = self._pool.query(*asked, limit=1) or self._pool.history(*asked)
        if not failed:
            return _removal(cluster)
        ad = failed[-1]
        code, signal = ad.get("ExitCode"), ad.get("ExitSignal")
        why = f"job {cluster}.{ad['ProcId']} {exit_phrase(code, signal)}"
        if detail := ad.get("ExitReason") or ad.get("DAG_Failures"):
            why += f" ({detail.splitlines()[0]})"
        return -signal if signal else code or 1, why

    def _set_idle(self, cluster: int, idle: int) -> None:
        followed = self._clusters[cluster]
        self.idle_jobs += idle - followed.idle
        followed.idle = idle

    def _forget(self, cluster: int) -> int:
        self._set_idle(cluster, 0)
        self._to_query.pop(cluster, None)
        return self._clusters.pop(cluster).node
