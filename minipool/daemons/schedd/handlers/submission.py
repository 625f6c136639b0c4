"""Taking a cluster into the queue: from a client, or from the store at start-up."""

from contextlib import suppress
from itertools import chain
from typing import Any

from minipool.daemons.schedd.handlers import lifecycle, runs
from minipool.daemons.schedd.model import vetting
from minipool.daemons.schedd.model.actions import SaveCluster, SaveJobs, StoredCluster
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import ClusterRecord, JobRecord, Stage
from minipool.daemons.schedd.model.settings import Settings
from minipool.daemons.schedd.model.state import DISK_FULL, DISK_FULL_FIX, State
from minipool.daemons.schedd.model.tasks import SLICE_SECONDS, Steps, Task
from minipool.daemons.schedd.model.traits import Traits
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.protocol import attributes
from minipool.protocol.codes import GANG_UNIVERSES, SUBMIT_SIDE_UNIVERSES, Status, Universe
from minipool.protocol.identity import Principal
from minipool.protocol.ids import JobId
from minipool.protocol.message import Ad
from minipool.protocol.replies import Submitted
from minipool.protocol.requests import (
    MAX_JOBS_PER_SUBMIT,
    AbandonCluster,
    NewCluster,
    Submit,
    SubmitMany,
)
from minipool.runtime.core.context import Caller
from minipool.wording import plural

# How far past the newest number a cluster may be: one handed out just before a restart is fine.
MAX_NUMBER_GAP = 10_000
MANY_VALUES = 1_000_000
# Submit events that take the shell about a slice to write: each to its own log, and all to one.
LOGS_PER_TURN = 100
LOGGED_SUBMITS_PER_TURN = 3000

UNIVERSES = (Universe.STANDARD, Universe.VANILLA, *GANG_UNIVERSES, *SUBMIT_SIDE_UNIVERSES)
_ZEROS = {"integer": 0, "number": 0.0, "boolean": False}
COUNTERS: Ad = {row.name: _ZEROS[row.type] for row in attributes.having("counter")}
# A submit's values for these are dropped. The client has warned of each.
PROTECTED = attributes.keys("pool")


def on_new_cluster(state: State, caller: Caller[NewCluster], request: NewCluster) -> None:
    state.ctx.reply(caller, state.queue.last_cluster + 1)
    state.queue.last_cluster += request.count


def on_abandon(state: State, caller: Caller[AbandonCluster], request: AbandonCluster) -> None:
    number, queue = request.cluster, state.queue
    queue.last_cluster -= number == queue.last_cluster > 0 and not _is_taken(state, number)
    state.ctx.reply(caller, None)


def on_submit(state: State, caller: Caller[Submit], request: Submit) -> Task:
    state.ctx.reply(caller, (yield from _submit(state, caller.principal, request)))


def on_submit_many(state: State, caller: Caller[SubmitMany], request: SubmitMany) -> Task:
    answers: list[Submitted | None] = []
    room = MAX_JOBS_PER_SUBMIT
    for submit in request.submits:
        room -= submit.count
        answers.append(None)
        if room >= 0:
            with suppress(MinipoolError):
                answers[-1] = yield from _submit(state, caller.principal, submit)
    state.ctx.reply(caller, answers)


def _submit(state: State, principal: Principal, request: Submit) -> Steps[Submitted | None]:
    cluster = Cluster((yield from _record(state, principal, request)), state.queue)
    yield from vetting.check_sizes(cluster)
    if request.count * len(request.columns) > MANY_VALUES:
        yield 10 * SLICE_SECONDS  # a rest, so that no command waits for both decoding and commit
    key = (principal.name, request.token)
    earlier = state.tokens.get(key) or state.archive.submitted(*key)
    if earlier is None and not _store(state, cluster):
        return None
    number, count = earlier or (request.cluster, request.count)
    # These go on if the client leaves. They are wrapped, so as not to be closed with this task.
    yield from chain(state.arriving.get(number, ()))
    if number in state.queue.clusters:
        yield from chain(state.queue.clusters[number].sorting)
    return {"cluster": number, "count": count}


