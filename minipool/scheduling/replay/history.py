"""Turns a pool's job history and slot ads, as plain dictionaries, into a workload."""

import math
from collections.abc import Iterable, Sequence

from minipool.errors import MinipoolError
from minipool.protocol.codes import Status
from minipool.protocol.message import Ad
from minipool.scheduling.replay.workload import TraceJob, Workload


def pool_cpus(slots: Iterable[Ad]) -> int:
    """The pool's CPUs. Every slot of a machine repeats TotalCpus, so each machine counts once."""
    machines = {slot.get("Machine"): _number(slot, "TotalCpus") or 0 for slot in slots}
    cpus = int(sum(machines.values()))
    if not cpus:
        raise MinipoolError("the pool has no machines at present; give the size with --cpus")
    return cpus


def from_history(ads: Sequence[Ad], cpus: int) -> Workload:
    """The completed jobs among `ads`. Run times are kept whole: an estimate kills nothing."""
    jobs = [job for ad in ads if (job := _job(ad))]
    return Workload.of(jobs, cpus, records=len(ads), source="the pool's history")


def _job(ad: Ad) -> TraceJob | None:
    submitted, run_time = _number(ad, "QDate"), _run_time(ad)
    if ad.get("JobStatus") != Status.COMPLETED or submitted is None or run_time is None:
        return None
    hosts = int(_number(ad, "MinHosts") or 1)
    return TraceJob(
        submitted,
        run_time,
        width=hosts * math.ceil(_number(ad, "RequestCpus") or 1),
        stated=_number(ad, "EstimatedRuntime") or None,
        user=str(ad.get("Owner", "")),
        executable=str(ad.get("Cmd", "")),
        gang=hosts > 1,
    )


def _run_time(ad: Ad) -> float | None:
    if wall_clock := _number(ad, "RemoteWallClockTime"):
        return wall_clock
    started, ended = _number(ad, "JobStartDate"), _number(ad, "CompletionDate")
    return None if started is None or ended is None else max(ended - started, 0.0)


def _number(ad: Ad, name: str) -> float | None:
    """An attribute's amount. None if it is missing, negative or an expression."""
    value = ad.get(name)
    return float(value) if isinstance(value, int | float) and 0 <= value < math.inf else None
