"""What went wrong with some jobs, with those that went wrong alike taken together."""

import re
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from minipool.client.jobs import FAILED, Ad, JobRefs, id_text
from minipool.client.listing import SHOWN, command_line, note, status_name, without_colour
from minipool.client.output import OutputReader
from minipool.errors import MinipoolError
from minipool.languages.submit.shell_script import ITEM_VARIABLE
from minipool.protocol.codes import GANG_UNIVERSES, Status
from minipool.protocol.ids import JobId
from minipool.protocol.job_ad.arguments import job_arguments
from minipool.protocol.job_ad.environment import job_environment

if TYPE_CHECKING:
    from minipool.client.pool import Pool

MOST_EXAMINED = 500
TAIL_BYTES = 2048
TAIL_LINES = 5
_UNSUCCESSFUL = f"JobStatus == {Status.HELD} || JobStatus == {Status.REMOVED} || {FAILED}"


class Failure(NamedTuple):
    """Jobs that ended alike: `status` is failed, held or removed."""

    status: str
    commands: dict[str, str]  # the command line of each job, by id, in order
    stderr: list[str]  # the first job's last lines


def failures(pool: "Pool", jobs: JobRefs) -> list[Failure]:
    """The commonest first. It looks at no more than MOST_EXAMINED jobs."""
    wanted = (jobs, _UNSUCCESSFUL, [*SHOWN, "JobUniverse", "FailedRankStderr", "Environment"])
    ads = pool.query(*wanted, limit=MOST_EXAMINED)
    ads += pool.history(*wanted, limit=MOST_EXAMINED - len(ads))
    alike: dict[tuple[str, str], Failure] = {}
    for ad in sorted(ads, key=lambda ad: (ad["ClusterId"], ad["ProcId"])):
        if ad.get("JobUniverse") in GANG_UNIVERSES and ad["ProcId"]:
            continue
        status, stderr = status_name(ad), _last_lines(pool, ad)
        pattern = _pattern("\n".join(stderr[-1:]), ad)
        found = alike.setdefault((status, f"{_ending(ad)}\n{pattern}"), Failure(status, {}, stderr))
        found.commands[id_text(ad)] = command_line(ad)
    return sorted(alike.values(), key=lambda failure: -len(failure.commands))


def _ending(ad: Ad) -> str:
    return f"{ad.get('ExitCode')} {ad.get('ExitSignal')} {_pattern(str(note(ad)), ad)}"


def _pattern(text: str, ad: Ad) -> str:
    """The text without what sets one job of a sweep apart: its arguments, and any numbers."""
    words = [*job_arguments(ad), job_environment(ad).get(ITEM_VARIABLE, "")]
    for word in sorted(filter(None, words), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", "0", text) if word in text else text
    return re.sub(r"0x[0-9a-f]+|-?[0-9]+(\.[0-9]+)?", "0", text)


def _last_lines(pool: "Pool", ad: Ad) -> list[str]:
    text = ad.get("FailedRankStderr") or ""
    if not text and ad["JobStatus"] != Status.REMOVED:
        try:
            text = _tail(pool, JobId(ad["ClusterId"], ad["ProcId"])).decode(errors="replace")
        except MinipoolError:  # such as another user's, or a file that has since changed
            return []
    lines = [line for line in without_colour(str(text)).splitlines() if line.strip()]
    return lines[-TAIL_LINES:]


def _tail(pool: "Pool", job: JobId) -> bytes:
    if pool.session.on_head:
        return pool.tail(job, "stderr", TAIL_BYTES).data
    pieces = OutputReader(pool, job, "stderr", set()).read()  # which finds a fetched file too
    return b"".join(deque(pieces, 2))[-TAIL_BYTES:]
