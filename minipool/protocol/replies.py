"""What each of `requests` is answered with.

Replies are plain maps, which the Python API and `--json` pass on as they are. A tuple arrives as
a list.
"""

from typing import Any, Literal, NotRequired, TypedDict, final

from minipool.protocol.message import Ad


class Submitted(TypedDict):
    cluster: int
    count: int


class WorkerRow(TypedDict):
    status: int
    attempts: int
    live: bool  # the last of those attempts is not over
    recalled: bool  # someone with a better right waits for its claim


class WorkerStates(TypedDict):
    jobs: list[WorkerRow | None]  # None for one that has left the queue
    others_wait: bool  # some other job is idle


class JobPage(TypedDict):
    shared: list[Ad]  # what the jobs of a cluster have in common
    jobs: list[tuple[int, Ad]]  # an index into `shared`, and the job's own attributes
    next: list[int] | None


class Counts(TypedDict):
    """How many jobs stand where. A gang counts as one job."""

    total: int
    idle: int
    running: int
    suspended: int
    held: int
    succeeded: int
    failed: int
    removed: int


class Progress(Counts):
    done: bool  # none is idle, running or suspended


class ClusterRow(Counts):
    cluster: int
    owner: str
    batch: str
    cmd: str
    submitted: float


class ExplainedRow(ClusterRow):
    reason: str  # why its first job that waits does so


class ClusterPage(TypedDict):
    clusters: list[ExplainedRow]
    next: int | None  # the `first` of the next page


class QueueSummary(TypedDict):
    clusters: int
    jobs: dict[str, int]  # by stage
    ended: dict[str, int]  # by stage, of those that were asked about
    events: dict[str, int]  # by kind, since the schedd started
    active: list[tuple[int, int]]  # the ids of some jobs that run or lately started


class Events(TypedDict):
    events: list[tuple[int, int | None, str, float]]  # cluster, proc (None for all), kind, time
    cursor: tuple[str, int]
    lost: bool  # events were missed, as after a restart: query again


class Outcome(TypedDict):
    changed: int
    unchanged: int
    why_not: str | None  # about one job that was not changed


class Output(TypedDict):
    data: bytes
    path: str | None  # where it is kept
    nodes: int  # how many files the job has
    live: bool  # whether more may come
    changed: NotRequired[bool]  # the file is no longer as the job left it
    more: NotRequired[bool]  # short `data` is not the end
    paths: NotRequired[list[str | None]]  # by node, in the answer for a file past the last


class Reason(TypedDict):
    code: str
    message: str
    machines: list[str]
    fix: NotRequired[str]
    change: NotRequired[dict[str, Any]]  # the fix as data
    expected_start: NotRequired[float]


class PastEvent(Reason):
    kind: str
    attempt: int
    time: float


class Reasons(TypedDict):
    reasons: list[Reason]


class Use(TypedDict):
    """What was used, beside what was asked for. None: not measured, or not the caller's to see."""

    seconds: float  # of running, summed over jobs and nodes
    cpus: float | None  # how many a node kept busy, on average
    requested_cpus: float
    cpu_seconds: float | None
    requested_cpu_seconds: float
    memory_mb: int | None  # the highest peak of any node
    requested_memory_mb: int | None  # the largest request, if any job named one
    gpus: float | None
    requested_gpus: float
    gpu_seconds: float | None
    requested_gpu_seconds: float
    gpu_memory_mb: int | None


class Sufficient(TypedDict):
    request_cpus: int
    request_memory: int  # MB
    jobs: int  # those that succeeded, for which it holds


class UsageRow(Use):
    name: str  # a job, cluster, user or machine
    jobs: int  # that have run
    sufficient: Sufficient | None  # these two are for a job or a cluster
    stopped_at_limit: int | None


class RunningNode(Use):
    job: str
    owner: str
    node: int | None  # in a gang
    machine: str
    has_ended: bool  # while others of its gang run on
    age_seconds: float  # of these figures
    cpus_now: float | None
    memory_now_mb: int | None


class UsageReport(TypedDict):
    by: str
    rows: list[UsageRow]
    running: list[RunningNode]


class Thread(TypedDict):
    name: str
    frames: list[tuple[str, int, str]]  # file, line and function, innermost first


RankState = Literal[
    "starting",
    "before_init",
    "initializing",
    "running",
    "finalizing",
    "finalized",
    "gone",
    "unknown",
]


class ProcessState(TypedDict):
    """A rank, or another process of a running job."""

    role: str  # "rank", "spawned rank", "node" of a parallel job, or "process"
    number: int  # of the rank or node, or else the pid
    state: RankState
    detail: NotRequired[str]  # how it ended, or why it has no stack
    is_child: NotRequired[bool]  # a further Python process of that rank
    threads: NotRequired[list[Thread]]  # the main one first
    machine: NotRequired[str]


@final
class JobExplanation(Reasons):
    job: str
    status: str
    evictions: list[PastEvent]
    story: list[PastEvent]
    usage: NotRequired[list[RunningNode]]  # these two are for a job that runs
    processes: NotRequired[list[ProcessState]]


@final
class MachineExplanation(Reasons):
    machine: str


class PoolState(TypedDict):
    name: str  # the schedd's
    user: str
    role: str
    ready: bool
    machines: list[str]  # those whose startds are linked


# "refused": it is trying to link, in a protocol that the head does not speak.
NodeState = Literal["connected", "away", "lost", "refused"]


class NodeRow(TypedDict):
    name: str
    state: NodeState
    address: str
    release: str
    last_contact: float  # 0 if there has been none
    jobs: int  # that run on it, or wait for it
    is_gone: bool  # it is not connected, and has had the time to reconnect


class Enrolment(TypedDict):
    name: str
    shared: bool  # whether root runs the pool
