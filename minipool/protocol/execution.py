"""Between the schedd and a startd.

When the link comes up the startd drops claims that have no run, sends `Hello`, then repeats for
each run its latest report of every kind. The schedd answers by repeating what it wants of them.
So every message about a run is safe to receive twice. A run that `Hello` omits is over, and none
of its processes are alive. `Activate` is never repeated: a lost one costs an attempt number.

Leases ride on the link. A run is killed once `lease` seconds have passed since the last moment
at which the schedd is known to have heard the startd; the schedd waits longer than that, counted
from when it last did hear it, before it runs the job elsewhere.
"""

from typing import Annotated, Literal

from msgspec import Meta

from minipool.protocol.claims import Cause, Claim
from minipool.protocol.ids import RunId
from minipool.protocol.message import Ad, Answer, Message, Question, Record
from minipool.protocol.replies import ProcessState

MIN_LEASE_SECONDS = 6
STACKS_SECONDS = 20.0  # for a node to read all of a run's stacks
ALL_CHECKPOINTS = 2**53  # above any sequence or serial

# What a node reports is summed and stored, so it must be finite and leave room for that.
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Amount = Annotated[int, Meta(ge=0, le=2**53)]

StopMode = Literal["preempt", "vacate", "hold", "remove", "finish", "kill"]  # mildest first


class Usage(Record):
    """What a run's whole process tree has used: CPU so far, and peaks of the rest."""

    user_seconds: Seconds = 0.0
    system_seconds: Seconds = 0.0
    memory_kb: Amount = 0
    disk_kb: Amount = 0
    asleep_seconds: Amount = 0  # for how long a joined node has slept since the run began
    gpus: Annotated[float, Meta(ge=0, le=1e9)] | None = None  # how many were busy, on average
    gpu_memory_mb: Amount | None = None
    memory_now_kb: Amount = 0  # these two are of the latest second
    cpus_now: Annotated[float, Meta(ge=0, le=1e9)] | None = None

    def gpu_attributes(self) -> Ad:
        """What was measured of its GPUs, by HTCondor's names."""
        if self.gpu_memory_mb is None:
            return {}
        busy = {} if self.gpus is None else {"GPUsUsage": self.gpus, "GPUsAverageUsage": self.gpus}
        return {"GPUsMemoryUsage": self.gpu_memory_mb, **busy}


class RankFailure(Record):
    rank: int
    what: str  # follows "rank N on MACHINE ", as in "called MPI_Abort with code 3"
    stderr: str = ""  # its last lines
    # Both are set where the rank may have run elsewhere than the run that reports it.
    machine: str = ""
    node: int | None = None


class Exit(Record):
    """How a run's program ended. Exactly one of `code` and `signal` is set."""

    code: int | None = None
    signal: int | None = None
    used_mpi: bool = False  # its peers will end by themselves
    failure: RankFailure | None = None  # ends the whole gang, whatever `code` is


class Fault(Record):
    """Something that makes running the job again pointless until a person has looked."""

    code: int  # one of codes.Hold
    subcode: int
    message: str


class Stopped(Record):
    """How a run took the soft signal."""

    signal: int
    exit: Exit | None  # None: it was still running when its time was up, and was killed


class GangNode(Record):
    machine: str
    address: str  # the IP address by which that machine joined the pool
    ranks: int
    cpus: int
    network: str = ""  # equal for nodes to which one address means the same interface
    shared_memory: str = ""  # on one network, equal for nodes whose processes can share memory
    port: int = 0  # of node 0: a free TCP port on its host, if it has found one


class Hello(Message):
    address: str
    filesystem_domain: str
    submit_side: bool  # on the schedd's host, so it serves claims.SUBMIT_SIDE_SLOT
    runs: list[tuple[RunId, Claim | None]]  # every run not yet forgotten, and its claim if open
    network: str = ""  # these two are for `GangNode`
    shared_memory: str = ""
    release: str = ""


class RequestClaim(Message):
    claim: Claim
    job: Ad
    wants_port: bool = False  # it is for node 0 of a gang


class ClaimGranted(Message):
    claim: str
    slot: Ad  # the claimed slot's own ad; for a partitionable slot, the new dynamic one
    port: int = 0  # for `GangNode`


class ReleaseClaim(Message):
    """Gives back a claim that has no live run. Unknown claims are ignored."""

    claim: str


class ClaimClosed(Message):
    """The startd has refused a claim, or ended one that had no live run."""

    claim: str
    reason: str


class Activate(Message):
    """Start a run on a claim. The job's ad is `own` over `shared`, with `$$()` expanded."""

    run: RunId
    claim: str
    shared: Ad | None  # None: the same as for this claim's previous run
    own: Ad  # always has ProcId; in a gang also Node
    lease: float
    sandbox: bool  # transfer files and run in the scratch directory, rather than in Iwd
    gang: list[GangNode] | None = None  # by node number
    checkpoint: str | None = None  # the stored checkpoint to restore first
    guest: bool = False  # it works in another node's folder, from `FolderReady` on
    awaits_quiet: bool = False  # it takes files from its folder only after `FolderQuiet`
    refreshes: bool = False  # before its program starts again, it fetches the other folders' files
    awaits_outcome: bool = False  # it sends its output files only after a `GangOutcome` of success


