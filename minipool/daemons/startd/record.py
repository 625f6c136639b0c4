"""All that a startd must know of a run. The starter keeps it, for the startd that comes next.

A record reaches the starter in the same batch as the commands that it accounts for, so after a
crash the two agree. What follows from the starter's own reports alone is not saved: they are
replayed. Fields travel by position, so new ones go last, with a default.
"""

from typing import Literal

import msgspec

from minipool.protocol.claims import Cause, Claim
from minipool.protocol.execution import Activate, CheckpointStored, Exit, Fault, Usage
from minipool.protocol.message import Record

RECORD_FORMAT = 1

Phase = Literal["preparing", "staging_in", "running", "exited", "staging_out", "ended"]
StopMode = Literal["vacate", "hold", "remove", "finish", "kill"]
CheckpointKind = Literal["exit", "library", "image", "sandbox"]


class Grant(Record):
    """What a claim was given. `number` tells dynamic slots apart, and is 0 on a static one."""

    claim: Claim
    resources: dict[str, int]
    devices: dict[str, list[str]]
    number: int = 0


class Stop(Record):
    mode: StopMode
    cause: Cause
    deadline: float  # for SIGKILL
    by_machine: bool = False
    signal: int = 0  # the soft signal, once it has been sent
    killed: bool = False


class PendingCheckpoint(Record):
    """A checkpoint on its way. After a `final` one the program is not wanted any more."""

    kind: CheckpointKind
    final: bool = False
    error: str | None = None
    platform: str = ""
    stored: CheckpointStored | None = None


class CheckpointState(Record):
    sequence: int = 0
    current: PendingCheckpoint | None = None  # until it is settled
    waiting: PendingCheckpoint | None = None
    dumping: PendingCheckpoint | None = None
    library: bool = False  # the program is listening to `minipool.checkpoint`
    has_own: bool = False  # a checkpoint that the library made exists, or may
    generation: int = 0  # the library's latest save in this spawn
    interval: float | None = None  # the program's own choice
    frozen: bool = False  # stopped until its image is stored


class GpuUse(Record):
    seconds: float = 0.0  # that samples have covered
    busy_seconds: float = 0.0  # of all its devices together
    memory_mb: int = 0  # the peak


class RunState(Record):
    grant: Grant
    order: Activate  # with `shared` filled in
    started: float  # wall clock
    since: float  # monotonic; moved on by time spent suspended
    phase: Phase = "preparing"
    serial: int = 0
    has_begun: bool = False
    bytes_received: int = 0
    bytes_sent: int = 0
    usage: Usage = msgspec.field(default_factory=Usage)
    suspended_by_schedd: bool = False
    suspended_by_policy: Cause | None = None
    suspended_at: float | None = None
    retiring: Cause | None = None
    kill_after_retiring: bool = False  # WANT_VACATE was false
    stop: Stop | None = None
    fault_if_stopped: Fault | None = None
    checkpoints: CheckpointState = msgspec.field(default_factory=CheckpointState)
    restart: bool = False  # it exited for a checkpoint
    exit: Exit | None = None
    evicted: Cause | None = None
    fault: Fault | None = None
    corrupt_checkpoint: str | None = None
    shared_scratch: str | None = None  # a guest's, from `FolderReady`
    absent: list[str] | None = None
    refresh: int = 0  # the checkpoint whose files it must fetch before it starts again
    asleep_before: float | None = None  # on a joined node: `Context.asleep` at its start
    gpu_use: GpuUse | None = None
    has_bridge: bool = False  # a session has needed the mover to reach its client


_encode = msgspec.msgpack.Encoder().encode


def to_memo(record: RunState) -> bytes:
    return _encode((RECORD_FORMAT, record))


def from_memo(memo: bytes) -> RunState | None:
    """Decodes a record. None for one that another release wrote."""
    try:
        version, record = msgspec.msgpack.decode(memo, type=tuple[int, RunState])
    except msgspec.DecodeError:
        return None
    return record if version == RECORD_FORMAT else None
