"""An executor's dealings with the schedd: queueing, watching and removing its workers' jobs."""

import logging
import signal
import sys
from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

from minipool.client.executor.options import Options
from minipool.client.executor.surroundings import Surroundings
from minipool.client.pool import Pool
from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster
from minipool.languages.submit.command import command_cluster
from minipool.protocol import attributes
from minipool.protocol.codes import CLIENT_GONE_REASON, NULL_FILE, Hold, Status
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests
from minipool.runtime.net.connection import UnreachableError
from minipool.system.home import NoPoolError

# Far below the default for jobs, since the calls on a lost node wait for it to end.
LEASE_SECONDS = 20
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
_BY_COMMAND = {row.command: row for row in reversed(attributes.ATTRIBUTES.values()) if row.command}
_REQUESTS = ("request_cpus", "request_memory", "request_disk", "request_gpus")

log = logging.getLogger(__name__)


class Ending(NamedTuple):
    """How a job has ended. Of the call that it was running, the kinds say:

    rerun: it is not to blame. killed: it may be. memory: it is, if no other was queued with it.
    """

    kind: Literal["rerun", "killed", "memory", "failed"]
    cause: str = ""


class JobState(NamedTuple):
    attempts_over: int
    is_suspended: bool
    is_recalled: bool


class News(NamedTuple):
    live: dict[JobId, JobState]  # the jobs that may yet serve
    ended: dict[JobId, Ending]  # since the last news
    others_wait: bool  # some other job in the pool does


class WorkerJobs:
    def __init__(self, pool: Pool, options: Options, name: str, streams: Mapping[str, object]):
        """`streams` are the attributes by which the jobs find this client."""
        self.pool, self._options, self._streams = pool, options, streams
        self.surroundings: dict[int, Surroundings] = {}  # that each cluster was submitted in
        self._jobs: dict[JobId, bool] = {}  # in the queue, and whether they have been removed
        self._attempts: dict[JobId, int] = {}  # of those, at the last look
        self.never_fit = False  # as the pool stood at the first
        given, self._warnings = _as_attributes(options.attributes)
        own = {**dict.fromkeys(("In", "Out", "Err"), NULL_FILE), **streams}
        own["ClientStreams"] = "stdout,stderr,stdin"
        ignored = [name for name in given if attributes.spelling(name) in own]
        self._warnings += [f"{name}: ignored, because the executor sets it" for name in ignored]
        defaults = {"JobBatchName": name, "JobLeaseDuration": LEASE_SECONDS}
        self._attributes = {**defaults, "RequestGPUs": options.gpus, **given, **own}

    def __len__(self) -> int:
        return len(self._jobs)

    def submit(self, count: int, surroundings: Surroundings, check_fit: bool = False) -> list[str]:
        """Queues more workers, and returns warnings about them."""
        for size in [1] * count if self._options.ranks else [count]:
            build = partial(self._cluster, size, surroundings)
            jobs = self.pool.submit_cluster(build, check_fit=check_fit)
            self._jobs |= {JobId(jobs.cluster, proc): False for proc in range(size)}
        self.never_fit |= any(warning.startswith("no machine") for warning in jobs.warnings)
        return self._warnings + jobs.warnings

    def remove(self, jobs: list[JobId], reason: str) -> None:
        if jobs := [job for job in jobs if job in self._jobs]:
            self.pool.remove(jobs, reason)
            self._jobs |= dict.fromkeys(jobs, True)

    def remove_all(self, reason: str) -> None:
        self.remove(list(self._jobs), reason)

    def look(self) -> News:
        answer = self.pool.session.call(requests.Workers(ids=list(self._jobs)))
        news, gone = News({}, {}, answer["others_wait"]), []
        for (job, is_removed), row in zip(self._jobs.items(), answer["jobs"], strict=True):
            if row is None:
                gone.append(job)
                news.ended[job] = Ending("rerun") if is_removed else self._ending(job)
            elif row["attempts"] < self._attempts.get(job, 0):  # the queue has been restored
                news.ended[job] = Ending("rerun")
            elif row["status"] in (Status.HELD, Status.COMPLETED) and not row["live"]:
                news.ended[job] = self._ending(job)
            elif not is_removed:
                self._attempts[job] = row["attempts"]
                over = row["attempts"] - row["live"]
                news.live[job] = JobState(over, row["status"] == Status.SUSPENDED, row["recalled"])
        self.remove([job for job in news.ended if job not in gone], "its executor cannot use it")
        for job in () if self.pool.session.on_head else gone:
            self._fetch(job)
        for job in gone:
            del self._jobs[job]
            self._attempts.pop(job, None)
        return news

    def _fetch(self, job: JobId) -> None:
        """Brings home the files that its calls wrote. Other calls go on even if that fails."""
        try:
            if self.pool.ads(job):
                self.pool.fetch(job, only_due=True)
        except (NoPoolError, UnreachableError):
            raise
        except (MinipoolError, OSError) as error:
            log.warning("Not all the files that job %s wrote have come home: %s", job, error)

    def _cluster(self, count: int, surroundings: Surroundings, number: int) -> Cluster:
        options = self._options
        argv = [sys.executable, "-P", "-m", "minipool.executor.supervisor"]
        cluster = command_cluster(
            argv if options.ranks is None else [*argv, "mpi"],
            number,
            cwd=surroundings.folder,
            environ=surroundings.variables,
            ranks=options.ranks,
            cpus=options.cpus,
            memory=options.memory,
            extra={**self._attributes, **self._streams},
        )
        cluster.count = count
        self.surroundings[number] = surroundings
        return cluster

    def _ending(self, job: JobId) -> Ending:
        if (ad := next(iter(self.pool.ads(job)), None)) is None:  # or the queue has been restored
            return Ending("killed", "The pool's history does not say how it ended.")
        if ad.get("RemoveReason") == CLIENT_GONE_REASON:  # this program was stopped, or cut off
            return Ending("rerun")
        cause = " ".join(reason["message"] for reason in self.pool.why(job)["reasons"])
        if reason := ad.get("HoldReason"):
            is_memory = ad.get("HoldReasonCode") == Hold.OUT_OF_RESOURCES
            return Ending("memory" if is_memory else "failed", f"It was held: {reason}")
        is_killed = ad["JobStatus"] == Status.COMPLETED and ad.get("ExitSignal") in _FROM_OUTSIDE
        return Ending("killed" if is_killed else "failed", cause or "It exited early.")


def _as_attributes(given: Mapping[str, object]) -> tuple[dict[str, object], list[str]]:
    """Takes the submit commands for resources as their attributes, and warns of other commands."""
    result, warnings = {}, []
    for name, value in given.items():
        row = _BY_COMMAND.get(name.lower())
        if row and row.command in _REQUESTS and type(value) is int:
            name = row.name
        elif row and row.name.lower() != name.lower():
            warnings.append(f"{name}: has no effect; it is a submit command, which sets {row.name}")
        result[attributes.spelling(name) if row else name] = value
    return result, warnings
