"""The numbered names that a remote submit's outputs have in its area, and what they stand for.

Each place that a job names for output (Out, Err, UserLog, a remap) is a numbered file in the job's
own folder, and SUBMIT_Destinations lists where those go when they are fetched.
"""

import json
import posixpath
import re

from minipool.protocol.codes import NODE_PLACEHOLDER
from minipool.protocol.message import Ad

_NUMBERED = re.compile(r"\.minipool-(\d+)(?:-([^/]*?))?((?:\.job-|/).*)?", re.DOTALL)


def numbered_name(number: int, path: str) -> str:
    return f".minipool-{number}" + (f"-{NODE_PLACEHOLDER}" if NODE_PLACEHOLDER in path else "")


def named_destination(job: Ad, name: str) -> tuple[str, str] | None:
    """For a fetched name: the place that the job named for it, and the rest of its path there.

    The rest is also where the suffix goes of a file that was kept beside another.
    """
    places: list[str] = json.loads(job.get("SUBMIT_Destinations", "[]"))
    if (found := _NUMBERED.fullmatch(name)) is None or int(found[1]) >= len(places):
        return None
    node = found[2] if found[2] and found[2].isdecimal() else "0"
    return places[int(found[1])].replace(NODE_PLACEHOLDER, node), found[3] or ""


def in_users_names(job: Ad, message: str) -> str:
    """Rewrites a message about files in the job's area, whose names the user has never seen."""
    folder = f"{job['Iwd']}/"

    def original(found: re.Match[str]) -> str:
        path, _ = named_destination(job, found[2]) or (found[2], "")
        return path if found[1] else posixpath.basename(path)

    numbered = rf"({re.escape(folder)})?(\.minipool-\d+(?:-\d+)?)"
    return re.sub(numbered, original, message).replace(folder, "")
