"""The part of `why` for a running job: its use, and its ranks and stacks with equals merged."""

import re
from itertools import groupby
from typing import TYPE_CHECKING

from minipool.client.explanation import some_names
from minipool.client.usage import node_note, use_phrase
from minipool.wording import number_ranges

if TYPE_CHECKING:
    from minipool.protocol.replies import JobExplanation, ProcessState, RunningNode, Thread

NODES_SHOWN = 16
_PYTHONS_OWN = re.compile(r"/lib(64)?/python3[^/]*/(?!(site|dist)-packages/)|^<frozen ")
_INSTALLED = re.compile(r"/(site|dist)-packages/|/bin/[^/.]+$")
_STATES = {
    "starting": "not started yet",
    "before_init": "not in MPI_Init yet",
    "initializing": "waiting in MPI_Init",
    "running": "running",
    "finalizing": "finalizing (in MPI_Finalize)",
    "finalized": "past MPI_Finalize",
    "gone": "gone",
    "unknown": "unknown",
}


def running_lines(answer: "JobExplanation") -> list[str]:
    lines = _use_lines(answer["job"], answer.get("usage", []))
    groups: dict[object, list[ProcessState]] = {}
    for each in sorted(answer.get("processes", []), key=_kind):
        # Ranks that poll are in the same place, wherever they are in Python's own library.
        frames = each["threads"][0]["frames"] if "threads" in each else []
        path = (_place(frame) for frame in frames if not _PYTHONS_OWN.search(frame[0]))
        groups.setdefault((_kind(each), _headline(each), *path), []).append(each)
    lines += ["", "Processes:"] if groups else []
    for group in groups.values():
        machines = list(dict.fromkeys(each["machine"] for each in group))
        lines.append(f"  {_names(group)}: {_headline(group[0])}")
        lines += (f"      {line}" for line in (*_details(group), f"on {some_names(machines)}"))
    return lines


def _use_lines(job: str, nodes: "list[RunningNode]") -> list[str]:
    lines = ["", "Use:"] if nodes else []
    for row in nodes[:NODES_SHOWN]:
        place = f"node {row['node']} on " if row["node"] is not None else "on "
        note = f" ({note})" if (note := node_note(row)) else ""
        lines.append(f"  {place}{row['machine']}: {use_phrase(row)}{note}")
    if len(nodes) > NODES_SHOWN:
        lines.append(f"  For all {len(nodes)} nodes: minipool usage {job}")
    return lines


def _kind(process: "ProcessState") -> tuple[bool, str]:
    return process.get("is_child", False), process["role"]


def _names(group: "list[ProcessState]") -> str:
    """As in "ranks 0-2,5"."""
    numbers, (is_child, role) = sorted({each["number"] for each in group}), _kind(group[0])
    if len(numbers) > 1:
        role += "es" if role == "process" else "s"
    lead = (
        "" if not is_child else "a child of " if len(group) == 1 else f"{len(group)} children of "
    )
    return f"{lead}{role} {number_ranges(numbers)}"


def _headline(process: "ProcessState") -> str:
    """Its state unless that is plain running, and the innermost frame of the job's own code."""
    state, threads = process["state"], process.get("threads")
    what = _place(_own_frame(threads[0])) if threads else process.get("detail")
    return ", ".join(filter(None, (_STATES[state] * (state != "running" or not what), what)))


def _details(group: "list[ProcessState]") -> list[str]:
    """The first one's main stack, innermost first, and where the group's other threads are."""
    if not (threads := group[0].get("threads")):
        return []
    places = [place for place, _ in groupby(map(_place, threads[0]["frames"]))]
    lines = [f"at {places[0]}", *(f"from {place}" for place in places[1:])]
    others = {_place(_own_frame(thread)) for each in group for thread in each["threads"][1:]}
    shown = lines[_place(_own_frame(threads[0])) == places[0] :]
    return shown + [f"another thread: {place}" for place in sorted(others)]


def _own_frame(thread: "Thread") -> tuple[str, int, str]:
    """The innermost that is in no library; or else in an installed package; or else any."""
    installed = [frame for frame in thread["frames"] if not _PYTHONS_OWN.search(frame[0])]
    own = [frame for frame in installed if not _INSTALLED.search(frame[0])]
    return (own or installed or thread["frames"])[0]


def _place(frame: tuple[str, int, str]) -> str:
    """Without the file's folder, which differs between sandboxes."""
    path, line, function = frame
    return f"{path.rpartition('/')[2]}:{line} in {function}"
