"""What clients ask of the schedd, and what each is answered with.

Clients send these as plain maps, so that a command need not import the typed layer. A job id is
[cluster, proc], with proc None for a whole cluster.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta

from minipool.protocol.ids import JobId
from minipool.protocol.message import Ad, Request
from minipool.protocol.wire import MAX_PAGE_JOBS, MAX_POLL_SECONDS, MAX_READ_BYTES

MAX_JOBS_PER_SUBMIT = 2_000_000
MAX_SUBMITS_AT_ONCE = 100

PollSeconds = Annotated[float, Meta(ge=0, le=MAX_POLL_SECONDS)]
Offset = Annotated[int, Meta(ge=0, lt=2**62)]
QueueStage = Literal["idle", "running", "suspended", "held"]
Verb = Literal[
    "remove",
    "hold",
    "release",
    "vacate",
    "vacate_fast",
    "suspend",
    "continue",
    "checkpoint",
    "discard_checkpoint",
]


class NewCluster(Request):
    """-> an unused cluster number, for `$(Cluster)`; or the first of `count` in a row."""

    count: Annotated[int, Meta(ge=1, le=MAX_SUBMITS_AT_ONCE)] = 1


class AbandonCluster(Request):
    """The submit failed in the client; the number is reused if it is still the newest."""

    cluster: int


class Submit(Request):
    """-> {"cluster", "count"} after the commit, or None if the number was taken meanwhile.

    A `token` that this user has submitted before gets that submit's answer and queues nothing.
    """

    cluster: Annotated[int, Meta(ge=1, lt=2**31)]
    token: Annotated[str, Meta(min_length=1, max_length=1024)]
    count: Annotated[int, Meta(ge=1, le=MAX_JOBS_PER_SUBMIT)]
    ad: Ad
    columns: dict[str, list[Any]] = {}


class SubmitMany(Request):
    """-> the answer to each, after one commit. One that is refused gets None: sent alone, it is
    told why."""

    submits: Annotated[list[Submit], Meta(max_length=MAX_SUBMITS_AT_ONCE)]


class Query(Request):
    """-> {"shared": [ad], "jobs": [[index into shared, own ad]], "next": cursor or None}.

    The queue comes in id order, history newest first. A page may be short or empty while "next"
    is set; pass that as `after`. With `story`, each own ad has "Story": its events, oldest first,
    as {"time", "kind", "attempt", "machines", "message", ...}. Another user's job comes without
    its arguments and environment. `stage` narrows the queue, at no cost for the jobs passed over.
    """

    history: bool = False
    ids: list[JobId] = []
    constraint: str | None = None
    attributes: list[str] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_JOBS)] = MAX_PAGE_JOBS
    after: list[Offset] | None = None
    story: bool = False
    stage: QueueStage | None = None


class Totals(Request):
    """-> per cluster in the queue, {"cluster", "owner", "batch", "cmd", "submitted", "total"} and
    the counts of `Wait`. Its cost does not grow with the number of jobs in a cluster."""


class Clusters(Request):
    """-> {"clusters": a page of `Totals`, "next": the `first` of the next page, or None}.

    Each row also has "reason": why its first job that waits does so. With `stage`, only the
    clusters that have such a job are listed.
    """

    first: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_JOBS)] = MAX_PAGE_JOBS
    stage: QueueStage | None = None


class Census(Request):
    """-> {"clusters": how many are queued, "jobs": counts by stage, "events": counts by `Watch`'s
    kinds since the schedd started, "active": the ids of some jobs that run or lately started}."""


class Wait(Request):
    """-> {"done", "total", "idle", "running", "suspended", "held", "succeeded", "failed",
    "removed"}, as soon as none is idle, running or suspended, or else after `timeout`."""

    ids: Annotated[list[JobId], Meta(min_length=1)]
    timeout: PollSeconds = 0


class Watch(Request):
    """-> {"events": [[cluster, proc, kind, time]], "cursor", "lost"}, once there is an event.

    Without a cursor it answers at once, with the present one. "lost" means that events were
    missed, as after a restart: query again. A proc of None stands for every job of a submit.
    Kinds: submitted, started, evicted, held, released, suspended, continued, checkpointed,
    requeued, succeeded, failed, removed.
    """

    cursor: tuple[str, int] | None = None
    timeout: PollSeconds = 0


class Act(Request):
    """-> {"changed": n, "unchanged": n, "why_not": text about one unchanged job, or None}.

    With no ids it covers all of the caller's jobs that match. Naming an id that never existed,
    or another user's job, is an error.
    """

    verb: Verb
    ids: list[JobId] = []
    constraint: str | None = None
    reason: Annotated[str, Meta(max_length=4096)] | None = None


class Edit(Request):
    """-> as `Act`."""

    attributes: Ad
    ids: list[JobId] = []
    constraint: str | None = None


class ReadOutput(Request):
    """-> {"data", "path": where it is kept or None, "nodes": how many files the job has, "live":
    whether more may come}. `node` picks among a gang's files; "log" is the user log.

    With "changed", the file is no longer as the job left it. With "more", short data is no end.
    """

    job: JobId
    stream: Literal["stdout", "stderr", "log"]
    node: Offset = 0
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_READ_BYTES)] = MAX_READ_BYTES


class Why(Request):
    """-> {"job", "status", "reasons", "evictions"}. For a cluster, its first job that waits.

    With `only_permanent`, just the reasons why no machine in the pool could ever run it.
    """

    job: JobId
    only_permanent: bool = False


class WhyMachine(Request):
    """-> {"reasons"}."""

    machine: str


class UserPrio(Request):
    """-> the accounts as ads. Only an administrator may change one."""

    submitter: str | None = None
    factor: Annotated[float, Meta(gt=0, le=1e30)] | None = None
    reset_usage: bool = False


class Drain(Request):
    """-> None."""

    machine: str
    draining: bool = True


class Ping(Request):
    """-> {"name", "user", "role", "ready", "machines"}, as soon as the negotiator and these
    machines' startds are linked, or else after `timeout`."""

    machines: list[str] = []
    timeout: PollSeconds = 0


ScheddRequest = (
    NewCluster
    | AbandonCluster
    | Submit
    | SubmitMany
    | Query
    | Totals
    | Clusters
    | Census
    | Wait
    | Watch
    | Act
    | Edit
    | ReadOutput
    | Why
    | WhyMachine
    | UserPrio
    | Drain
    | Ping
)