def _store(state: State, cluster: Cluster) -> bool:
    """Commits a cluster, or refuses it. False if its number has been taken."""
    record, queue, number = cluster.record, state.queue, cluster.id
    if state.disk_full:
        raise MinipoolError(f"{DISK_FULL} Nothing was queued. {DISK_FULL_FIX}")
    if _is_taken(state, number) or number > queue.last_cluster + MAX_NUMBER_GAP:
        return False
    _check_job_limits(state, cluster)
    queue.dependencies.vet(number, record.ad, record.columns)
    for proc in {0, cluster.size - 1}:
        vetting.check_cost(cluster.job_ad(proc))
    vetting.check_gang_size(cluster.job_ad(proc) for proc in range(record.count) if cluster.is_gang)
    state.tokens[record.owner, record.token] = (number, record.count)
    state.ctx.act(SaveCluster(record))
    has_logs = "UserLog" in record.ad or "UserLog" in record.columns
    _begin_arrival(state, cluster, cluster.size if has_logs else 0)
    return True


def _is_taken(state: State, number: int) -> bool:
    return number in state.arriving or state.queue.record_of(number) is not None


def _check_job_limits(state: State, cluster: Cluster) -> None:
    settings, owner, jobs = state.settings, cluster.record.owner, plural(cluster.size, "job")
    if cluster.size > (most := settings.max_jobs_per_submission):
        raise MinipoolError(
            f"This submit has {jobs}, and MAX_JOBS_PER_SUBMISSION allows {most:,}. "
            "Nothing was queued. Submit them in parts."
        )
    if (queued := state.queue.by_owner[owner]) + cluster.size > settings.max_jobs_per_owner:
        raise MinipoolError(
            f"This submit has {jobs}, {owner} has {queued:,} in the queue, and MAX_JOBS_PER_OWNER "
            f"allows {settings.max_jobs_per_owner:,}. Nothing was queued."
        )


def _begin_arrival(state: State, cluster: Cluster, unlogged: int) -> None:
    state.queue.reserve(cluster)
    task = state.arriving[cluster.id] = _arrive(state, cluster, unlogged)
    state.tasks.begin(cluster.record.owner, task)


def _arrive(state: State, cluster: Cluster, unlogged: int) -> Task:
    """Logs the submits of a cluster's last jobs, and then lets it into the queue.

    How many are left is committed with each batch, so that a new schedd goes on from there.
    """
    size = cluster.size
    step = LOGS_PER_TURN if "UserLog" in cluster.record.columns else LOGGED_SUBMITS_PER_TURN
    for procs in vetting.batches(size, step, size - unlogged):
        state.journal.log_submits(cluster, procs, state.address)
        if len(procs) < size:
            progress = JobRecord(unlogged=size - procs.stop)
            state.ctx.act(SaveJobs([(cluster.id, 0, cluster.stages[0], False, progress)]))
        if procs.stop < size:
            yield SLICE_SECONDS
            while state.disk_full:
                yield 10 * SLICE_SECONDS
    del state.arriving[cluster.id]
    state.journal.submitted(cluster)
    _add_cluster(state, cluster)


def _apply_head_settings(record: ClusterRecord, settings: Settings) -> None:
    """Gives a stored cluster the head's present names, which may have changed since the submit."""
    if not (record.names_domain or "SUBMIT_Area" in record.ad):
        record.ad["FileSystemDomain"] = settings.filesystem_domain
    if record.is_gang:
        record.ad["Scheduler"] = settings.dedicated_name


def restore(state: State, stored: StoredCluster) -> None:
    _apply_head_settings(stored.record, state.settings)
    cluster = Cluster(stored.record, state.queue)
    if 0 in stored.jobs and (unlogged := stored.jobs[0].unlogged):
        _begin_arrival(state, cluster, unlogged)
        return
    for proc, stage in stored.stages:
        cluster.set_stage(proc, stage)
    cluster.remaining -= len(stored.stages) - len(stored.jobs)
    cluster.jobs = {proc: Job(cluster, proc, record) for proc, record in stored.jobs.items()}
    state.queue.reserve(cluster)
    _add_cluster(state, cluster)
    for job in cluster.jobs.values():
        lifecycle.enqueue_when_ready(state, job)
        if job.traits.watched:
            state.watched[cluster.id] = None
        if (attempt := job.attempt) is None:
            continue
        for node in attempt.live_nodes():
            claim, run_id = attempt.runs[node].claim, job.run_id(node)
            state.runs.setdefault(claim.machine, {})[run_id] = job
            state.claims.occupy(state.claims.add(claim, None), run_id)
        if attempt.deciding_node is not None:
            runs.finish_gang(state, job, attempt)


