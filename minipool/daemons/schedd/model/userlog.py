"""The text of user log events, in the format that HTCondor's own reader parses."""

from datetime import datetime
from functools import lru_cache

from minipool.protocol.claims import Cause
from minipool.protocol.codes import VACATE_CODES
from minipool.protocol.execution import Exit, Fault, Usage

# An event's number, and its text after the time.
Event = tuple[int, str]

MAX_LINE_CHARACTERS = 4000
_NO_USAGE = "Usr 0 00:00:00, Sys 0 00:00:00"


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return datetime.fromtimestamp(second).strftime("%Y-%m-%d %H:%M:%S")


def render(event: Event, cluster: int, proc: int, node: int, wall: float) -> str:
    number, text = event
    return f"{number:03} ({cluster:03}.{proc:03}.{node:03}) {_timestamp(int(wall))} {text}\n...\n"


def _line(text: str) -> str:
    """Makes one line of a user's text, so that it cannot end an event or forge one."""
    return " ".join(text.split())[:MAX_LINE_CHARACTERS]


@lru_cache(maxsize=256)
def _clock(seconds: int) -> str:
    minutes, second = divmod(seconds, 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24} {hours % 24:02}:{minute:02}:{second:02}"


def _cpu(usage: Usage, span: str) -> str:
    user, system = _clock(int(usage.user_seconds)), _clock(int(usage.system_seconds))
    return (
        f"\n\t\tUsr {user}, Sys {system}  -  {span} Remote Usage"
        f"\n\t\t{_NO_USAGE}  -  {span} Local Usage"
    )


def _bytes(moved: tuple[int, int], span: str, who: str = "Job") -> str:
    return (
        f"\n\t{moved[0]}  -  {span} Bytes Sent By {who}"
        f"\n\t{moved[1]}  -  {span} Bytes Received By {who}"
    )


def _termination(exit: Exit) -> str:
    if exit.signal is None:
        return f"\n\t(1) Normal termination (return value {exit.code})"
    return f"\n\t(0) Abnormal termination (signal {exit.signal})\n\t(0) No core file"


def submitted(address: str, dag_node: object, notes: object, user_notes: object) -> Event:
    """Readers tell the two notes apart by position. A DAG's node takes the first, as in DAGMan."""
    first, second = (_line(note) if type(note) is str else "" for note in (notes, user_notes))
    if type(dag_node) is str:
        first, second = _line(f"DAG Node: {dag_node}"), second or first
    lines = f"\n    {first}\n    {second}" if second else f"\n    {first}" if first else ""
    return 0, f"Job submitted from host: {address}{lines}"


def executing(address: str, slot: str, node: int | None = None) -> Event:
    where = f"executing on host: <{_line(address)}>\n\tSlotName: {_line(slot)}"
    return (1, f"Job {where}") if node is None else (14, f"Node {node} {where}")


def gang_executing() -> Event:
    return 1, "Job executing on host: MPI_job"


def checkpointed(usage: Usage, size: int) -> Event:
    sent = f"\n\t{size}  -  Run Bytes Sent By Job For Checkpoint"
    return 3, f"Job was checkpointed.{_cpu(usage, 'Run')}{sent}"


def evicted(cause: Cause, saved: bool, usage: Usage, moved: tuple[int, int]) -> Event:
    kept = "(1) Job was checkpointed." if saved else "(0) CPU times"
    code = VACATE_CODES.get(cause.code, 1000)
    return 4, (
        f"Job was evicted. Code {code} Subcode {cause.subcode}\n\t{kept}"
        f"{_cpu(usage, 'Run')}{_bytes(moved, 'Run')}\n\tReason: {_line(cause.message)}"
    )


def requeued(exit: Exit, reason: str, usage: Usage, moved: tuple[int, int]) -> Event:
    return 4, (
        "Job was evicted.\n\t(0) Job terminated and was requeued"
        f"{_cpu(usage, 'Run')}{_bytes(moved, 'Run')}{_termination(exit)}\n\tReason: {_line(reason)}"
    )


def terminated(
    exit: Exit, run: Usage, total: Usage, moved: tuple[int, int], total_moved: tuple[int, int]
) -> Event:
    return 5, (
        f"Job terminated.{_termination(exit)}{_cpu(run, 'Run')}{_cpu(total, 'Total')}"
        f"{_bytes(moved, 'Run')}{_bytes(total_moved, 'Total')}"
    )


def node_terminated(node: int, exit: Exit, usage: Usage, sent: int) -> Event:
    return 15, (
        f"Node {node} terminated.{_termination(exit)}{_cpu(usage, 'Run')}{_cpu(usage, 'Total')}"
        f"{_bytes((sent, 0), 'Run', 'Node')}{_bytes((sent, 0), 'Total', 'Node')}"
    )


def image_size(memory_kb: int) -> Event:
    return 6, (
        f"Image size of job updated: {memory_kb}"
        f"\n\t{-(-memory_kb // 1024)}  -  MemoryUsage of job (MB)"
        f"\n\t{memory_kb}  -  ResidentSetSize of job (KB)"
    )


def aborted(reason: str) -> Event:
    return 9, f"Job was aborted.\n\t{_line(reason)}"


def suspended(runs: int, reason: str) -> Event:
    return 10, (
        f"Job was suspended.\n\tNumber of processes actually suspended: {runs}"
        f"\n\tReason: {_line(reason)}"
    )


def unsuspended() -> Event:
    return 11, "Job was unsuspended."


def held(fault: Fault) -> Event:
    codes = f"Code {fault.code} Subcode {fault.subcode}"
    return 12, f"Job was held.\n\t{_line(fault.message)}\n\t{codes}"


def released(reason: str) -> Event:
    return 13, f"Job was released.\n\t{_line(reason)}"


def remark(machine: str, text: str) -> Event:
    """Something that went wrong on the execute side without ending the job there and then."""
    lines = "".join(f"\n\t{_line(line)}" for line in text.splitlines() if line.strip())
    return 21, f"Warning from starter on {_line(machine)}:{lines}"
