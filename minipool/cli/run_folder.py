"""How `run` gives a job its folder on a node that does not share this host's files."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from minipool.cli.display import say
from minipool.client import file_systems
from minipool.client.jobs import Ad, Jobs
from minipool.client.pool import Pool

if TYPE_CHECKING:
    from minipool.client.portable import FolderCopy


def folder_copy(
    pool: Pool, job: Ad, command: Sequence[str], send: Sequence[str], exclude: Sequence[str]
) -> "FolderCopy | None":
    """The copy of this folder to send. None if the job should wait for the real folder."""
    from minipool.client import portable

    copy = portable.FolderCopy(job["Iwd"], job["Cmd"], command, send, exclude)
    can_wait = file_systems.fits_in_place(pool.session, job)
    try:
        if copy.is_chosen:
            copy.check(math.inf, math.inf)
        elif can_wait:
            copy.check(portable.SMALL_ENTRIES, portable.SMALL_BYTES)
        else:
            copy.check(portable.MAX_COPIED_ENTRIES, portable.MAX_COPIED_BYTES)
    except portable.UncopyableError:
        if can_wait:
            return None
        raise
    return None if can_wait and copy.outside else copy


def report_on_copy(pool: Pool, jobs: Jobs, copy: "FolderCopy", failed: bool) -> None:
    ad = jobs.ads()[0]
    if note := ad.get("TransferNote"):
        say(f"note: {note}")
    if (failed or copy.outside) and (machines := file_systems.foreign_machines(pool.session, ad)):
        got = "it got a copy of this folder"
        got += f", but not {copy.outside[0]}, which is outside it" if copy.outside else ""
        say(f"note: the job ran on {', '.join(machines)}, away from this host's files: {got}.")
