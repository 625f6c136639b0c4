"""What the schedd stores. Fields are stored by position: add new ones last, with a default."""

from collections.abc import Iterable
from typing import Final

from minipool.protocol.claims import Cause, Claim
from minipool.protocol.codes import GANG_UNIVERSES
from minipool.protocol.execution import CheckpointStored, Exit, Fault, StopMode, Stopped, Usage
from minipool.protocol.message import Ad, Record
from minipool.protocol.replies import Counts


class Stage:
    """Where a job stands, as `wait` sees it. A job being removed runs until its processes end."""

    IDLE: Final = 0
    RUNNING: Final = 1
    SUSPENDED: Final = 2
    HELD: Final = 3
    SUCCEEDED: Final = 4
    FAILED: Final = 5
    REMOVED: Final = 6


STAGE_NAMES: Final = ("idle", "running", "suspended", "held", "succeeded", "failed", "removed")


def named_counts(counts: list[int]) -> Counts:
    """For a reply: the numbers of jobs by `Stage`, under the stages' names."""
    idle, running, suspended, held, succeeded, failed, removed = counts
    return Counts(
        total=sum(counts),
        idle=idle,
        running=running,
        suspended=suspended,
        held=held,
        succeeded=succeeded,
        failed=failed,
        removed=removed,
    )


class ClusterRecord(Record):
    """One submit. It never changes; a job that nothing has happened to has no other record."""

    id: int
    owner: str
    token: str
    submitted: float
    count: int
    ad: Ad
    columns: dict[str, list[object]]
    checkpoints_in_place: bool = False  # else jobs that checkpoint their files get sandboxes
    names_domain: bool = False  # it came with a FileSystemDomain, instead of taking the head's

    @property
    def is_gang(self) -> bool:
        """Whether it is a gang: one job, kept under proc 0, whose procs are its kinds of node."""
        return self.ad["JobUniverse"] in GANG_UNIVERSES

    def own_ad(self, proc: int, changes: Ad | None = None) -> Ad:
        """The attributes that one job has besides the shared ad's."""
        own: Ad = {"ProcId": proc}
        for name, column in self.columns.items():
            if (value := column[proc]) is not None:
                own[name] = value
        if changes:
            own |= changes
        return own


class RunRecord(Record):
    """One node of an attempt. Once that has begun, only the methods of `Attempt` change it."""

    claim: Claim
    slot: str  # the claimed slot's own Name
    proc: int
    sandbox: bool
    overlay: Ad  # attributes that differ for this node: $(Node), $$() and its checkpoint's platform
    started: bool = False
    over: bool = False
    interrupted: bool = False  # it did not get to end by itself
    exit: Exit | None = None
    usage: Usage | None = None
    suspended: Cause | None = None  # by its machine's policy
    stored: CheckpointStored | None = None
    listening: bool = False  # its program would save when asked
    stopped: Stopped | None = None
    guest_of: int | None = None  # the node whose folder it works in, unless that is its own
    scratch: str = ""  # of a gang's node, once it has started
    absent: list[str] | None = None  # as in `RunEnded`
    serial: int = 0  # as in `RunStarted`
    measured: float | None = None  # when `usage` came


class AttemptRecord(Record):
    """An `Attempt` as it is stored, with the data of all its states side by side."""

    number: int
    runs: list[RunRecord]
    began: float
    lease: float
    checkpoint: str | None  # the one that it restores
    executing_since: float | None = None  # when its first node started
    unsaved_since: float | None = None  # work since then is lost if it is evicted
    stop: StopMode | None = None
    cause: Cause | None = None
    fault: Fault | None = None
    corrupt_checkpoint: str | None = None
    deciding_node: int | None = None  # whose exit is the job's
    user_suspended: bool = False
    suspended_since: float | None = None
    settled: int = 0  # the last checkpoint sequence committed or given up
    committed: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    logged_memory_kb: int = 0
    private: list[str] = []  # as in `Grant`


def folders_of(runs: list[RunRecord]) -> list[int]:
    """By node, the node whose folder it works in."""
    return [node if run.guest_of is None else run.guest_of for node, run in enumerate(runs)]


def machines_of(runs: Iterable[RunRecord]) -> list[str]:
    return list({run.claim.machine: None for run in runs})


class Checkpoint(Record):
    name: str
    platforms: list[str]  # by node
    sandboxes: list[bool] = []  # by node; empty if that is not known
    folders: list[int] = []  # as `folders_of` gives them; empty if each node had its own
    mergeable: bool = False  # no two folders held different files of one name


class JobEvent(Record):
    """One line of a job's story."""

    time: float
    kind: str
    attempt: int
    machines: list[str]
    message: str = ""
    code: str = ""
    fix: str = ""


class Span(Record):
    """A job's own part of a file that it appends to."""

    start: int
    end: int  # the file's length when its latest attempt began, or once that is over, ended
    digest: int  # of the last bytes before `end`


class NodeUse(Record):
    """What one node of a job has used on one machine: in an attempt, or in many taken together."""

    node: int
    proc: int
    machine: str
    began: float
    ended: float
    seconds: float  # of running, between those two. Never 0
    usage: Usage


class JobRecord(Record):
    """What has happened to a job. Only the methods of `Job` change it."""

    changes: Ad = {}
    attempts: int = 0
    attempt: AttemptRecord | None = None
    checkpoints: list[Checkpoint] = []  # the previous one, then the latest
    story: list[JobEvent] = []
    last_ended: float | None = None  # its latest attempt, unless that completed it
    spans: dict[str, Span] | None = None  # by path, with output_mode = append
    unlogged: int = 0  # of a cluster's first job: how many of its last have no submit event yet
    uses: list[NodeUse] | None = None  # of past attempts, unless its attributes say it all
