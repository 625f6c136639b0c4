"""User log events, in the two formats that HTCondor's own reader parses: text and XML."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from minipool.protocol.claims import Cause
from minipool.protocol.codes import VACATE_CODES
from minipool.protocol.execution import Exit, Fault, Usage
from minipool.protocol.message import Ad

# An event's number, its text after the time, and the same facts by HTCondor's names, for XML.
Event = tuple[int, str, Ad]
# Some lines of an event, and their facts.
Part = tuple[str, Ad]
# A resource's name, and how much was used, requested and allocated, where that is known.
Resource = tuple[str, float | None, int | None, int | None]

MAX_LINE_CHARACTERS = 4000
_NO_USAGE = "Usr 0 00:00:00, Sys 0 00:00:00"
_UNITS = {"Disk": " (KB)", "Memory": " (MB)", "TimeExecute": " (s)", "TimeSlotBusy": " (s)"}
_TYPES = {
    0: "Submit",
    1: "Execute",
    3: "Checkpointed",
    4: "JobEvicted",
    5: "JobTerminated",
    6: "JobImageSize",
    9: "JobAborted",
    10: "JobSuspended",
    11: "JobUnsuspended",
    12: "JobHeld",
    13: "JobRelease",
    14: "NodeExecute",
    15: "NodeTerminated",
    21: "RemoteError",
}
_XML_ESCAPES = {
    **dict.fromkeys([*range(10), *range(11, 32), 0xFFFE, 0xFFFF], "?"),  # XML cannot hold these
    **str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"}),
}


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return datetime.fromtimestamp(second).strftime("%Y-%m-%d %H:%M:%S")


def render(event: Event, cluster: int, proc: int, node: int, wall: float, xml: bool = False) -> str:
    (number, text, facts), when = event, _timestamp(int(wall))
    if not xml:
        return f"{number:03} ({cluster:03}.{proc:03}.{node:03}) {when} {text}\n...\n"
    header = [
        ("MyType", f"{_TYPES[number]}Event"),
        ("EventTypeNumber", number),
        ("EventTime", when.replace(" ", "T")),
        *zip(("Cluster", "Proc", "Subproc"), (cluster, proc, node), strict=True),
    ]
    lines = (f'    <a n="{name}">{_xml(value)}</a>\n' for name, value in (*header, *facts.items()))
    return f"<c>\n{''.join(lines)}</c>\n"


def _xml(value: object) -> str:
    if type(value) is bool:
        return f'<b v="{"t" if value else "f"}"/>'
    tag = "i" if type(value) is int else "r" if type(value) is float else "s"
    return f"<{tag}>{str(value).translate(_XML_ESCAPES)}</{tag}>"


def _event(number: int, text: str, *parts: Part, **facts: object) -> Event:
    for lines, more in parts:
        text += lines
        facts |= more
    return number, text, facts


def _line(text: str) -> str:
    """Makes one line of a user's text, so that it cannot end an event or forge one."""
    return " ".join(text.split())[:MAX_LINE_CHARACTERS]


def _said(name: str, text: str, lead: str = "\t") -> Part:
    line = _line(text)
    return f"\n{lead}{line}", {name: line} if line else {}


@lru_cache(maxsize=256)
def _clock(seconds: int) -> str:
    minutes, second = divmod(seconds, 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24} {hours % 24:02}:{minute:02}:{second:02}"


def _cpu(usage: Usage, span: str) -> Part:
    used = f"Usr {_clock(int(usage.user_seconds))}, Sys {_clock(int(usage.system_seconds))}"
    return (
        f"\n\t\t{used}  -  {span} Remote Usage\n\t\t{_NO_USAGE}  -  {span} Local Usage",
        {f"{span}RemoteUsage": used, f"{span}LocalUsage": _NO_USAGE},
    )


def _bytes(moved: tuple[int, int], span: str, who: str = "Job") -> Part:
    (sent, received), total = moved, span.removeprefix("Run")
    return (
        f"\n\t{sent}  -  {span} Bytes Sent By {who}"
        f"\n\t{received}  -  {span} Bytes Received By {who}",
        {f"{total}SentBytes": float(sent), f"{total}ReceivedBytes": float(received)},
    )


def _termination(exit: Exit) -> Part:
    if exit.signal is None:
        text = f"\n\t(1) Normal termination (return value {exit.code})"
        return text, {"TerminatedNormally": True, "ReturnValue": exit.code}
    text = f"\n\t(0) Abnormal termination (signal {exit.signal})\n\t(0) No core file"
    return text, {"TerminatedNormally": False, "TerminatedBySignal": exit.signal}


