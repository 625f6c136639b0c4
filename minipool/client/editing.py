"""Gives an edit of a job's file names the checks that a submit has."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from minipool.errors import MinipoolError
from minipool.languages.submit import collisions

if TYPE_CHECKING:
    from minipool.client.jobs import JobRefs
    from minipool.client.pool import Pool

_SPELLINGS = {name.lower(): name for name in collisions.ATTRIBUTES}


def check_file_names(
    pool: "Pool", jobs: "JobRefs | None", attributes: Mapping[str, object], constraint: str | None
) -> None:
    edits = {_SPELLINGS[n.lower()]: v for n, v in attributes.items() if n.lower() in _SPELLINGS}
    if not edits:
        return
    wanted = ["ClusterId", "ProcId", *collisions.ATTRIBUTES]
    for ad in pool.iterate(jobs, constraint, wanted):
        if not isinstance((job := ad | edits).get("Iwd"), str):
            continue  # the schedd has the words for that
        lead = f"Job {ad['ClusterId']}.{ad['ProcId']} cannot be edited, so none was"
        if found := collisions.destructive_name(job):
            raise MinipoolError(f"{lead}: {found.command}: {found.cause}.")
        if collisions.is_respelled(job):
            names = f"{job['Out']} and {job['Err']} are one file"
            raise MinipoolError(f"{lead}: {names}; give output and error the same name.")
