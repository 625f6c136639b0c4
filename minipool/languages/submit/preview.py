"""What `submit --dry-run --json` prints."""

from typing import Any

from minipool.languages.submit.cluster import Cluster, PlainAd
from minipool.protocol.codes import Status, Universe
from minipool.protocol.job_ad.arguments import job_arguments
from minipool.protocol.job_ad.environment import job_environment

# Queued ads leave these out to stay small; HTCondor's own dry run spells them out.
_IMPLIED: PlainAd = {
    "JobStatus": Status.IDLE,
    "JobLeaseDuration": 2400,
    "LeaveJobInQueue": False,
    "StreamIn": False,
    "StreamOut": False,
    "StreamErr": False,
}
_SIGNALLED: PlainAd = {**_IMPLIED, "KillSig": "SIGTERM"}
_GANG: PlainAd = {**_SIGNALLED, "JobRequiresSandbox": True, "WantIOProxy": True}
_BY_UNIVERSE = {Universe.VANILLA: _IMPLIED, Universe.MPI: _GANG, Universe.PARALLEL: _GANG}


def preview(cluster: Cluster) -> list[dict[str, Any]]:
    """One `{"ad", "args", "env"}` for each job."""
    jobs = []
    for proc in range(cluster.count):
        ad = cluster.job(proc)
        implied = _BY_UNIVERSE.get(ad["JobUniverse"], _SIGNALLED)
        jobs.append({"ad": implied | ad, "args": job_arguments(ad), "env": job_environment(ad)})
    return jobs
