"""Words what jobs have used, and reads the start of a period."""

import time
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from minipool.errors import MinipoolError
from minipool.wording import duration, excerpt, plural

if TYPE_CHECKING:
    from minipool.protocol.replies import RunningNode, UsageRow

STALE_SECONDS = 20


def period_start(since: str | float | datetime | timedelta) -> float:
    """From a length of time such as "2h" or a date such as "2026-03-01", or seconds since 1970."""
    from minipool.languages.submit import values

    if isinstance(since, timedelta):
        return time.time() - since.total_seconds()
    if not isinstance(since, str):
        return since.timestamp() if isinstance(since, datetime) else since
    try:
        if since[4:5] == "-":
            return datetime.fromisoformat(since).timestamp()
        is_instant = since.isdecimal() and len(since) == 10
        return int(since) if is_instant else time.time() - values.duration(since)
    except (ValueError, OverflowError, MinipoolError):
        raise MinipoolError(
            f"{excerpt(since)} is neither a length of time, such as 2h or 7d, nor a date, such as "
            "2026-03-01 or 2026-03-01T14:00."
        ) from None


def figure(amount: float | None, digits: int = 2) -> str:
    return "-" if amount is None else f"{amount:.{digits}f}"


def use_phrase(row: "UsageRow | RunningNode") -> str:
    """As in "CPUs 0.98 of 2 (1.00 now); peak memory 310 of 2048 MB"."""
    parts = [f"CPUs {figure(row['cpus'])} of {row['requested_cpus']:g}"]
    if (cpus := row.get("cpus_now")) is not None:
        parts[0] += f" ({cpus:.2f} now)"
    if row["memory_mb"]:
        asked = f" of {row['requested_memory_mb']}" if row["requested_memory_mb"] else ""
        parts.append(f"peak memory {row['memory_mb']}{asked} MB")
    if row["requested_gpus"]:
        held = f", with {row['gpu_memory_mb']} MB" if row["gpu_memory_mb"] is not None else ""
        parts.append(f"GPUs {figure(row['gpus'])} of {row['requested_gpus']:g}{held}")
    return "; ".join(parts)


def node_note(row: "RunningNode") -> str:
    if row["has_ended"]:
        return "ended"
    return f"as of {duration(row['age_seconds'])} ago" if row["age_seconds"] > STALE_SECONDS else ""


def advice(row: "UsageRow") -> str:
    """The request that would have sufficed for a job or a cluster, or why none is known."""
    if stopped := row["stopped_at_limit"]:
        return (
            f"{plural(stopped, 'job')} did not get to finish, stopped at a limit or killed, and "
            f"may need more than is shown here. See: minipool why {row['name']}"
        )
    if (enough := row["sufficient"]) is None:
        return ""
    cpus, memory, count = enough["request_cpus"], enough["request_memory"], enough["jobs"]
    part = f" for the {plural(count, 'job')} that succeeded" if count < row["jobs"] else ""
    return (
        f"request_cpus = {cpus} and request_memory = {memory} MB would have sufficed{part} "
        f"(--cpus {cpus} --memory {memory}M)."
    )
