"""The part of `why` for a job that found no GPU on a machine that has some."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from minipool.errors import MinipoolError

if TYPE_CHECKING:
    from minipool.client.pool import Pool
    from minipool.protocol.replies import Reason

_WANTED = ["RequestGPUs", "AssignedGPUs", "RemoteHost", "LastRemoteHost"]
_HAS_GPUS = "TotalGPUs > 0 || DetectedGPUs =!= undefined"


def hidden_gpus(pool: Pool, job: str) -> list[Reason]:
    """It is worked out here, when asked, so that the schedd has nothing to record for each job."""
    with suppress(MinipoolError):
        for ad in pool.query(job, None, _WANTED) or pool.history(job, None, _WANTED):
            machine = (ad.get("RemoteHost") or ad.get("LastRemoteHost") or "").partition("@")[2]
            if not machine or ad.get("RequestGPUs") or ad.get("AssignedGPUs"):
                break
            if any(slot["Machine"] == machine for slot in pool.status(_HAS_GPUS, ["Machine"])):
                return [_reason(machine)]
    return []


def _reason(machine: str) -> Reason:
    message = (
        f"It asked for no GPU, so it was given none of those on {machine}: its "
        "CUDA_VISIBLE_DEVICES is empty."
    )
    fix = "To use one, submit it with request_gpus = 1, or `minipool run --gpus 1`."
    return {"code": "no_gpu_requested", "message": message, "machines": [machine], "fix": fix}
