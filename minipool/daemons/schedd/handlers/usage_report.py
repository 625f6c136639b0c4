"""`usage`: what jobs have used beside what they asked for, summed over the queue and history."""

import math
from collections.abc import Iterator
from signal import SIGKILL
from typing import NamedTuple

from msgspec import Struct

from minipool.daemons.schedd.model import access, usage
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import NodeUse, Stage
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.tasks import Steps, Task
from minipool.protocol import replies
from minipool.protocol.codes import Hold, Status
from minipool.protocol.identity import Principal
from minipool.protocol.ids import JobId
from minipool.protocol.requests import ReportUsage
from minipool.runtime.core.context import Caller
from minipool.wording import natural_order

MEMORY_MARGIN = 1.15  # no two runs are quite alike
MEMORY_STEP_MB = 64
LEAST_MEMORY_MB = 128  # it covers a peak that was too small to be measured
CPU_SLACK = 0.1  # a job that keeps one CPU busy is measured at a little over one
_REQUESTS = ("RequestCpus", "RequestMemory", "RequestGPUs")
_ENDED = (Status.COMPLETED, Status.REMOVED)
_LIMIT_HOLDS = (
    Hold.OUT_OF_RESOURCES,
    Hold.JOB_DURATION,
    Hold.EXECUTE_DURATION,
    Hold.STARTD_POLICY,
    Hold.SYSTEM_POLICY,
    Hold.JOB_POLICY,
)


class Asked(NamedTuple):
    """For one node."""

    cpus: int
    memory_mb: int  # 0 if the job named no amount
    gpus: int


class Total(Struct):
    """The sums for one row."""

    is_private: bool = False  # others' jobs, of which only the requests may be shown
    jobs: int = 0
    seconds: float = 0.0  # of each node
    cpu_seconds: float = 0.0
    asked_cpu_seconds: float = 0.0
    gpu_seconds: float | None = None
    asked_gpu_seconds: float = 0.0
    memory_kb: int = 0
    asked_memory_mb: int = 0
    gpu_memory_mb: int | None = None

    def add(self, use: NodeUse, asked: Asked, share: float = 1.0) -> None:
        seconds, used = use.seconds * share, use.usage
        self.seconds += seconds
        self.cpu_seconds += (used.user_seconds + used.system_seconds) * share
        self.asked_cpu_seconds += asked.cpus * seconds
        self.asked_gpu_seconds += asked.gpus * seconds
        self.memory_kb = max(self.memory_kb, used.memory_kb)
        self.asked_memory_mb = max(self.asked_memory_mb, asked.memory_mb)
        if used.gpus is not None:
            self.gpu_seconds = (self.gpu_seconds or 0.0) + used.gpus * seconds
        if used.gpu_memory_mb is not None:
            self.gpu_memory_mb = max(self.gpu_memory_mb or 0, used.gpu_memory_mb)

    def use(self) -> replies.Use:
        def average(seconds: float) -> float:
            return round(seconds / self.seconds, 2)

        shown = not self.is_private
        cpu, gpu = (self.cpu_seconds, self.gpu_seconds) if shown else (None, None)
        return replies.Use(
            seconds=round(self.seconds, 3),
            cpus=None if cpu is None else average(cpu),
            requested_cpus=average(self.asked_cpu_seconds),
            cpu_seconds=cpu and round(cpu, 3),
            requested_cpu_seconds=round(self.asked_cpu_seconds, 3),
            memory_mb=_megabytes(self.memory_kb) if shown else None,
            requested_memory_mb=self.asked_memory_mb or None,
            gpus=None if gpu is None else average(gpu),
            requested_gpus=average(self.asked_gpu_seconds),
            gpu_seconds=gpu and round(gpu, 3),
            requested_gpu_seconds=round(self.asked_gpu_seconds, 3),
            gpu_memory_mb=self.gpu_memory_mb if shown else None,
        )


class Needs(Struct):
    """What the jobs of one cluster have shown that they need."""

    succeeded: int = 0
    stopped: int = 0  # at a limit, so that what they need is unknown
    cpus: int = 1
    memory_kb: int = 0

    def add(self, job: Job, uses: list[NodeUse]) -> None:
        if job.status != Status.COMPLETED:
            codes = job.get("HoldReasonCode"), job.get("LastHoldReasonCode")
            self.stopped += any(code in _LIMIT_HOLDS for code in codes)
        elif job.get("ExitCode") == (job.get("JobSuccessExitCode") or 0):
            self.succeeded += 1
        else:
            self.stopped += job.get("ExitSignal") == SIGKILL  # as when a host runs out of memory
        if job.cluster.is_gang:
            self.cpus = max(self.cpus, job.ad().integer("MpiRanksPerSlot", 1))
        for use in uses:
            busy = (use.usage.user_seconds + use.usage.system_seconds) / use.seconds
            self.cpus = max(self.cpus, math.ceil(busy - CPU_SLACK))
            self.memory_kb = max(self.memory_kb, use.usage.memory_kb)

    def sufficient(self) -> replies.Sufficient | None:
        if self.stopped or not self.succeeded:
            return None
        steps = math.ceil(self.memory_kb / 1024 * MEMORY_MARGIN / MEMORY_STEP_MB)
        memory = max(steps * MEMORY_STEP_MB, LEAST_MEMORY_MB)
        return {"request_cpus": self.cpus, "request_memory": memory, "jobs": self.succeeded}


