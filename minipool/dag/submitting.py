"""Queues each attempt of a node exactly once, however often the engine is started."""

from collections import deque
from functools import cached_property

from msgspec.structs import replace

from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.client.submitting import Submitter
from minipool.dag.core import DagCore
from minipool.dag.descriptions import NodeDescriptions, literal, node_path
from minipool.dag.events import Submitted
from minipool.dag.launch import CheckedDag, engine_text, submit_config
from minipool.dag.model import Options
from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.description import from_text
from minipool.protocol.job_ad.arguments import split_words
from minipool.runtime.net.connection import UnreachableError
from minipool.system.home import NoPoolError

UNREACHABLE = (UnreachableError, NoPoolError)
BATCH_SIZE = 64
MAX_PARENTS_NAMED = 100


class NodeSubmitter:
    def __init__(self, pool: Pool, core: DagCore, own: Ad, run: str, options: Options) -> None:
        """`own` is the ad of the DAG's job."""
        self._pool, self._core, self._own, self._run, self._options = pool, core, own, run, options
        # Not os.environ: a node with `getenv` must not get this job's scratch folder or threads.
        entries = (word.partition("=") for word in split_words(own["Environment"]))
        self._environ = {name: value for name, _, value in entries} | core.dag.environment
        self._descriptions = NodeDescriptions(core.dag, self._environ, submit_config(pool))
        self._batcher = Submitter(pool.session)
        self._numbers: deque[int] = deque()
        self._batch: dict[int, tuple[int, Cluster, str]] = {}  # by node
        self.jobs_in_batch = 0

    def add_to_batch(self, index: int) -> bool:
        """Builds a node's cluster for `submit_batch`. False if it must go through `submit`."""
        if self._core.dag.nodes[index].is_subdag:
            return False
        try:
            if not self._numbers:
                self._numbers += self._batcher.reserve(min(BATCH_SIZE, self._core.jobs_ready + 1))
            cluster = self._cluster(index, self._numbers[0])
        except (MinipoolError, OSError):
            return False
        if cluster.count:
            self._batch[index] = (self._numbers.popleft(), cluster, self._token(index))
            self.jobs_in_batch += cluster.count
        return bool(cluster.count)

    def submit_batch(self) -> dict[int, tuple[Submitted, bool] | None]:
        """Queues the batch. For each node, what `submit` gives, or None if that must be called."""
        batch, self._batch, self.jobs_in_batch = self._batch, {}, 0
        try:
            answers = self._batcher.submit_many(batch.values()) if batch else []
        except MinipoolError:
            return dict.fromkeys(batch)
        return {
            index: (Submitted(index, answer, cluster.count), answer == number) if answer else None
            for (index, (number, cluster, _)), answer in zip(batch.items(), answers, strict=True)
        }

    def submit(self, index: int) -> tuple[Submitted, bool]:
        """Queues one node: its cluster, and whether that is new. Raises MinipoolError."""
        node, retry = self._core.dag.nodes[index], self._core.attempts[index].retry
        numbers = []

        def build(number: int) -> Cluster:
            numbers.append(number)
            return self._cluster(index, number)

        try:
            jobs = self._pool.submit_cluster(build, token=self._token(index))
        except UNREACHABLE:
            raise
        except (MinipoolError, OSError):
            # Submitted just before a kill, the job may since have used up a file that it needed.
            is_restart = self._own["NumShadowStarts"] > 1
            if is_restart and (earlier := self._earlier.get((node.name, retry))):
                return Submitted(index, *earlier), False
            raise
        return Submitted(index, jobs.cluster, jobs.count), numbers == [jobs.cluster]

    def submit_successor(self, path: str) -> int:
        """A job to run the FINAL node of a removed DAG, whose own job has only seconds left."""
        cwd, options = self._own["Iwd"], self._options
        description = from_text(engine_text(self._core.dag, path, cwd, options, self._run))
        return self._pool.submit_cluster(
            lambda number: description.build(number, cwd=cwd, environ=self._environ),
            token=f"dag#{self._run}#successor",
        ).cluster

    @cached_property
    def _earlier(self) -> dict[tuple[str, int], tuple[int, int]]:
        """The cluster and size of each attempt that the pool knows, by node and retry."""
        names = ["DAGNodeName", "DAGManNodeRetry", "ClusterId", "TotalSubmitProcs"]
        asked = (None, f"DAGManJobId =?= {self._own['ClusterId']}", names)
        ads = (*self._pool.query(*asked), *self._pool.history(*asked))
        rows = (map(ad.get, names) for ad in ads)
        return {(name, retry): (cluster, count) for name, retry, cluster, count in rows}  # type: ignore[misc]

    def _token(self, index: int) -> str:
        return f"dag#{self._run}#{index}#{self._core.attempts[index].retry}"

    def _cluster(self, index: int, number: int) -> Cluster:
        core, own, node = self._core, self._own, self._core.dag.nodes[index]
        retry = core.attempts[index].retry
        parents, priority = self._parent_names(index), node.priority + self._options.priority
        if node.is_subdag:
            options = replace(
                self._options,
                priority=priority,
                force=self._options.force and not retry,
                rescue_from=None,
                depth=self._options.depth + 1,
            )
            launch = CheckedDag(self._pool, node_path(node), node.folder, options)
            cluster = launch.cluster(number, self._environ)
        else:
            macros = {
                "RETRY": str(retry),
                "DAG_STATUS": str(core.status.value),
                "FAILED_COUNT": str(len(core.failures)),
                "DAGManJobId": str(own["ClusterId"]),
                "DAG_PARENT_NAMES": literal(parents),
            }
            cluster = self._descriptions.build(node, number, macros)
        attributes = {
            "DAGManJobId": own["ClusterId"],
            "DAGNodeName": node.name,
            "DAGManNodeRetry": retry,
            "DAGParentNodeNames": parents,
            "JobBatchId": own["JobBatchId"],
            **({"JobPrio": priority} if priority else {}),
        }
        has_own_batch = "JobBatchName" in cluster.ad or "JobBatchName" in cluster.columns
        if node.is_subdag or not has_own_batch:
            attributes["JobBatchName"] = own["JobBatchName"]
        for name in attributes:
            cluster.columns.pop(name, None)
        cluster.ad.update(attributes)
        return cluster

    def _parent_names(self, index: int) -> str:
        """The value of DAGParentNodeNames: empty if there are many, as in DAGMan."""
        parent_edges = self._core.graph.parent_edges[index]
        if sum(len(dependency.parents) for dependency in parent_edges) > MAX_PARENTS_NAMED:
            return ""
        parents = {parent: None for dependency in parent_edges for parent in dependency.parents}
        return ",".join(self._core.dag.nodes[parent].name for parent in parents)