class StopRun(Message):
    """End a run. A later, harsher mode overrides an earlier one.

    preempt: let it retire, then vacate. vacate: checkpoint if it can, soft signal, then SIGKILL
    after the vacate time. hold, remove: that soft signal and a short grace. finish: its gang is
    over, so stop it at once but bring its output home. kill: at once, and keep nothing.
    """

    run: RunId
    mode: StopMode
    cause: Cause | None = None


class SuspendRun(Message):
    """Suspends or continues a run, for a user or a gang. The machine's policy may also suspend."""

    run: RunId
    suspended: bool


class RequestCheckpoint(Message):
    run: RunId


class CheckpointSettled(Message):
    """Every part of this checkpoint is in, or it was given up. The run may go on."""

    run: RunId
    sequence: int
    committed: bool


class CheckpointsOver(Message):
    """A node of a gang that is being vacated has gone, so do not wait to make another."""

    run: RunId
    kill: bool = False  # its ranks never started, so the others can only wait for them in vain


class FolderReady(Message):
    """To a guest: the files are in the folder that it shares. In a sandbox, that is `scratch`."""

    run: RunId
    scratch: str
    serial: int  # it may start its program this many times


class FolderQuiet(Message):
    """The nodes that this run awaits have ended, or stand still at checkpoint `sequence`."""

    run: RunId
    sequence: int


class GangOutcome(Message):
    """Whether this attempt of the gang, taken as a whole, has succeeded."""

    run: RunId
    succeeded: bool


class ForgetRun(Message):
    """The run's end is committed, or the run is no longer wanted."""

    run: RunId


class PeekOutput(Question[bytes | None]):
    """Reads a sandbox's output, by way of the mover. The answer is None if the run is not live."""

    run: RunId
    stream: Literal["stdout", "stderr"]
    offset: int  # it counts what earlier attempts brought home too
    limit: int


class OpenSession(Question[None]):
    """Starts a session in a run, for a client. It is answered once the starter is calling it."""

    run: RunId
    token: str  # these three are as a job's ClientToken, ClientSocket and ClientStreams
    socket: str
    streams: list[str]
    command: list[bytes]  # none: a shell
    variables: dict[str, str]  # in addition to the job's


class InspectRun(Question[list[ProcessState]]):
    """Lists a run's ranks, and with `stacks` where its Python processes are."""

    run: RunId
    stacks: bool


class DrainMachine(Question[None]):
    """Begins or ends a drain, and is then answered. Jobs are vacated after their retirement."""

    draining: bool
    cause: Cause


class RunStarted(Message):
    """The program is running, its inputs in place."""

    run: RunId
    scratch: str
    bytes_received: Amount = 0
    serial: Amount = 1  # a node that awaits others reports each new start of its program too


class RunUsage(Message):
    run: RunId
    usage: Usage


class RunSuspended(Message):
    """The machine's own policy has suspended the run, or (no cause) no longer does."""

    run: RunId
    cause: Cause | None


class RunListening(Message):
    """Whether its program uses `minipool.checkpoint` now, and so would save when asked."""

    run: RunId
    active: bool


class RunEvicting(Message):
    """The machine has begun to vacate the run, so the rest of its gang must go too."""

    run: RunId
    cause: Cause


class RunExited(Message):
    """A gang's run has ended by itself, and is still bringing its output home."""

    run: RunId
    exit: Exit


class CheckpointStored(Message):
    """This run's part of a checkpoint is durable in the spool, or could not be stored.

    `sequence` counts from 1 in each attempt. The run stores no other, restarts no program and
    does not end by itself until `CheckpointSettled` or a kill.
    """

    run: RunId
    sequence: int
    platform: str  # the very value that its slot advertises
    size: Amount
    error: str | None = None
    absent: list[str] = []  # entries of TransferCheckpoint that this node of a gang lacks
    conflicts: str = ""  # from a gang's last part: the names that its nodes' files differ under


class RunEnded(Message):
    """All of the run's processes are gone. Kept by the execute side until `ForgetRun`.

    `evicted` is set if it was stopped before it ended by itself. `refusal` is set if the slot
    turned it down at launch. A `fault` may accompany an `exit`, as when an output is missing.
    """

    run: RunId
    exit: Exit | None
    usage: Usage
    claim_open: bool  # false: the startd has ended the claim too
    evicted: Cause | None = None
    fault: Fault | None = None
    refusal: str | None = None
    corrupt_checkpoint: str | None = None  # what was wrong with the one it was told to restore
    bytes_sent: Amount = 0
    stopped: Stopped | None = None
    absent: list[str] | None = None  # the entries of TransferOutput that a gang's node lacks


class Relay(Message):
    """From one run's starter to another's in the same gang. Opaque, and lost if a link is down."""

    source: RunId
    target: int  # node number
    payload: bytes


def checkpoint_name(attempt: int, sequence: int) -> str:
    return f"{attempt}-{sequence}"


GangOrder = CheckpointsOver | FolderReady | FolderQuiet | GangOutcome
RunOrder = SuspendRun | RequestCheckpoint | CheckpointSettled | GangOrder
ToStartd = (
    RunOrder
    | RequestClaim
    | ReleaseClaim
    | Activate
    | StopRun
    | ForgetRun
    | PeekOutput
    | OpenSession
    | InspectRun
    | DrainMachine
    | Relay
)
RunReport = (
    RunStarted
    | RunUsage
    | RunSuspended
    | RunListening
    | RunEvicting
    | RunExited
    | CheckpointStored
    | RunEnded
)
FromStartd = Hello | ClaimGranted | ClaimClosed | RunReport | Relay | Answer
