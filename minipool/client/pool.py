"""`Pool`: everything that a program can ask of a pool. It may be shared between threads."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Self

from minipool.client.jobs import Event, Jobs, Outcome, Progress, job_id, job_ids, only_failed
from minipool.client.output import OutputReader, Stream, Tail, read_tail
from minipool.client.session import Session
from minipool.client.submitting import Item, Submittable, Submitter
from minipool.errors import MinipoolError
from minipool.protocol.ids import COLLECTOR, JobId
from minipool.protocol.plain import requests
from minipool.protocol.wire import MAX_PAGE_JOBS, MAX_POLL_SECONDS
from minipool.system.home import Home

if TYPE_CHECKING:
    from datetime import datetime, timedelta
    from subprocess import CompletedProcess

    from minipool.client.executor import PoolExecutor
    from minipool.client.failures import Failure
    from minipool.client.jobs import Ad, JobRef, JobRefs
    from minipool.client.throwaway import File, Settings
    from minipool.languages.submit.cluster import Cluster
    from minipool.protocol import replies
    from minipool.protocol.message import Request

DAEMON_TYPES = ["DaemonMaster", "Collector", "Negotiator", "Scheduler", "StartD"]
PROGRESS_SECONDS = 0.1


class Pool:
    """A handle on a pool, from `connect` or `start`. Any refusal raises `MinipoolError`."""

    def __init__(self, home: Home, on_close: Callable[[], None] | None = None) -> None:
        self.home = home
        self.session = Session(home)
        self.submitter = Submitter(self.session)
        self._on_close = on_close
        self.has_ended = False  # it was this program's own, and has been closed

    @classmethod
    def connect(cls, home: str | os.PathLike[str] | None = None) -> Self:
        """The running pool in `home`, by default $MINIPOOL_HOME or ~/.minipool."""
        return cls(Home.locate(home))

    @classmethod
    def start(
        cls,
        nodes: int | None = None,
        cpus: int | None = None,
        memory: int | None = None,
        config: Settings | None = None,
        home: str | os.PathLike[str] | None = None,
    ) -> Self:
        """A pool of this program's own, stopped by `close` or when the program ends.

        `cpus` and `memory` (MB) are for each node. `config` is a file, a list of files, or a
        mapping of settings. Without a `home`, all that the pool stored is deleted with it.
        """
        from minipool.client.throwaway import start_throwaway

        return cls(*start_throwaway(nodes, cpus, memory, config, home))

    def close(self) -> None:
        self.session.close()
        if self._on_close is not None:
            self.has_ended = True
            self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        description: Submittable,
        count: int = 1,
        itemdata: Iterable[Item] | None = None,
        *,
        cwd: str | None = None,
        token: str | None = None,
        check_fit: bool = False,
    ) -> Jobs:
        """Queues jobs from a mapping of submit commands, or from the path of a submit file.

        A submit with a `token` that was used before returns the earlier jobs and queues nothing.
        With `check_fit`, `Jobs.warnings` also says if no machine could ever run them.
        """
        build = self.submitter.builder(description, count, itemdata, cwd)
        return self.submit_cluster(build, token=token, check_fit=check_fit)

    def submit_command(
        self,
        command: Sequence[str],
        commands: Mapping[str, object] | None = None,
        *,
        each: Iterable[object] | None = None,
    ) -> Jobs:
        """Queues a command line to run in this folder and environment, as `run --detach` does.

        `commands` are submit commands. With `each`, every item has a job, and replaces its `{}`.
        """
        from minipool.client.commands import CommandJobs

        if isinstance(command, str) or isinstance(each, str):
            raise MinipoolError("Give the command and the items as lists, not as one string.")
        items = None if each is None else list(map(str, each))
        jobs = CommandJobs(self, list(map(str, command)), commands or {}, items)
        return self.submit_cluster(jobs.build_detached)

    def rerun(
        self, job: JobRef, *, failed: bool = False, attributes: Mapping[str, object] | None = None
    ) -> Jobs:
        """Queues ended jobs again as a new cluster: all of them, or those that `failed`.

        `attributes` change them as in `edit`.
        """
        from minipool.client.rerunning import rerun

        return rerun(self, job_id(job), failed, attributes or {})

    def failures(self, jobs: JobRefs) -> list[Failure]:
        """Those of these jobs that failed, are held or were removed, with alike ones together."""
        from minipool.client.failures import failures

        return failures(self, jobs)

    def submit_cluster(
        self, build: Callable[[int], Cluster], *, token: str | None = None, check_fit: bool = False
    ) -> Jobs:
        """Queues ready-made ads. `build` is given the cluster's number."""
        number, cluster = self.submitter.submit(build, token)
        advice = self.submitter.never_fits(number, cluster) if check_fit else []
        return Jobs(self, number, cluster.count, [*cluster.warnings, *advice])

    def executor(
        self,
        ranks: int | None = None,
        *,
        cpus: int | None = None,
        memory: int | None = None,
        gpus: int | None = None,
        attributes: Mapping[str, object] | None = None,
        max_workers: int | None = None,
        max_tasks_per_child: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
    ) -> PoolExecutor:
        """A `concurrent.futures.Executor` whose workers are jobs, each serving many calls.

        With `ranks`, a function runs on that many MPI ranks, and its result is the list of theirs.
        `cpus`, `memory` (MB) and `gpus` are for each rank; `attributes` go into each job's ad. The
        rest are as for `ProcessPoolExecutor`, but by default workers are as many as the pool gives.
        """
        from minipool.client.executor import PoolExecutor
        from minipool.client.executor.options import Options

        job = (ranks, cpus, memory, gpus, dict(attributes or {}))
        return PoolExecutor(
            self, Options(*job, max_workers, max_tasks_per_child, initializer, tuple(initargs))
        )

    def query(
        self,
        jobs: JobRefs | None = None,
        constraint: str | None = None,
        attributes: Sequence[str] | None = None,
        *,
        limit: int | None = None,
        story: bool = False,
    ) -> list[Ad]:
        """The ads of jobs in the queue, in id order. With `story`, each has its events too."""
        return list(self.iterate(jobs, constraint, attributes, limit=limit, story=story))

    def history(
        self,
        jobs: JobRefs | None = None,
        constraint: str | None = None,
        attributes: Sequence[str] | None = None,
        *,
        limit: int | None = None,
        story: bool = False,
        failed: bool = False,
    ) -> list[Ad]:
        """The ads of jobs that have left the queue, newest first; or of those that `failed`."""
        constraint = only_failed(constraint) if failed else constraint
        return list(
            self.iterate(jobs, constraint, attributes, limit=limit, story=story, history=True)
        )

    def iterate(
        self,
        jobs: JobRefs | None = None,
        constraint: str | None = None,
        attributes: Sequence[str] | None = None,
        *,
        limit: int | None = None,
        story: bool = False,
        history: bool = False,
        gangs_once: bool = False,
    ) -> Iterator[Ad]:
        """`query` or `history` a page at a time, for listings too long to hold."""
        ids, after = None if jobs is None else job_ids(jobs), None
        page = partial(self.page, story=story, history=history, gangs_once=gangs_once)
        while limit is None or limit > 0:
            size = min(limit or MAX_PAGE_JOBS, MAX_PAGE_JOBS)
            ads, after = page(ids, constraint, attributes, size=size, after=after)
            yield from ads[:limit]
            if after is None:
                return
            limit = limit and limit - len(ads)

    def page(
        self,
        jobs: JobRefs | None = None,
        constraint: str | None = None,
        attributes: Sequence[str] | None = None,
        *,
        size: int,
        after: Sequence[int] | None = None,
        stage: requests.Stage | None = None,
        search: str = "",
        story: bool = False,
        history: bool = False,
        gangs_once: bool = False,
    ) -> tuple[list[Ad], list[int] | None]:
        """About `size` ads, and what to give as `after` for the next page, if there may be one.

        `stage` keeps the jobs that one count of `Progress` stands for, and `search` those with its
        words in their owner, name or command line. A gang has an ad for each proc, unless
        `gangs_once`.
        """
        ids = job_ids(jobs)
        if jobs is not None and not ids:
            return [], None
        query = requests.Query(
            history=history,
            ids=ids,
            constraint=constraint,
            attributes=attributes,
            limit=size,
            after=after,
            story=story,
            stage=stage,
            search=search,
            gangs_once=gangs_once,
        )
        page = self.session.call(query)
        shared = page["shared"]
        return [shared[index] | own for index, own in page["jobs"]], page["next"]

    def ads(self, jobs: JobRefs, *, story: bool = False) -> list[Ad]:
        """These jobs' ads in id order, whether they are in the queue or in history."""
        ids = job_ids(jobs)
        found = (*self.query(ids, story=story), *self.history(ids, story=story))
        by_id = {(ad["ClusterId"], ad["ProcId"]): ad for ad in found}
        return [by_id[key] for key in sorted(by_id)]

    def totals(self) -> list[replies.ClusterRow]:
        """For each cluster in the queue: its owner, batch name and the counts of `Progress`."""
        return self.session.call(requests.Totals())

    def clusters(
        self,
        size: int,
        first: int = 0,
        stage: requests.Stage | None = None,
        *,
        search: str = "",
        newest_first: bool = False,
    ) -> tuple[list[replies.ExplainedRow], int | None]:
        """A page of `totals`, each with the `reason` that it waits, and the next page's `first`."""
        page = self.session.call(
            requests.Clusters(
                first=first, limit=size, stage=stage, search=search, newest_first=newest_first
            )
        )
        return page["clusters"], page["next"]

    def census(self, ended: int = 0) -> replies.QueueSummary:
        """Counts of the queue's `clusters`, its `jobs` by stage and the schedd's `events` by kind,
        and the ids of up to a thousand `active` jobs: those that run or lately started.

        It also counts, by stage, the newest `ended` jobs of history.
        """
        return self.session.call(requests.Census(ended=ended))

    def wait(
        self,
        jobs: JobRefs,
        timeout: float | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Progress:
        """Waits until each job has ended or is held. Raises TimeoutError after `timeout` s.

        On another host than the head, it then fetches the output of those that have ended.
        """
        ids = job_ids(jobs)
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        longest = MAX_POLL_SECONDS if on_progress is None else PROGRESS_SECONDS
        while True:
            progress = self.progress(ids, max(0.0, min(longest, deadline - time.monotonic())))
            if on_progress is not None:
                on_progress(progress)
            if progress.done:
                if not self.session.on_head:
                    self.fetch(ids, only_due=True)
                return progress
            if time.monotonic() >= deadline:
                left = progress.idle + progress.running + progress.suspended
                raise TimeoutError(
                    f"{left} of {progress.total} jobs had not ended after {timeout:g} s"
                )

    def fetch(self, jobs: JobRefs, *, only_due: bool = False) -> list[str]:
        """Brings home the output of jobs submitted from another host than the head.

        Returns the files' paths. With `only_due`, it passes over every job but those that were
        submitted from here, have ended, and have not been fetched.
        """
        from minipool.client.spooled import fetch

        return fetch(self, job_ids(jobs), only_due)

    def progress(self, jobs: JobRefs, patience: float = 0.0) -> Progress:
        """Where the jobs stand now, or as soon as they are done within `patience` seconds."""
        if not (ids := job_ids(jobs)):
            return Progress(True, 0, 0, 0, 0, 0, 0, 0, 0)
        return Progress(**self.session.call(requests.Wait(ids=ids, timeout=patience)))

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """What happens to any job from this call on. It ends after `timeout` seconds of quiet."""
        return self._events(self.session.call(requests.Watch())["cursor"], timeout)

    def output(self, job: JobRef, stream: Stream = "stdout") -> bytes:
        """What a job has written so far; for a gang, each node's file in turn."""
        return b"".join(OutputReader(self, job_id(job), stream, set()).read())

    def tail(self, job: JobRef, stream: Stream, size: int, node: int = 0) -> Tail:
        """The last `size` bytes of one of a job's files, without reading the rest."""
        return read_tail(self, job_id(job), stream, size, node)

    def exec(
        self, job: JobRef, command: Sequence[str], *, node: int = 0, input: bytes = b""
    ) -> CompletedProcess[bytes]:
        """Runs a command inside a running job of the caller's, and gives its code and output.

        If it cannot start, or is cut short by the job's end, that raises `MinipoolError`.
        """
        from minipool.client.sessions import run_captured

        return run_captured(self, job_id(job), node, command, input)

    def why(self, job: JobRef, *, stacks: bool = False) -> replies.JobExplanation:
        """Why a job is idle, held or suspended, and why each attempt was evicted.

        For one that runs, it adds each node's `usage` and a gang's `processes`; with `stacks`,
        also where each Python process is.
        """
        from minipool.client.gpus import hidden_gpus

        answer = self.session.call(requests.Why(job=job_id(job)))
        answer["reasons"] += hidden_gpus(self, answer["job"])
        if answer["status"] in ("running", "suspended"):
            chosen = job_id(answer["job"])
            answer["usage"] = nodes = self.usage(chosen)["running"]
            if stacks or any(row["node"] is not None for row in nodes):
                answer["processes"] = self.session.call(requests.Inspect(job=chosen, stacks=stacks))
        return answer

    def usage(
        self,
        job: JobRef | None = None,
        *,
        since: str | float | datetime | timedelta | None = None,
        by: requests.Grouping | None = None,
    ) -> replies.UsageReport:
        """What jobs have used beside what they asked for: sums in `rows`, and nodes in `running`.

        It covers a job or cluster, or else your jobs `since` a time, summed `by` user, cluster or
        machine. With no argument, it lists only your running jobs.
        """
        from minipool.client.usage import period_start

        start = None if since is None else period_start(since)
        chosen = None if job is None else job_id(job)
        return self.session.call(requests.ReportUsage(job=chosen, since=start, by=by))

    def why_machine(self, machine: str) -> replies.MachineExplanation:
        """Why a machine takes no jobs."""
        return {"machine": machine, **self.session.call(requests.WhyMachine(machine=machine))}

    def act(
        self,
        verb: requests.Verb,
        jobs: JobRefs | None,
        constraint: str | None = None,
        reason: str | None = None,
    ) -> Outcome:
        """Applies remove, hold, release, vacate, vacate_fast, suspend, continue, checkpoint or
        discard_checkpoint. With `jobs` None, to all of the caller's that match `constraint`."""
        ids = job_ids(jobs)
        request = requests.Act(verb=verb, ids=ids, constraint=constraint, reason=reason)
        return self._change(request, jobs, ids)

    def remove(self, jobs: JobRefs, reason: str | None = None) -> Outcome:
        return self.act("remove", jobs, reason=reason)

    def hold(self, jobs: JobRefs, reason: str | None = None) -> Outcome:
        return self.act("hold", jobs, reason=reason)

    def release(self, jobs: JobRefs) -> Outcome:
        return self.act("release", jobs)

    def vacate(self, jobs: JobRefs) -> Outcome:
        return self.act("vacate", jobs)

    def checkpoint(self, jobs: JobRefs) -> Outcome:
        return self.act("checkpoint", jobs)

    def edit(
        self, jobs: JobRefs | None, attributes: Mapping[str, object], constraint: str | None = None
    ) -> Outcome:
        """Sets attributes to literals, or to expressions written as {"expr": text}."""
        from minipool.client.editing import check_file_names

        ids = job_ids(jobs)
        check_file_names(self, None if jobs is None else ids, attributes, constraint)
        request = requests.Edit(attributes=dict(attributes), ids=ids, constraint=constraint)
        return self._change(request, jobs, ids)

    def status(
        self, constraint: str | None = None, attributes: Sequence[str] | None = None
    ) -> list[Ad]:
        """The slots' ads."""
        query = requests.QueryAds(
            my_types=["Machine"], constraint=constraint, attributes=attributes
        )
        return self.session.call(query, COLLECTOR)

    def daemons(self, constraint: str | None = None) -> list[Ad]:
        query = requests.QueryAds(my_types=DAEMON_TYPES, constraint=constraint)
        return self.session.call(query, COLLECTOR)

    def priorities(
        self,
        submitter: str | None = None,
        factor: float | None = None,
        reset_usage: bool = False,
        ceiling: float | None = None,
    ) -> list[Ad]:
        """The fair-share accounts, after any change to `submitter`'s. A ceiling of -1 is none."""
        request = requests.UserPrio(
            submitter=submitter, factor=factor, reset_usage=reset_usage, ceiling=ceiling
        )
        return self.session.call(request)

    def drain(self, machine: str) -> None:
        self.session.call(requests.Drain(machine=machine))

    def undrain(self, machine: str) -> None:
        self.session.call(requests.Drain(machine=machine, draining=False))

    def nodes(self) -> list[replies.NodeRow]:
        """The nodes that have joined, with the state, address, release and last contact of each."""
        return self.session.call(requests.Nodes())

    def node_lost(self, machine: str) -> int:
        """Declares an unreachable node dead, and returns how many jobs that has freed."""
        return self.session.call(requests.NodeLost(machine=machine))

    def restart(self, listen: str | None = None, configs: Sequence[File] = ()) -> list[str]:
        """Restarts this host's daemons on this release, around their jobs. Returns warnings."""
        from minipool.membership.restarting import restart_pool

        files = tuple(map(os.path.abspath, configs))
        started = restart_pool(self.home, listen=listen, configs=files)
        return [*started.notes, *filter(None, [started.unreachable])]

    def backup(self, file: File) -> None:
        """Writes a consistent copy of this head, for `restore`."""
        from minipool.membership.backup import back_up

        back_up(self.home, file)

    @classmethod
    def restore(cls, file: File, home: File | None = None, listen: str | None = None) -> Self:
        """Starts a head from a backup, in an empty `home`. It runs on after `close`."""
        from minipool.membership.backup import restore_pool

        restore_pool(Home.named(home), file, listen=listen)
        return cls.connect(home)

    def _change(
        self, request: Request[replies.Outcome], jobs: JobRefs | None, ids: list[JobId]
    ) -> Outcome:
        if jobs is not None and not ids:  # an empty list must not come to mean every job
            return Outcome(0, 0, None)
        return Outcome(**self.session.call(request))

    def _events(self, cursor: tuple[str, int], timeout: float | None) -> Iterator[Event]:
        quiet_since = time.monotonic()
        while True:
            left = MAX_POLL_SECONDS if timeout is None else quiet_since + timeout - time.monotonic()
            answer = self.session.call(
                requests.Watch(cursor=cursor, timeout=max(0, min(left, MAX_POLL_SECONDS)))
            )
            cursor = answer["cursor"]
            if answer["lost"]:
                yield Event(None, "missed", time.time())
            for cluster, proc, kind, when in answer["events"]:
                yield Event(JobId(cluster, proc), kind, when)
            if answer["events"] or answer["lost"]:
                quiet_since = time.monotonic()
            elif left <= MAX_POLL_SECONDS and timeout is not None:
                return
