"""The figures by which a schedule is judged."""

from dataclasses import dataclass
from statistics import fmean

from minipool.scheduling.replay.workload import Workload

SLOWDOWN_BOUND = 10.0  # seconds; shorter jobs count as this long, as is usual in the literature


@dataclass(frozen=True, slots=True)
class Metrics:
    jobs: int
    mean_wait: float
    max_wait: float
    mean_bounded_slowdown: float
    utilization: float  # of all CPUs, from the first submission to the last end


def measure(workload: Workload, starts: list[float]) -> Metrics:
    jobs = workload.jobs
    waits = [start - job.submitted for job, start in zip(jobs, starts, strict=True)]
    last_end = max(start + job.run_time for job, start in zip(jobs, starts, strict=True))
    capacity = workload.cpus * (last_end - jobs[0].submitted)
    return Metrics(
        jobs=len(jobs),
        mean_wait=fmean(waits),
        max_wait=max(waits),
        mean_bounded_slowdown=fmean(
            max(1.0, (wait + job.run_time) / max(job.run_time, SLOWDOWN_BOUND))
            for job, wait in zip(jobs, waits, strict=True)
        ),
        utilization=sum(job.width * job.run_time for job in jobs) / capacity if capacity else 0.0,
    )