class Report:
    def __init__(self, state: State, principal: Principal, request: ReportUsage) -> None:
        self._state, self._principal, self._request = state, principal, request
        self._totals: dict[str, Total] = {}
        self._needs: dict[str, Needs] = {}
        self.running: list[replies.RunningNode] = []

    def add_cluster(self, number: int, only: JobId | None = None) -> Task:
        state, by = self._state, self._request.by
        record = state.queue.record_of(number)
        if record is None or not (by == "user" or access.owns(self._principal, record)):
            return
        cluster = state.queue.clusters.get(number) or Cluster(record, state.queue)
        proc = only and access.canonical(record, only).proc
        name = record.owner if by == "user" else str(only or number)
        for job in _jobs_that_ran(state, cluster, range(cluster.size) if proc is None else [proc]):
            if job is not None:
                self._add(job, name)
                if only:
                    self.add_running(job)
            yield None

    def add_running(self, job: Job) -> None:
        if (attempt := job.attempt) is None:
            return
        for use in usage.of_nodes(attempt, self._state.ctx.wall):
            run, total = attempt.runs[use.node], Total()
            total.add(use, _asked(job, use.proc))
            is_measured = run.usage is not None and not run.over
            self.running.append(
                {
                    "job": str(job),
                    "owner": job.cluster.record.owner,
                    "node": use.node if job.cluster.is_gang else None,
                    "machine": use.machine,
                    "has_ended": run.over,
                    "age_seconds": round(max(0.0, self._state.ctx.wall - use.ended), 1),
                    "cpus_now": use.usage.cpus_now if is_measured else None,
                    "memory_now_mb": _megabytes(use.usage.memory_now_kb) if is_measured else None,
                    **total.use(),
                }
            )

    def rows(self) -> Steps[list[replies.UsageRow]]:
        rows: list[replies.UsageRow] = []
        by_name = self._request.by in ("user", "machine")  # clusters came in order
        for name in sorted(self._totals, key=natural_order) if by_name else self._totals:
            total, needs = self._totals[name], self._needs.get(name)
            rows.append(
                {
                    "name": name,
                    "jobs": total.jobs,
                    **total.use(),
                    "sufficient": needs.sufficient() if needs else None,
                    "stopped_at_limit": needs.stopped if needs else None,
                }
            )
            yield None
        return rows

    def _add(self, job: Job, name: str) -> None:
        by, since = self._request.by, self._request.since or 0.0
        uses, rows, asked = usage.of_job(job, self._state.ctx.wall), {}, {}
        for use in uses:
            if use.ended <= since:
                continue
            row = use.machine if by == "machine" else name
            if row not in self._totals:
                self._totals[row] = Total(not access.owns(self._principal, job.cluster.record))
            if use.proc not in asked:
                asked[use.proc] = _asked(job, use.proc)
            share = 1.0 if use.began >= since else (use.ended - since) / (use.ended - use.began)
            rows[row] = total = self._totals[row]
            total.add(use, asked[use.proc], share)
        for total in rows.values():
            total.jobs += 1
        if uses and by in (None, "cluster"):
            self._needs.setdefault(name, Needs()).add(job, uses)


def on_usage(state: State, caller: Caller[ReportUsage], request: ReportUsage) -> Task:
    report, who = Report(state, caller.principal, request), caller.principal
    if request.job is not None:
        access.require_owner(who, access.known_record(state, request.job))
        yield from report.add_cluster(request.job.cluster, request.job)
    elif request.by is not None or request.since is not None:
        for number in state.archive.clusters_since(request.since or 0.0):
            if number not in state.arriving:
                yield from report.add_cluster(number)
            yield None
    else:
        for job in sorted(state.running_jobs(), key=lambda job: job.run_id(0)):
            if access.owns(who, job.cluster.record):
                report.add_running(job)
            yield None
    rows = yield from report.rows()
    by = request.by or "cluster"
    state.ctx.reply(caller, replies.UsageReport(by=by, rows=rows, running=report.running))


def _jobs_that_ran(
    state: State, cluster: Cluster, procs: range | list[int]
) -> Iterator[Job | None]:
    """Each job once, though it may leave the queue meanwhile. None stands for any other."""
    is_queued = cluster.id in state.queue.clusters
    for proc in procs:
        if is_queued and (proc in cluster.jobs or cluster.stages[proc] < Stage.SUCCEEDED):
            yield cluster.jobs.get(proc)
            continue
        record = state.archive.job(cluster.id, proc)
        if record is None or record.changes.get("JobStatus") not in _ENDED or record.attempt:
            yield state.queue.just_left(cluster.id, proc)
        else:
            yield Job(cluster, proc, record)


def _asked(job: Job, proc: int) -> Asked:
    amounts = [job.get(name, 0) for name in _REQUESTS]
    is_default = job.get("RequestMemoryDefaulted")
    if job.cluster.is_gang or any(type(amount) is not int for amount in amounts):
        # A first attempt was matched before the job had any MemoryUsage.
        ad = job.ad(proc, {"MemoryUsage": None} if job.record.attempts == 1 else None)
        amounts, is_default = list(map(ad.real, _REQUESTS)), ad.boolean("RequestMemoryDefaulted")
    cpus, memory, gpus = (math.ceil(amount) if 0 <= amount < 2**53 else 0 for amount in amounts)
    return Asked(cpus, 0 if is_default else memory, gpus)


def _megabytes(kilobytes: int) -> int | None:
    return -(-kilobytes // 1024) or None
