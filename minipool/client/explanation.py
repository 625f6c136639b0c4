"""The answer to `why`, as text for a terminal."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from minipool.client.listing import date, printable

if TYPE_CHECKING:
    from minipool.protocol.replies import JobExplanation, MachineExplanation, PastEvent

MACHINES_SHOWN = 8
SETBACKS_SHOWN = 10
_INTERRUPTION_LEADS = {
    "held": "It was held: ",
    **dict.fromkeys(("suspended", "requeued", "checkpoint_failed", "killed"), ""),
}


def explanation(answer: "JobExplanation | MachineExplanation") -> str:
    reasons = []
    for reason in answer["reasons"]:
        reasons += entry_lines(reason["message"], reason["machines"], reason.get("fix"))
    if "machine" in answer:
        return printable("\n".join([f"{answer['machine']}:", *reasons]))
    has_failed = any(reason["code"] == "failed" for reason in answer["reasons"])
    state = "has failed" if has_failed else f"is {answer['status']}"
    lines = [f"Job {answer['job']} {state}.", *reasons]
    if "usage" in answer:
        from minipool.client.running import running_lines

        lines += running_lines(answer)
    lines += _past_lines("Evictions", answer["evictions"])
    interruptions = _interruptions(answer)
    shown = interruptions[-SETBACKS_SHOWN:]
    part = f" (the last {len(shown)} of {len(interruptions)})" if shown != interruptions else ""
    lines += _past_lines(f"Other setbacks{part}", shown)
    return printable("\n".join(lines))


def _interruptions(answer: "JobExplanation") -> "list[PastEvent]":
    """What else has cost the job time, apart from what the reasons already say."""
    found = [entry for entry in answer["story"] if entry["kind"] in _INTERRUPTION_LEADS]
    last = next((entry for entry in reversed(found) if entry["kind"] != "killed"), None)
    if last and any(last["message"] in reason["message"] for reason in answer["reasons"]):
        found = [entry for entry in found if entry is not last]
    return [
        each | {"message": _INTERRUPTION_LEADS[each["kind"]] + each["message"]} for each in found
    ]


def _past_lines(title: str, entries: "list[PastEvent]") -> list[str]:
    lines = ["", f"{title}:"] if entries else []
    for entry in entries:
        attempt = f"Attempt {entry['attempt']}, " if entry["attempt"] else ""
        text = f"{attempt}{date(int(entry['time']))}: {entry['message']}"
        lines += entry_lines(text, entry["machines"], entry.get("fix"))
    return lines


def entry_lines(message: str, machines: Sequence[str], fix: str | None) -> list[str]:
    lines = ["", *_indented(message, "  * ")]
    if machines:
        lines += _indented(f"On: {some_names(machines)}", "    ")
    if fix:
        lines += _indented(f"Fix: {fix}", "    ")
    return lines


def some_names(machines: Sequence[str]) -> str:
    more = len(machines) - MACHINES_SHOWN
    return ", ".join(machines[:MACHINES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _indented(text: str, lead: str) -> list[str]:
    """Indents text, breaking no line, so that a clause can be searched for and pasted."""
    return (lead + textwrap.indent(text, " " * len(lead)).lstrip()).splitlines()
