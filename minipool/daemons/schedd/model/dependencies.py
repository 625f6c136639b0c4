"""What a job's `after` and `after_any` wait for, and whether that can still happen."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.records import Stage
from minipool.errors import MinipoolError
from minipool.protocol.codes import Hold
from minipool.protocol.ids import JobId, listed_ids
from minipool.protocol.message import Ad

if TYPE_CHECKING:
    from minipool.daemons.schedd.model.queue import Cluster, Queue

ATTRIBUTES = ("AfterJobs", "AfterAnyJobs")
MAX_AWAITED_CLUSTERS = 10_000  # by one submit
_HELD_TOO = "is held because what it waited for did not succeed"


class Dependency:
    """One list of jobs to wait for, shared by all the jobs that have it."""

    def __init__(self, key: tuple[str, ...]) -> None:
        self.key = key
        self.pending: dict[JobId, bool] = {}  # and whether each must succeed
        self.failure = ""  # why it can never be met
        self.waiting: dict[Job | Cluster, None] = {}  # a cluster stands for its untouched jobs

    @property
    def is_settled(self) -> bool:
        return bool(self.failure) or not self.pending


class Dependencies:
    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._known: dict[tuple[str, ...], Dependency] = {}
        self._settled: list[Dependency] = []  # known only until the end of the turn
        self._watching: dict[JobId, list[Dependency]] = {}

    def unmet(self, job: Job) -> Dependency | None:
        """What keeps the job from its first start, if anything."""
        key = tuple(job.get(name, "") for name in ATTRIBUTES)
        if not any(key) or job.record.attempts:
            return None
        dependency = self._known.get(key) or self._add(key)
        return dependency if dependency.failure or dependency.pending else None

    def settle(self) -> list["Job | Cluster"]:
        """Follows this turn's changes. Returns those whose wait is over, for better or worse."""
        woken: list[Job | Cluster] = []
        if not self._known:
            return woken
        changed = [JobId(job.cluster.id, job.proc) for job in self._queue.dirty_jobs]
        for awaited in (*changed, *map(JobId, self._queue.dirty_clusters)):
            for dependency in self._watching.pop(awaited, ()):
                if not dependency.is_settled:
                    self._check(dependency, awaited)
                    self._settled += [dependency] * dependency.is_settled
        for dependency in self._settled:
            del self._known[dependency.key]
            woken += dependency.waiting
        self._settled.clear()
        if not self._known:
            self._watching.clear()
        return woken

    def describe(self, dependency: Dependency) -> str:
        awaited, must_succeed = next(iter(dependency.pending.items()))
        counts, others = self._queue.stage_counts(awaited), len(dependency.pending) - 1
        text = f"It waits for {_name(awaited)} to {'succeed' if must_succeed else 'end'}"
        if sum(counts) > 1:
            text += f" ({sum(counts[: Stage.HELD + 1])} of its {sum(counts)} jobs to go)"
        text += f", and for {others} more." if others else "."
        return text + (f" That is held: see `minipool why {awaited}`." * bool(counts[Stage.HELD]))

    def vet(self, cluster: int, ad: Ad, columns: dict[str, list[object]]) -> None:
        """Refuses ids that never were, and those that would have the cluster wait for itself."""
        texts = [text for name in ATTRIBUTES for text in (ad.get(name), *columns.get(name, ()))]
        if any(not isinstance(text, str | None) for text in texts):
            raise MinipoolError('AfterJobs and AfterAnyJobs are strings of ids, such as "12 13.0".')
        highest: dict[int, int] = {}
        for job in (job for text in set(texts) for job in listed_ids(str(text or ""))):
            highest[job.cluster] = max(highest.get(job.cluster, 0), job.proc or 0)
        if len(highest) > MAX_AWAITED_CLUSTERS:
            raise MinipoolError(f"after: a submit may name {MAX_AWAITED_CLUSTERS:,} clusters.")
        is_queued = cluster in self._queue.clusters  # nothing waits for a new one
        if cluster in highest or (is_queued and cluster in self._awaited_through(highest)):
            raise MinipoolError(f"after: cluster {cluster} would wait for itself.")
        for number, proc in highest.items():
            if (record := self._queue.record_of(number)) is None or proc >= record.count:
                job = JobId(number, proc or None)
                raise MinipoolError(f"after: there is no job {job}, in the queue or in history.")

    def _add(self, key: tuple[str, ...]) -> Dependency:
        dependency = self._known[key] = Dependency(key)
        for text, must_succeed in ((key[1], False), (key[0], True)):
            for job in listed_ids(text):
                record = self._queue.record_of(job.cluster)
                is_one = record is not None and (record.is_gang or record.count == 1)
                dependency.pending[JobId(job.cluster, 0) if is_one else job] = must_succeed
        for awaited in list(dependency.pending):
            self._check(dependency, awaited)
        self._settled += [dependency] * dependency.is_settled
        return dependency

    def _check(self, dependency: Dependency, awaited: JobId) -> None:
        counts = self._queue.stage_counts(awaited)
        if failure := self._failure(awaited, counts, dependency.pending[awaited]):
            dependency.failure = f"It was to run after {_name(awaited)}, {failure}"
        elif any(counts[: Stage.HELD + 1]):
            self._watching.setdefault(awaited, []).append(dependency)
        else:
            del dependency.pending[awaited]

    def _failure(self, awaited: JobId, counts: list[int], must_succeed: bool) -> str:
        which = "a job of which" if sum(counts) > 1 else "which"
        if must_succeed and (counts[Stage.FAILED] or counts[Stage.REMOVED]):
            return f"{which} {'failed' if counts[Stage.FAILED] else 'was removed'}"
        if must_succeed and not any(counts):
            return "which is no longer in the history"
        if counts[Stage.HELD]:
            cluster = self._queue.clusters[awaited.cluster]
            proc = cluster.stages.find(Stage.HELD) if awaited.proc is None else awaited.proc
            if cluster.view(proc).get("HoldReasonCode") == Hold.DEPENDENCY:
                return f"{which} {_HELD_TOO}"
        return ""

    def _awaited_through(self, numbers: Iterable[int]) -> set[int]:
        """The clusters that these wait for, however indirectly."""
        found: set[int] = set()
        pending = list(numbers)
        while pending:
            if cluster := self._queue.clusters.get(pending.pop()):
                new = set(_awaited_by(cluster)) - found
                found |= new
                pending += new
        return found


def hold_advice(job: Job) -> str:
    """What to do before releasing a job that was held for what it waits for."""
    if str(job.get("HoldReason")).endswith(_HELD_TOO):
        return "Put that job right and release it, then"
    return f"Name other jobs with `minipool edit {job.cluster.id} after=ID`, then"


def _awaited_by(cluster: "Cluster") -> Iterator[int]:
    record = cluster.record
    for name in ATTRIBUTES:
        edited = (job.changes.get(name) for job in cluster.jobs.values())
        for text in {record.ad.get(name), *record.columns.get(name, ()), *edited}:
            yield from (job.cluster for job in listed_ids(str(text or "")))


def _name(job: JobId) -> str:
    return f"cluster {job}" if job.proc is None else f"job {job}"
