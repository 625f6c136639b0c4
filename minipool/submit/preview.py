"""What `submit --dry-run --json` prints."""

from typing import Any

from minipool.submit.arguments import job_arguments
from minipool.submit.cluster import Cluster, PlainAd
from minipool.submit.defaults import GANG_UNIVERSES
from minipool.submit.environment import job_environment

# Queued ads leave these out to stay small; HTCondor's own dry run spells them out.
_IMPLIED: PlainAd = {
    "JobStatus": 1,
    "JobLeaseDuration": 2400,
    "LeaveJobInQueue": False,
    "StreamIn": False,
    "StreamOut": False,
    "StreamErr": False,
}
_IMPLIED_FOR_GANGS: PlainAd = {
    **_IMPLIED,
    "KillSig": "SIGTERM",
    "JobRequiresSandbox": True,
    "WantIOProxy": True,
}


def preview(cluster: Cluster) -> list[dict[str, Any]]:
    """One `{"ad", "args", "env"}` for each job."""
    jobs = []
    for proc in range(cluster.count):
        ad = cluster.job(proc)
        implied = _IMPLIED_FOR_GANGS if ad["JobUniverse"] in GANG_UNIVERSES else _IMPLIED
        jobs.append({"ad": implied | ad, "args": job_arguments(ad), "env": job_environment(ad)})
    return jobs
