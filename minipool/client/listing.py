"""How jobs and slots are listed, by the commands and on the dashboard alike."""

import re
import time
from functools import lru_cache
from typing import Any

from minipool.client.jobs import Ad
from minipool.protocol.codes import NODE_PLACEHOLDER, STATUS_NAMES, Status
from minipool.protocol.job_ad.urls import last_name
from minipool.wording import exit_phrase, natural_order

SHOWN = [
    *("ClusterId", "ProcId", "Owner", "QDate", "RemoteWallClockTime", "JobStatus", "JobBatchName"),
    *("Cmd", "Args", "Arguments", "WaitReason", "ExpectedStartDate", "HoldReason", "RemoveReason"),
    *("RemoteHost", "RemoteHosts", "ExitCode", "ExitSignal", "ExitReason"),
    "JobSuccessExitCode",
]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def command_line(ad: Ad) -> str:
    program = last_name(str(ad.get("Cmd", "")))
    words = f"{program} {ad.get('Arguments') or ad.get('Args') or ''}".strip()
    words = words.replace(NODE_PLACEHOLDER, "$(Node)")
    return f"[{ad['JobBatchName']}] {words}" if ad.get("JobBatchName") else words


def status_name(ad: Ad) -> str:
    """As in "idle". A completed job that did not succeed is "failed"."""
    success = ad.get("JobSuccessExitCode") or 0
    has_failed = ad.get("ExitSignal") is not None or ad.get("ExitCode") not in (None, success)
    is_over = ad["JobStatus"] == Status.COMPLETED
    return "failed" if is_over and has_failed else STATUS_NAMES[ad["JobStatus"]]


def note(ad: Ad) -> Any:
    """Why it waits, where it runs, or how it ended."""
    status = ad["JobStatus"]
    if status == Status.COMPLETED:
        known = ad.get("ExitCode") is not None or ad.get("ExitSignal") is not None
        return (
            ad.get("ExitReason")
            or (known and exit_phrase(ad.get("ExitCode"), ad.get("ExitSignal")))
            or ""
        )
    if status in (Status.HELD, Status.REMOVED):
        return ad.get("HoldReason" if status == Status.HELD else "RemoveReason")
    expected = ad.get("ExpectedStartDate")  # a submit file may set it too, to anything
    if "WaitReason" in ad and isinstance(expected, int) and 0 < expected < 2**32:
        return f"{ad['WaitReason']}; expected start {date(expected)}"
    return ad.get("WaitReason") or ad.get("RemoteHosts") or ad.get("RemoteHost")


@lru_cache(maxsize=64)
def date(seconds: int | None) -> str:
    return time.strftime("%m/%d %H:%M", time.localtime(seconds)) if seconds else ""


def printable(text: object) -> str:
    """Replaces control characters, so that a job's text cannot drive its reader's terminal."""
    return _CONTROL.sub("?", str(text))


def without_colour(text: str) -> str:
    """Drops the escape sequences that a program wrote for a terminal."""
    return re.sub(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07?|[ -/]*[0-~])", "", text)


def cell(value: object) -> str:
    if type(value) is dict:
        value = value.get("expr")
    text = "" if value is None else str(value)
    return text if text.isprintable() else " ".join(printable(text).split())


def clock(seconds: object) -> str:
    """A length of time as HTCondor shows it: D+HH:MM:SS."""
    minutes, second = divmod(int(seconds) if isinstance(seconds, int | float) else 0, 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24}+{hours % 24:02}:{minute:02}:{second:02}"


def slot_order(ad: Ad) -> list[str]:
    """A sort key: by machine, then slot, with node10 after node9."""
    texts = (str(ad.get("Machine")), str(ad.get("Name")).partition("@")[0])
    return list(map(natural_order, texts))