@lru_cache(maxsize=256)
def _table(resources: tuple[Resource, ...]) -> Part:
    """Readers find its columns by where their headings end, so all are widened alike."""
    facts: Ad = {}
    rows = [["Partitionable Resources", "Usage", "Request", "Allocated"]]
    for name, used, asked, given in resources:
        if used is not None:
            facts[f"{name}Usage"] = used
        if given is not None:
            facts[f"Request{name}"], facts[name] = asked, given
        cells = ["" if amount is None else str(amount) for amount in (used, asked, given)]
        rows.append([f"   {name}{_UNITS.get(name, '')}", *cells])
    w, x, y, z = (max(8, *map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"\n\t{a.ljust(w)} : {b.rjust(x)} {c.rjust(y)} {d.rjust(z)} " for a, b, c, d in rows]
    return "".join(lines) if resources else "", facts


def submitted(address: str, dag_node: object, notes: object, user_notes: object) -> Event:
    """Readers tell the two notes apart by position. A DAG's node takes the first, as in DAGMan."""
    first, second = (note if type(note) is str else "" for note in (notes, user_notes))
    if type(dag_node) is str:
        first, second = f"DAG Node: {dag_node}", second or first
    parts = [_said("LogNotes", first, "    ")] if first or second else []
    parts += [_said("UserNotes", second, "    ")] if second else []
    return _event(0, f"Job submitted from host: {address}", *parts, SubmitHost=address)


def executing(address: str, slot: str, node: int | None = None) -> Event:
    host, name = f"<{_line(address)}>", _said("SlotName", slot, "\tSlotName: ")
    if node is None:
        return _event(1, f"Job executing on host: {host}", name, ExecuteHost=host)
    return _event(14, f"Node {node} executing on host: {host}", name, ExecuteHost=host, Node=node)


def gang_executing() -> Event:
    return _event(1, "Job executing on host: MPI_job", ExecuteHost="MPI_job")


def checkpointed(usage: Usage, size: int) -> Event:
    sent = f"\n\t{size}  -  Run Bytes Sent By Job For Checkpoint", {"SentBytes": float(size)}
    return _event(3, "Job was checkpointed.", _cpu(usage, "Run"), sent)


def evicted(
    cause: Cause, saved: bool, usage: Usage, moved: tuple[int, int], resources: Sequence[Resource]
) -> Event:
    kept = "(1) Job was checkpointed." if saved else "(0) CPU times"
    code = VACATE_CODES.get(cause.code, 1000)
    return _event(
        4,
        f"Job was evicted. Code {code} Subcode {cause.subcode}\n\t{kept}",
        *(_cpu(usage, "Run"), _bytes(moved, "Run")),
        *(_said("Reason", cause.message, "\tReason: "), _table(tuple(resources))),
        Checkpointed=saved,
        ReasonCode=code,
        ReasonSubCode=cause.subcode,
    )


def requeued(
    exit: Exit, reason: str, usage: Usage, moved: tuple[int, int], resources: Sequence[Resource]
) -> Event:
    return _event(
        4,
        "Job was evicted.\n\t(0) Job terminated and was requeued",
        *(_cpu(usage, "Run"), _bytes(moved, "Run"), _termination(exit)),
        *(_said("Reason", reason, "\tReason: "), _table(tuple(resources))),
        Checkpointed=False,
        TerminatedAndRequeued=True,
    )


def terminated(
    exit: Exit,
    run: Usage,
    total: Usage,
    moved: tuple[int, int],
    total_moved: tuple[int, int],
    resources: Sequence[Resource],
) -> Event:
    cpu = _cpu(run, "Run"), _cpu(total, "Total")
    files = _bytes(moved, "Run"), _bytes(total_moved, "Total")
    return _event(5, "Job terminated.", _termination(exit), *cpu, *files, _table(tuple(resources)))


def node_terminated(node: int, exit: Exit, usage: Usage, sent: int) -> Event:
    cpu = _cpu(usage, "Run"), _cpu(usage, "Total")
    files = _bytes((sent, 0), "Run", "Node"), _bytes((sent, 0), "Total", "Node")
    return _event(15, f"Node {node} terminated.", _termination(exit), *cpu, *files, Node=node)


def image_size(memory_kb: int) -> Event:
    megabytes = -(-memory_kb // 1024)
    text = (
        f"Image size of job updated: {memory_kb}"
        f"\n\t{megabytes}  -  MemoryUsage of job (MB)"
        f"\n\t{memory_kb}  -  ResidentSetSize of job (KB)"
    )
    return _event(6, text, Size=memory_kb, MemoryUsage=megabytes, ResidentSetSize=memory_kb)


def aborted(reason: str) -> Event:
    return _event(9, "Job was aborted.", _said("Reason", reason))


def suspended(runs: int, reason: str) -> Event:
    text = f"Job was suspended.\n\tNumber of processes actually suspended: {runs}"
    return _event(10, text, _said("Reason", reason, "\tReason: "), NumberOfPIDs=runs)


def unsuspended() -> Event:
    return _event(11, "Job was unsuspended.")


def held(fault: Fault) -> Event:
    facts = {"HoldReasonCode": fault.code, "HoldReasonSubCode": fault.subcode}
    codes = f"\n\tCode {fault.code} Subcode {fault.subcode}", facts
    return _event(12, "Job was held.", _said("HoldReason", fault.message), codes)


def released(reason: str) -> Event:
    return _event(13, "Job was released.", _said("Reason", reason))


def remark(machine: str, text: str) -> Event:
    """Something that went wrong on the execute side without ending the job there and then."""
    host, lines = _line(machine), [_line(line) for line in text.splitlines() if line.strip()]
    text = "\n\t".join([f"Warning from starter on {host}:", *lines])
    message = "\n".join(lines)
    return _event(21, text, Daemon="starter", ExecuteHost=host, ErrorMsg=message, CriticalError=0)
