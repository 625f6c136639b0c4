"""The queue in sums. Nothing here makes an ad for each job, so a long queue costs little."""

from collections import Counter
from itertools import islice

from minipool.daemons.schedd.handlers import explain
from minipool.daemons.schedd.model import access, search
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import STAGE_NAMES, Stage, named_counts
from minipool.daemons.schedd.model.state import State
from minipool.daemons.schedd.model.tasks import Steps, Task
from minipool.protocol.codes import STATUS_NAMES
from minipool.protocol.identity import Principal
from minipool.protocol.job_ad import urls
from minipool.protocol.replies import ClusterPage, ClusterRow, ExplainedRow, QueueSummary
from minipool.protocol.requests import Census, Clusters, CountStatuses, Totals
from minipool.runtime.core.context import Caller

MAX_RUNNING_NAMED = 500


def on_totals(state: State, caller: Caller[Totals], request: Totals) -> Task:
    rows = []
    for cluster in state.queue.in_order():
        rows.append(_row(cluster, caller.principal))
        yield None
    state.ctx.reply(caller, rows)


def on_clusters(state: State, caller: Caller[Clusters], request: Clusters) -> Task:
    queue, principal, page = state.queue, caller.principal, ClusterPage(clusters=[], next=None)
    stage = STAGE_NAMES.index(request.stage) if request.stage else None
    words, found = search.words_of(request.search), queue.in_order(request.first)
    if request.newest_first:
        found = queue.newest_first(request.first or queue.last_cluster)
    for cluster in found if stage is None or queue.counts[stage] else ():
        is_wanted = stage is None or cluster.counts[stage]
        if is_wanted and (not words or (yield from _has_words(words, cluster, principal))):
            if len(page["clusters"]) == request.limit:
                page["next"] = cluster.id
                break
            reason = _reason(state, principal, cluster, stage)
            page["clusters"].append(ExplainedRow(**_row(cluster, principal), reason=reason))
        yield None
    state.ctx.reply(caller, page)


def on_census(state: State, caller: Caller[Census], request: Census) -> None:
    runs = (run[:2] for runs in state.runs.values() for run in runs)
    ended = Counter(state.archive.departures(None, None, request.ended).values())
    summary: QueueSummary = {
        "clusters": len(state.queue.clusters),
        "jobs": dict(zip(STAGE_NAMES[: Stage.SUCCEEDED], state.queue.counts, strict=False)),
        "ended": {name: ended[n] for n, name in enumerate(STAGE_NAMES) if n >= Stage.SUCCEEDED},
        "events": dict(state.journal.counts),
        "active": sorted({*islice(runs, MAX_RUNNING_NAMED), *state.journal.recent_starts}),
    }
    state.ctx.reply(caller, summary)


def on_count_statuses(state: State, caller: Caller[CountStatuses], request: CountStatuses) -> Task:
    counts: Counter[str] = Counter()
    for cluster in state.queue.in_order():
        ads = cluster.record.count if cluster.is_gang else 1  # a gang is listed as its procs
        untouched = cluster.stages[: cluster.admitted]
        for job in list(cluster.jobs.values()):
            counts[STATUS_NAMES[job.status]] += ads
            if job.proc < len(untouched):
                untouched[job.proc] = Stage.RUNNING
            yield None
        for stage in (Stage.IDLE, Stage.HELD):
            counts[STAGE_NAMES[stage]] += ads * untouched.count(stage)
        yield None
    state.ctx.reply(caller, dict(counts))


def _row(cluster: Cluster, principal: Principal) -> ClusterRow:
    record, ad = cluster.record, cluster.job_ad(0)
    owned = access.owns(principal, record)
    return {
        "cluster": record.id,
        "owner": record.owner,
        "batch": ad.string("JobBatchName") if owned else "",
        "cmd": urls.shown(ad.string("Cmd")) if owned else "",
        "submitted": record.submitted,
        **named_counts(cluster.counts),
    }


def _has_words(words: list[str], cluster: Cluster, principal: Principal) -> Steps[bool]:
    record, owned = cluster.record, access.owns(principal, cluster.record)
    for proc in search.distinct_procs(record):
        changes = job.changes if (job := cluster.jobs.get(proc)) else None
        if search.has_words(words, record, record.own_ad(proc, changes), owned):
            return True
        yield None
    return False


def _reason(state: State, principal: Principal, cluster: Cluster, stage: int | None) -> str:
    """Why the first job at `stage` waits, or else the job that speaks for the cluster."""
    if not (cluster.remaining and access.owns(principal, cluster.record)):
        return ""
    if stage is None or stage > Stage.HELD or (proc := cluster.stages.find(stage)) < 0:
        proc = explain.proc_of_interest(cluster)
    if cluster.stages[proc] == Stage.HELD:
        return str(cluster.view(proc).get("HoldReason", ""))
    notes = explain.waiting_notes(state, cluster, proc)
    return str(notes["WaitReason"]) if notes else ""
