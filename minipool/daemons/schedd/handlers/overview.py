"""The queue in sums. Nothing here makes an ad for each job, so a long queue costs little."""

from collections import Counter
from itertools import islice
from typing import Any

from minipool.daemons.schedd.handlers import explain
from minipool.daemons.schedd.model import access
from minipool.daemons.schedd.model.queue import Cluster
from minipool.daemons.schedd.model.records import STAGE_NAMES, Stage
from minipool.daemons.schedd.model.state import State
from minipool.protocol.codes import STATUS_NAMES
from minipool.protocol.identity import Principal
from minipool.protocol.requests import Clusters

MAX_RUNNING_NAMED = 500

Row = dict[str, Any]


def totals(state: State, principal: Principal) -> list[Row]:
    return [_row(cluster, principal) for cluster in state.queue.in_order()]


def clusters(state: State, principal: Principal, request: Clusters) -> Row:
    found = state.queue.in_order(request.first)
    if request.stage is not None:
        stage = STAGE_NAMES.index(request.stage)
        found = (c for c in (found if state.queue.counts[stage] else ()) if c.counts[stage])
    rows = [
        _row(cluster, principal) | {"reason": _reason(state, principal, cluster)}
        for cluster in islice(found, request.limit)
    ]
    return {"clusters": rows, "next": next((cluster.id for cluster in found), None)}


def census(state: State) -> Row:
    runs = (run[:2] for runs in state.runs.values() for run in runs)
    return {
        "clusters": len(state.queue.clusters),
        "jobs": dict(zip(STAGE_NAMES[: Stage.SUCCEEDED], state.queue.counts, strict=False)),
        "events": dict(state.journal.counts),
        "active": sorted({*islice(runs, MAX_RUNNING_NAMED), *state.journal.recent_starts}),
    }


def count_statuses(state: State) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for cluster in state.queue.clusters.values():
        ads = cluster.record.count if cluster.is_gang else 1  # a gang is listed as its procs
        untouched = cluster.stages[: cluster.admitted]
        for proc, job in cluster.jobs.items():
            counts[STATUS_NAMES[job.status]] += ads
            if proc < cluster.admitted:
                untouched[proc] = Stage.RUNNING
        for stage in (Stage.IDLE, Stage.HELD):
            counts[STAGE_NAMES[stage]] += ads * untouched.count(stage)
    return counts


def _row(cluster: Cluster, principal: Principal) -> Row:
    record, ad = cluster.record, cluster.job_ad(0)
    owned = access.owns(principal, record)
    return {
        "cluster": record.id,
        "owner": record.owner,
        "batch": ad.string("JobBatchName") if owned else "",
        "cmd": ad.string("Cmd") if owned else "",
        "submitted": record.submitted,
        "total": cluster.size,
        **dict(zip(STAGE_NAMES, cluster.counts, strict=True)),
    }


def _reason(state: State, principal: Principal, cluster: Cluster) -> str:
    if not access.owns(principal, cluster.record):
        return ""
    proc = explain.proc_of_interest(cluster)
    if cluster.stages[proc] == Stage.HELD:
        return str(cluster.view(proc).get("HoldReason", ""))
    notes = explain.waiting_notes(state, cluster, proc)
    return str(notes["WaitReason"]) if notes else ""
