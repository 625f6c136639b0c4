"""One attempt to run a job, from its launch until all of its nodes have ended.

An attempt is starting until it is `Executing`. Either way it may also be `Suspended` or `Stopping`.
It changes only through its methods, which mark its job for saving.
"""

from collections.abc import Callable
from typing import Self, get_args

from msgspec import Struct
from msgspec.structs import astuple

from minipool.daemons.schedd.model.records import AttemptRecord, RunRecord
from minipool.protocol.claims import Cause
from minipool.protocol.execution import CheckpointStored, Exit, Fault, RunEnded, StopMode, Usage
from minipool.protocol.ids import STARTD, peer_name

STOP_SEVERITY = {mode: rank for rank, mode in enumerate((None, *get_args(StopMode)))}


class Executing(Struct):
    since: float  # when its first node started
    unsaved_since: float  # work since then is lost if it is evicted


class Suspended(Struct):
    since: float
    by_user: bool  # if not, only by the policy of a machine


class Stopping(Struct):
    mode: StopMode
    cause: Cause | None


class Attempt(Struct, eq=False):
    _mark: Callable[[], None]
    number: int
    runs: list[RunRecord]
    began: float
    lease: float
    restored: str | None  # the checkpoint that it began from
    private: list[str]  # as in `Grant`
    executing: Executing | None = None
    suspended: Suspended | None = None
    stopping: Stopping | None = None
    fault: Fault | None = None
    corrupt_checkpoint: str | None = None
    deciding_node: int | None = None  # whose exit is the job's
    settled: int = 0  # the last checkpoint sequence that was committed or given up
    committed: int = 0
    transferred: tuple[int, int] = (0, 0)  # bytes sent and received
    logged_memory_kb: int = 0

    @classmethod
    def from_record(cls, r: AttemptRecord, mark: Callable[[], None]) -> Self:
        self = cls(mark, r.number, r.runs, r.began, r.lease, r.checkpoint, r.private)
        if r.executing_since is not None:
            self.executing = Executing(r.executing_since, r.unsaved_since or r.executing_since)
        if r.suspended_since is not None:
            self.suspended = Suspended(r.suspended_since, r.user_suspended)
        self.stopping = Stopping(r.stop, r.cause) if r.stop else None
        self.fault, self.corrupt_checkpoint = r.fault, r.corrupt_checkpoint
        self.settled, self.committed = r.settled, r.committed
        self.transferred = (r.bytes_sent, r.bytes_received)
        self.deciding_node, self.logged_memory_kb = r.deciding_node, r.logged_memory_kb
        return self

    def to_record(self) -> AttemptRecord:
        record = AttemptRecord(self.number, self.runs, self.began, self.lease, self.restored)
        if self.executing:
            record.executing_since, record.unsaved_since = astuple(self.executing)
        if self.suspended:
            record.suspended_since, record.user_suspended = astuple(self.suspended)
        if self.stopping:
            record.stop, record.cause = astuple(self.stopping)
        record.fault, record.corrupt_checkpoint = self.fault, self.corrupt_checkpoint
        record.deciding_node = self.deciding_node
        record.settled, record.committed = self.settled, self.committed
        record.bytes_sent, record.bytes_received = self.transferred
        record.logged_memory_kb, record.private = self.logged_memory_kb, self.private
        return record

    @property
    def stop_mode(self) -> StopMode | None:
        return self.stopping.mode if self.stopping else None

    @property
    def stop_cause(self) -> Cause | None:
        return self.stopping.cause if self.stopping else None

    @property
    def user_suspended(self) -> bool:
        return self.suspended is not None and self.suspended.by_user

    @property
    def exit(self) -> Exit | None:
        """The exit of the node that decides the job's, once there is one."""
        return None if self.deciding_node is None else self.runs[self.deciding_node].exit

    def live_nodes(self) -> list[int]:
        return [node for node, run in enumerate(self.runs) if not run.over]

    def peer(self, node: int) -> str:
        return peer_name(STARTD, self.runs[node].claim.machine)

    def start_run(self, node: int, bytes_received: int, wall: float) -> None:
        self.runs[node].started = True
        self.executing = self.executing or Executing(wall, wall)
        self.transferred = (self.transferred[0], self.transferred[1] + bytes_received)
        self._mark()

    def suspend_run(self, node: int, cause: Cause | None) -> None:
        self.runs[node].suspended = cause
        self._mark()

    def exit_run(self, node: int, exit: Exit) -> None:
        self.runs[node].exit = exit
        self._mark()

    def interrupt_run(self, node: int, cause: Cause | None = None) -> None:
        """Records that a node is cut short. A `cause` replaces that of an earlier stop."""
        self.runs[node].interrupted = True
        if cause and self.stopping:
            self.stopping.cause = cause
        self._mark()

    def end_run(self, ended: RunEnded) -> None:
        run = self.runs[ended.run.node]
        run.over, run.stopped, run.absent = True, ended.stopped, ended.absent
        self.transferred = (self.transferred[0] + ended.bytes_sent, self.transferred[1])
        self.corrupt_checkpoint = self.corrupt_checkpoint or ended.corrupt_checkpoint
        self._mark()

    def decide(self, node: int) -> None:
        self.deciding_node = node
        self._mark()

    def fail(self, fault: Fault) -> None:
        self.fault = fault
        self._mark()

    def set_suspended(self, suspended: Suspended | None) -> None:
        self.suspended = suspended
        self._mark()

    def stop(self, mode: StopMode, cause: Cause | None) -> bool:
        """Enters `Stopping`. False if it is already being stopped at least as severely."""
        if STOP_SEVERITY[mode] <= STOP_SEVERITY[self.stop_mode]:
            return False
        earlier = self.stop_cause  # which stands, unless it was only a preemption
        cause = (cause or earlier) if self.stop_mode == "preempt" else (earlier or cause)
        self.stopping = Stopping(mode, cause)
        self._mark()
        return True

    def settle_checkpoint(self, sequence: int, commit: bool, wall: float) -> None:
        self.settled, self.committed = sequence, sequence if commit else self.committed
        if commit and self.executing:
            self.executing.unsaved_since = wall
        for run in self.runs:
            run.stored = None
        self._mark()

    def shift_times(self, seconds: float, wall: float) -> None:
        """Leaves `seconds` out of its run time. The dates in the job's ad stay as they were."""
        self.began = min(self.began + seconds, wall)
        if self.executing:
            self.executing = Executing(*(min(t + seconds, wall) for t in astuple(self.executing)))
        if self.suspended:
            self.suspended.since = min(self.suspended.since + seconds, wall)
        self._mark()

    def set_logged_memory(self, memory_kb: int) -> None:
        self.logged_memory_kb = memory_kb
        self._mark()

    # What follows is not worth a commit of its own: a node reports it again to a new schedd.

    def note_usage(self, node: int, usage: Usage, wall: float) -> None:
        self.runs[node].usage, self.runs[node].measured = usage, wall

    def note_listening(self, node: int, listening: bool) -> None:
        self.runs[node].listening = listening

    def note_stored(self, stored: CheckpointStored) -> None:
        self.runs[stored.run.node].stored = stored

    def note_folder(self, node: int, scratch: str, serial: int) -> None:
        self.runs[node].scratch, self.runs[node].serial = scratch, serial