def resume_removals(state: State) -> None:
    """Goes on removing the jobs of DAGs that were removed just before the schedd stopped."""
    queue = state.queue
    records = (cluster.record for cluster in queue.clusters.values())
    dags = {(dag, r.owner): None for r in records if type(dag := r.ad.get("DAGManJobId")) is int}
    for dag, owner in dags:
        if queue.record_of(dag) and queue.stage_counts(JobId(dag, 0))[Stage.REMOVED]:
            state.tasks.add(owner, lifecycle.remove_nodes(state, dag, owner))


def _add_cluster(state: State, cluster: Cluster) -> None:
    state.queue.add(cluster)
    if cluster.traits.watched or Traits(ClassAd(dict.fromkeys(cluster.record.columns, 1))).watched:
        state.watched[cluster.id] = None
    lifecycle.admit_jobs(state, cluster)


def _record(state: State, principal: Principal, request: Submit) -> Steps[ClusterRecord]:
    settings, owner = state.settings, principal.name
    ad, columns = _without_protected(request.ad), _without_protected(request.columns)
    for name, value in (dict.fromkeys(vetting.PATHS - columns.keys()) | ad).items():
        vetting.check_values(name, [value])
        if type(value) in (dict, list):
            yield None
    for name, column in columns.items():
        if len(column) != request.count:
            raise MinipoolError(f"{name} has {len(column)} values for {request.count} jobs.")
        for procs in vetting.batches(request.count):
            vetting.check_values(name, values := column[procs.start : procs.stop])
            column[procs.start : procs.stop] = _as_stored(principal, name, values)
            yield None
        ad.pop(name, None)
    if "JobUniverse" in columns or ad.setdefault("JobUniverse", Universe.VANILLA) not in UNIVERSES:
        raise MinipoolError("A submit needs one universe that minipool has, for all of its jobs.")
    for name in ("JobStatus", "AccountingGroup"):
        if name not in columns and (name in ad or name == "JobStatus"):
            [ad[name]] = _as_stored(principal, name, [ad.get(name)])
    if principal.is_admin and ("AccountingGroup" in ad or "AccountingGroup" in columns):
        ad["AccountingGroupTrusted"] = True
    wall = state.ctx.wall
    defaults = {"JobLeaseDuration": settings.lease, "FileSystemDomain": settings.filesystem_domain}
    if ad["JobUniverse"] in GANG_UNIVERSES:
        ad["Scheduler"] = settings.dedicated_name
    names_domain = "FileSystemDomain" in ad
    ad = defaults | ad | COUNTERS
    ad.update(
        MyType="Job",
        Owner=owner,
        User=f"{owner}@{settings.uid_domain}",
        ClusterId=request.cluster,
        QDate=int(wall),
        EnteredCurrentStatus=int(wall),
        TotalSubmitProcs=request.count,
    )
    submit = (request.cluster, owner, request.token, wall, request.count)
    # Jobs that name the same checkpoint files in the same folder would resume from each other's.
    many = request.count > 1 and ad["JobUniverse"] not in GANG_UNIVERSES
    in_place = not (many and "TransferCheckpoint" in ad and "Iwd" in ad)
    return ClusterRecord(*submit, ad, columns, in_place, names_domain)


def _as_stored(principal: Principal, name: str, values: list[Any]) -> list[Any]:
    if name == "JobStatus":
        return [Status.HELD if status == Status.HELD else Status.IDLE for status in values]
    if name == "AccountingGroup":
        return [own_account(principal, account) for account in values]
    return values


def _without_protected(given: dict[str, Any]) -> dict[str, Any]:
    vetting.check_count(given)
    return {
        attributes.spelling(name): value
        for name, value in given.items()
        if name.lower() not in PROTECTED
    }


def own_account(principal: Principal, account: object) -> object:
    """AccountingGroup as it is stored. Only an administrator may name somebody else's."""
    if principal.is_admin or account is None:
        return account
    if not isinstance(account, str):
        raise MinipoolError("AccountingGroup must be a string, not an expression.")
    own = account == principal.name or account.endswith(f".{principal.name}")
    return account if own else f"{account}.{principal.name}"
