"""A workload to replay, whichever source it came from. Times are in seconds."""

from dataclasses import dataclass
from typing import NamedTuple

from minipool.errors import MinipoolError


class TraceJob(NamedTuple):
    submitted: float
    run_time: float  # never shown to a policy before the job ends
    width: int
    stated: float | None = None
    user: str = ""
    executable: str = ""
    gang: bool = True


@dataclass(frozen=True, slots=True)
class Workload:
    jobs: list[TraceJob]  # in order of submission, and none wider than the machine
    cpus: int
    skipped: int = 0  # records that could not be replayed

    @staticmethod
    def of(jobs: list[TraceJob], cpus: int, records: int, source: str) -> "Workload":
        """The jobs that fit on `cpus`, out of the `records` that `source` held."""
        fitting = [job for job in jobs if 0 < job.width <= cpus]
        if not fitting:
            raise MinipoolError(f"{source} has no job that ran and that fits on {cpus} CPUs")
        fitting.sort(key=lambda job: job.submitted)
        return Workload(fitting, cpus, skipped=records - len(fitting))
