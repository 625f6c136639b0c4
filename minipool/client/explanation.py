"""The answer to `why`, as text for a terminal."""

import textwrap
from typing import Any

from minipool.client.listing import date, printable

MACHINES_SHOWN = 8
SETBACKS_SHOWN = 10
_SETBACK_LEADS = {
    "held": "It was held: ",
    **dict.fromkeys(("suspended", "requeued", "checkpoint_failed", "killed"), ""),
}


def explanation(answer: dict[str, Any]) -> str:
    lines = [
        f"Job {answer['job']} is {answer['status']}."
        if "job" in answer
        else f"{answer['machine']}:"
    ]
    for reason in answer["reasons"]:
        lines += entry_lines(reason, "")
    lines += _past_lines("Evictions", answer.get("evictions", []))
    setbacks = _setbacks(answer)
    shown = setbacks[-SETBACKS_SHOWN:]
    part = f" (the last {len(shown)} of {len(setbacks)})" if shown != setbacks else ""
    lines += _past_lines(f"Other setbacks{part}", shown)
    return printable("\n".join(lines))


def _setbacks(answer: dict[str, Any]) -> list[dict[str, Any]]:
    """What else has cost the job time, apart from what the reasons already say."""
    found = [entry for entry in answer.get("story", []) if entry["kind"] in _SETBACK_LEADS]
    last = next((entry for entry in reversed(found) if entry["kind"] != "killed"), None)
    if last and any(last["message"] in reason["message"] for reason in answer["reasons"]):
        found = [entry for entry in found if entry is not last]
    return [each | {"message": _SETBACK_LEADS[each["kind"]] + each["message"]} for each in found]


def _past_lines(title: str, entries: list[dict[str, Any]]) -> list[str]:
    lines = ["", f"{title}:"] if entries else []
    for entry in entries:
        attempt = f"Attempt {entry['attempt']}, " if entry["attempt"] else ""
        lines += entry_lines(entry, f"{attempt}{date(int(entry['time']))}: ")
    return lines


def entry_lines(entry: dict[str, Any], lead: str) -> list[str]:
    lines = ["", *_indented(lead + entry["message"], "  * ")]
    if machines := entry["machines"]:
        more = len(machines) - MACHINES_SHOWN
        names = ", ".join(machines[:MACHINES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        lines += _indented(f"On: {names}", "    ")
    if entry.get("fix"):
        lines += _indented(f"Fix: {entry['fix']}", "    ")
    return lines


def _indented(text: str, lead: str) -> list[str]:
    """Lines are not broken inside, so that a clause or a command can be searched for and pasted."""
    return (lead + textwrap.indent(text, " " * len(lead)).lstrip()).splitlines()
