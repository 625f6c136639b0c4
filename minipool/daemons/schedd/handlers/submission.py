"""Taking a cluster into the queue: from a client, or from the store at start-up."""

from typing import Any

from minipool.daemons.schedd.handlers import lifecycle, runs
from minipool.daemons.schedd.model import vetting
from minipool.daemons.schedd.model.actions import SaveCluster, StoredCluster
from minipool.daemons.schedd.model.job import Job
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import ClusterRecord
from minipool.daemons.schedd.model.settings import Settings
from minipool.daemons.schedd.model.state import DISK_FULL, DISK_FULL_FIX, State
from minipool.daemons.schedd.model.traits import Traits
from minipool.errors import MinipoolError
from minipool.languages.classad import ClassAd
from minipool.protocol import attributes
from minipool.protocol.codes import GANG_UNIVERSES, SUBMIT_SIDE_UNIVERSES, Status, Universe
from minipool.protocol.identity import Principal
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

# How far past the newest number a cluster may be: one handed out just before a restart is fine.
MAX_NUMBER_GAP = 10_000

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
    unused = number not in queue.clusters and not state.archive.cluster(number)
    queue.last_cluster -= unused and number == queue.last_cluster > 0
    state.ctx.reply(caller, None)


def on_submit(state: State, caller: Caller[Submit], request: Submit) -> None:
    state.ctx.reply(caller, _submit(state, caller.principal, request))


def on_submit_many(state: State, caller: Caller[SubmitMany], request: SubmitMany) -> None:
    answers: list[Submitted | None] = []
    room = MAX_JOBS_PER_SUBMIT
    for submit in request.submits:
        room -= submit.count
        try:
            answers.append(_submit(state, caller.principal, submit) if room >= 0 else None)
        except MinipoolError:
            answers.append(None)
    state.ctx.reply(caller, answers)


def _submit(state: State, principal: Principal, request: Submit) -> Submitted | None:
    owner, queue = principal.name, state.queue
    key = (owner, request.token)
    if earlier := state.tokens.get(key) or state.archive.submitted(*key):
        return {"cluster": earlier[0], "count": earlier[1]}
    if state.disk_full:
        raise MinipoolError(f"{DISK_FULL} Nothing was queued. {DISK_FULL_FIX}")
    number = request.cluster
    taken = number in queue.clusters or state.archive.cluster(number) is not None
    if taken or number > queue.last_cluster + MAX_NUMBER_GAP:
        return None
    cluster = Cluster(_record(state, principal, request), queue)
    vetting.check_size(cluster)
    queue.dependencies.vet(number, cluster.record.ad, cluster.record.columns)
    for proc in {0, cluster.size - 1}:
        vetting.check_cost(cluster.job_ad(proc))
    vetting.check_variety(cluster, lambda: state.autoclusters.kinds(cluster))
    vetting.check_gang_size(
        cluster.job_ad(proc) for proc in range(request.count) if cluster.is_gang
    )
    state.tokens[key] = (number, request.count)
    state.ctx.act(SaveCluster(cluster.record))
    state.journal.submitted(cluster, state.address)
    _add_cluster(state, cluster)
    return {"cluster": number, "count": request.count}


def _apply_head_settings(record: ClusterRecord, settings: Settings) -> None:
    """Gives a stored cluster the head's present names, which may have changed since the submit."""
    if not (record.names_domain or "SUBMIT_Area" in record.ad):
        record.ad["FileSystemDomain"] = settings.filesystem_domain
    if record.is_gang:
        record.ad["Scheduler"] = settings.dedicated_name


def restore(state: State, stored: StoredCluster) -> None:
    _apply_head_settings(stored.record, state.settings)
    cluster = Cluster(stored.record, state.queue)
    for proc, stage in stored.stages:
        cluster.set_stage(proc, stage)
    cluster.remaining -= len(stored.stages) - len(stored.jobs)
    cluster.jobs = {proc: Job(cluster, proc, record) for proc, record in stored.jobs.items()}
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


def _add_cluster(state: State, cluster: Cluster) -> None:
    state.queue.add(cluster)
    if cluster.traits.watched or Traits(ClassAd(dict.fromkeys(cluster.record.columns, 1))).watched:
        state.watched[cluster.id] = None
    lifecycle.admit_jobs(state, cluster)


def _record(state: State, principal: Principal, request: Submit) -> ClusterRecord:
    settings, wall, owner = state.settings, state.ctx.wall, principal.name
    ad, columns = _without_protected(request.ad), _without_protected(request.columns)
    for name, value in (dict.fromkeys(vetting.PATHS - columns.keys()) | ad).items():
        vetting.check_values(name, [value])
    for name, column in columns.items():
        if len(column) != request.count:
            raise MinipoolError(f"{name} has {len(column)} values for {request.count} jobs.")
        vetting.check_values(name, column)
        ad.pop(name, None)
    if "JobUniverse" in columns or ad.setdefault("JobUniverse", Universe.VANILLA) not in UNIVERSES:
        raise MinipoolError("A submit needs one universe that minipool has, for all of its jobs.")
    if statuses := columns.get("JobStatus"):
        columns["JobStatus"] = [Status.HELD if s == Status.HELD else Status.IDLE for s in statuses]
    else:
        ad["JobStatus"] = Status.HELD if ad.get("JobStatus") == Status.HELD else Status.IDLE
    if accounts := columns.get("AccountingGroup"):
        columns["AccountingGroup"] = [own_account(principal, each) for each in accounts]
    elif "AccountingGroup" in ad:
        ad["AccountingGroup"] = own_account(principal, ad["AccountingGroup"])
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


def _without_protected(given: dict[str, Any]) -> dict[str, Any]:
    vetting.check_count(given)
    return {
        attributes.spelling(name): value
        for name, value in given.items()
        if name.lower() not in PROTECTED
    }


def own_account(principal: Principal, account: object) -> object:
    """The accounting group to charge. Only an administrator may name somebody else's."""
    if principal.is_admin or account is None:
        return account
    if not isinstance(account, str):
        raise MinipoolError("AccountingGroup must be a string, not an expression.")
    own = account == principal.name or account.endswith(f".{principal.name}")
    return account if own else f"{account}.{principal.name}"
