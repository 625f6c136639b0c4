"""Writes a DAG's NODE_STATUS_FILE: an ad for the DAG, one for each node, and one to end."""

import os
import time
from collections import Counter, defaultdict
from enum import IntEnum

from minipool.client.pool import Pool
from minipool.dag.core import DagCore
from minipool.dag.model import StatusFile
from minipool.languages.classad import quote
from minipool.protocol.codes import Status
from minipool.system.files import replacing

LEAST_SECONDS = 1


class NodeStatus(IntEnum):
    """DAGMan's numbers."""

    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


_OF_STEP = {"PRE": NodeStatus.PRERUN, "JOB": NodeStatus.SUBMITTED, "POST": NodeStatus.POSTRUN}
_COUNTED = ("Unready", "Ready", "Pre", "Queued", "Post", "Done", "Failed", "Futile")  # by status


class NodeStatusWriter:
    def __init__(self, pool: Pool, core: DagCore, file: StatusFile, dag: str, job: int) -> None:
        """`dag` is the DAG's file, and `job` the cluster of its own job."""
        self._pool, self._core, self._file, self._dag, self._job = pool, core, file, dag, job
        self._seconds = max(file.seconds, LEAST_SECONDS)
        self._written = ""
        self.due = 0.0  # on the monotonic clock

    def write(self, *, last: bool) -> None:
        """Replaces the file whole, unless it would say the same. Raises OSError."""
        self.due = time.monotonic() + self._seconds
        jobs, statuses = self._jobs(), _statuses(self._core)
        nodes = "".join(self._node_ad(node, status, jobs) for node, status in enumerate(statuses))
        if nodes == self._written and not (last or self._file.always):
            return
        now, counts, total = int(time.time()), Counter(statuses), sum(jobs.values(), Counter())
        ending = NodeStatus.ERROR if self._core.needs_rescue else NodeStatus.DONE
        dag = _ad(
            "DagStatus",
            DagFiles=f"{{\n    {quote(self._dag)}\n  }}",
            Timestamp=now,
            DagStatus=ending if last else NodeStatus.SUBMITTED,
            NodesTotal=len(statuses),
            **{f"Nodes{_COUNTED[status]}": counts[status] for status in NodeStatus},
            JobProcsHeld=total[Status.HELD],
            JobProcsIdle=total[Status.IDLE] + total[Status.HELD],
        )
        end = _ad("StatusEnd", EndTime=now, NextUpdate=0 if last else now + self._seconds)
        path = os.path.realpath(self._file.path)
        if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/null
            raise OSError(f"{path} is not a plain file")
        with replacing(path) as file:
            file.write((dag + nodes + end).encode(errors="backslashreplace"))
        self._written = nodes

    def _jobs(self) -> defaultdict[int, Counter[int]]:
        """By cluster, how many queued jobs have each JobStatus."""
        jobs: defaultdict[int, Counter[int]] = defaultdict(Counter)
        constraint = f"DAGManJobId =?= {self._job} && JobStatus != {Status.COMPLETED}"
        for ad in self._pool.iterate(None, constraint, ["ClusterId", "JobStatus"]):
            jobs[ad["ClusterId"]][ad["JobStatus"]] += 1
        return jobs

    def _node_ad(self, node: int, status: NodeStatus, jobs: dict[int, Counter[int]]) -> str:
        core, attempt = self._core, self._core.attempts.get(node)
        own = (jobs.get(attempt.cluster) if attempt else None) or Counter()
        details = core.failures.get(node, "")
        if status == NodeStatus.SUBMITTED:
            details = "not_idle" if own[Status.RUNNING] else "idle"
        return _ad(
            "NodeStatus",
            Node=quote(core.dag.nodes[node].name),
            NodeStatus=status,
            StatusDetails=quote(details),
            RetryCount=core.retries[node],
            JobProcsQueued=own.total(),
            JobProcsHeld=own[Status.HELD],
        )


def _statuses(core: DagCore) -> list[NodeStatus]:
    statuses = [NodeStatus.NOT_READY] * len(core.dag.nodes)
    for node, attempt in core.attempts.items():
        statuses[node] = _OF_STEP[attempt.step] if attempt.active else NodeStatus.READY
    for node in core.done:
        statuses[node] = NodeStatus.DONE
    blocked = list(core.failures)
    followed: set[int] = set()
    for node in blocked:
        statuses[node] = NodeStatus.ERROR if node in core.failures else NodeStatus.FUTILE
        for edge in set(core.graph.child_edges[node]) - followed:
            followed.add(edge)
            children = core.dag.dependencies[edge].children
            blocked += (child for child in children if statuses[child] == NodeStatus.NOT_READY)
    return statuses


def _ad(kind: str, **values: object) -> str:
    lines = [f'  Type = "{kind}";\n']
    for name, value in values.items():
        # Scripts look for the name in this comment.
        comment = f' /* "STATUS_{value.name}" */' if isinstance(value, NodeStatus) else ""
        lines.append(f"  {name} = {value};{comment}\n")
    return f"[\n{''.join(lines)}]\n"
