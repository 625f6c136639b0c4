"""The tables of condor_q and condor_history, column for column as HTCondor prints them."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from minipool.client.jobs import Ad, id_text
from minipool.client.listing import cell, clock
from minipool.protocol.codes import STATUS_NAMES, Status
from minipool.protocol.job_ad.urls import last_name

ATTRIBUTES = [
    *("ClusterId", "ProcId", "Owner", "QDate", "JobStatus", "JobPrio", "RemoteWallClockTime"),
    *("Cmd", "Args", "Arguments", "JobDescription", "ImageSize", "MemoryUsage", "CompletionDate"),
    *("EnteredCurrentStatus", "HoldReason", "HoldReasonCode", "HoldReasonSubCode", "RemoteHost"),
    *("JobBatchName", "TotalSubmitProcs", "DAGNodeName", "JobCurrentStartDate"),
    *("DAG_NodesTotal", "DAG_NodesDone"),
]
_LETTERS = dict(zip(STATUS_NAMES, "IRXCHS", strict=True))
_TOTALS = ("completed", "removed", "idle", "running", "held", "suspended")


@lru_cache(maxsize=256)
def short_date(seconds: int | None) -> str:
    """Month/day and time: always two words, as programs that split the line expect."""
    when = time.localtime(seconds or 0)
    return f"{when.tm_mon:2}/{when.tm_mday:<2} {when.tm_hour:02}:{when.tm_min:02}"


def totals(whose: str, counts: Counter[str]) -> str:
    parts = ", ".join(f"{counts[status]} {status}" for status in _TOTALS)
    return f"Total for {whose}: {counts.total()} jobs; {parts}"


def with_current_run(ad: Ad) -> Ad:
    """A running job's RUN_TIME, without its earlier runs."""
    if ad["JobStatus"] not in (Status.RUNNING, Status.SUSPENDED):
        return ad
    lasted = max(0, time.time() - ad.get("JobCurrentStartDate", 0))
    return ad | {"RemoteWallClockTime": min(lasted, ad["RemoteWallClockTime"])}


def jobs(ads: list[Ad], node_names: bool = False) -> Iterator[str]:
    yield " ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD"
    for ad in ads:
        owner = f" |-{ad['DAGNodeName']}" if node_names and "DAGNodeName" in ad else None
        state = f"{_LETTERS[ad['JobStatus']]}  {cell(ad.get('JobPrio', 0)):<3} {_size(ad):4.1f}"
        yield f"{_start(ad, 'QDate', owner)} {_run_time(ad)} {state} {_command(ad)}"


def held(ads: list[Ad]) -> Iterator[str]:
    yield " ID      OWNER          HELD_SINCE  CODE/SUB HOLD_REASON"
    for ad in ads:
        codes = f"{cell(ad.get('HoldReasonCode')):>4}/{cell(ad.get('HoldReasonSubCode', 0)):<3}"
        yield f"{_start(ad, 'EnteredCurrentStatus')} {codes} {cell(ad.get('HoldReason'))}"


def running(ads: list[Ad]) -> Iterator[str]:
    yield " ID      OWNER            SUBMITTED     RUN_TIME HOST(S)"
    for ad in ads:
        yield f"{_start(ad, 'QDate')} {_run_time(ad)} {cell(ad.get('RemoteHost'))}"


def past(ads: Iterable[Ad]) -> Iterator[str]:
    yield " ID          OWNER            SUBMITTED   RUN_TIME   ST   COMPLETED CMD"
    for ad in ads:
        ended = short_date(ad.get("CompletionDate") or ad["EnteredCurrentStatus"])
        start = f"{id_text(ad):<12} {cell(ad['Owner']):<14} {short_date(ad['QDate'])}"
        yield f"{start} {_run_time(ad)} {_LETTERS[ad['JobStatus']]}  {ended} {_command(ad)}"


def batches(ads: list[Ad], whole_clusters: bool) -> Iterator[str]:
    """The table of jobs by batch.

    With `whole_clusters`, a job that is not listed has left the queue, and counts as done.
    """
    groups: dict[tuple[str, str], list[Ad]] = {}
    for ad in ads:
        name = cell(ad.get("JobBatchName")) or f"ID: {ad['ClusterId']}"
        groups.setdefault((cell(ad["Owner"]), name), []).append(ad)
    shown = ["DONE", "RUN", "IDLE", "HOLD", "TOTAL"]
    if ads and not any(ad["JobStatus"] == Status.HELD for ad in ads):
        shown.remove("HOLD")
    owners = max([5, *(len(owner) for owner, _ in groups)])
    names = max([11, *(len(name) for _, name in groups)])
    heads = " ".join(f"{head:>6}" if head != "RUN" else "  RUN " for head in shown)
    yield f"{'OWNER':{owners}} {'BATCH_NAME':{names}}   SUBMITTED {heads} JOB_IDS"
    for (owner, name), members in groups.items():
        listed = [ad for ad in members if "DAG_NodesTotal" not in ad] or members
        counts = _batch_counts(members, listed, whole_clusters)
        numbers = " ".join(f"{counts[head] or '_':>6}" for head in shown)
        submitted = short_date(members[0]["QDate"])
        yield f"{owner:{owners}} {name:{names}} {submitted} {numbers} {_id_range(listed)}"


def _batch_counts(members: list[Ad], listed: list[Ad], whole_clusters: bool) -> dict[str, int]:
    statuses = Counter(ad["JobStatus"] for ad in listed)
    sizes = {ad["ClusterId"]: ad["TotalSubmitProcs"] for ad in listed}
    total = sum(sizes.values()) if whole_clusters else len(listed)
    done = total - len(listed) + statuses[Status.COMPLETED]
    match members[0].get("DAG_NodesTotal"), members[0].get("DAG_NodesDone", 0):
        case int(nodes), int(nodes_done):  # a submit file may set them to anything
            total, done = nodes, nodes_done
    return {
        "DONE": done,
        "RUN": statuses[Status.RUNNING] + statuses[Status.SUSPENDED],
        "IDLE": statuses[Status.IDLE],
        "HOLD": statuses[Status.HELD],
        "TOTAL": total,
    }


def _id_range(ads: list[Ad]) -> str:
    first, last = ads[0], ads[-1]
    if first["ClusterId"] != last["ClusterId"]:
        return f"{id_text(first)} ... {id_text(last)}"
    return id_text(first) if first is last else f"{id_text(first)}-{last['ProcId']}"


def _start(ad: Ad, date: str, owner: str | None = None) -> str:
    who = cell(owner or ad["Owner"])
    return f"{ad['ClusterId']:4}.{ad['ProcId']:<3} {who:<14} {short_date(ad[date])}"


def _run_time(ad: Ad) -> str:
    return f"{clock(ad['RemoteWallClockTime']):>12}"


def _size(ad: Ad) -> float:
    """The job's size, in MB."""
    for name, unit in (("MemoryUsage", 1), ("ImageSize", 1024)):
        if isinstance(amount := ad.get(name), int | float):
            return amount / unit
    return 0.0


def _command(ad: Ad) -> str:
    if description := cell(ad.get("JobDescription")):
        return f"({description})"
    program = last_name(cell(ad.get("Cmd")))
    return f"{program} {cell(ad.get('Arguments') or ad.get('Args'))}".rstrip()
