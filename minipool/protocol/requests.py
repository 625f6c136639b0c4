"""What clients ask of the schedd and the collector. `Request[X]` is answered with an X.

Clients build these through `protocol.plain`. A job id is [cluster, proc], with proc None for a
whole cluster.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta

from minipool.protocol import replies
from minipool.protocol.ids import JobId
from minipool.protocol.message import Ad, Request
from minipool.protocol.wire import MAX_PAGE_JOBS, MAX_POLL_SECONDS, MAX_READ_BYTES, MAX_WORKERS

MAX_JOBS_PER_SUBMIT = 2_000_000
MAX_SUBMITS_AT_ONCE = 100
MAX_SEARCH_CHARACTERS = 200

PollSeconds = Annotated[float, Meta(ge=0, le=MAX_POLL_SECONDS)]
Offset = Annotated[int, Meta(ge=0, lt=2**62)]
Stage = Literal["idle", "running", "suspended", "held", "succeeded", "failed", "removed"]
Search = Annotated[str, Meta(max_length=MAX_SEARCH_CHARACTERS)]
Grouping = Literal["user", "cluster", "machine"]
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


class NewCluster(Request[int]):
    """Reserves a cluster number, for `$(Cluster)`; or `count` in a row, and gives the first."""

    count: Annotated[int, Meta(ge=1, le=MAX_SUBMITS_AT_ONCE)] = 1


class AbandonCluster(Request[None]):
    """The submit failed in the client; the number is reused if it is still the newest."""

    cluster: int


class Submit(Request[replies.Submitted | None]):
    """Queues a cluster. Answered after the commit, or with None if the number was taken meanwhile.

    A `token` that this user has submitted before gets that submit's answer and queues nothing.
    """

    cluster: Annotated[int, Meta(ge=1, lt=2**31)]
    token: Annotated[str, Meta(min_length=1, max_length=1024)]
    count: Annotated[int, Meta(ge=1, le=MAX_JOBS_PER_SUBMIT)]
    ad: Ad
    columns: dict[str, list[Any]] = {}


class SubmitMany(Request[list[replies.Submitted | None]]):
    """Queues clusters in one commit. One that is refused gets None: sent alone, it is told why."""

    submits: Annotated[list[Submit], Meta(max_length=MAX_SUBMITS_AT_ONCE)]


class Query(Request[replies.JobPage]):
    """Lists jobs, a page at a time.

    The queue comes in id order, history newest first. A page may be short or empty while "next"
    is set; pass that as `after`. With `story`, each own ad has "Story": its events, oldest first,
    as {"time", "kind", "attempt", "machines", "message", ...}. Another user's job comes without
    its arguments and environment. `stage` narrows the list, at little cost for the jobs passed
    over. `search` keeps the jobs that have each of its words in their owner, name or command line.
    A gang is listed as each of its procs, or with `gangs_once` as the first that is wanted.
    """

    history: bool = False
    ids: list[JobId] = []
    constraint: str | None = None
    attributes: Sequence[str] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_JOBS)] = MAX_PAGE_JOBS
    after: Sequence[Offset] | None = None
    story: bool = False
    stage: Stage | None = None
    search: Search = ""
    gangs_once: bool = False


class Totals(Request[list[replies.ClusterRow]]):
    """Sums up each cluster in the queue, at a cost that does not grow with its number of jobs."""


class Clusters(Request[replies.ClusterPage]):
    """A page of `Totals`. With `stage` or `search`, only clusters with such a job are listed."""

    first: Offset = 0  # 0 for the oldest or the newest
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_JOBS)] = MAX_PAGE_JOBS
    stage: Stage | None = None
    search: Search = ""
    newest_first: bool = False


class Census(Request[replies.QueueSummary]):
    """Sums up the whole queue, and the newest `ended` jobs of history."""

    ended: Annotated[int, Meta(ge=0, le=MAX_PAGE_JOBS)] = 0


class CountStatuses(Request[dict[str, int]]):
    """How many ads a `Query` of the whole queue would list, by the name of their JobStatus."""


class Wait(Request[replies.Progress]):
    """Waits until no job of these is idle, running or suspended, or for `timeout`."""

    ids: Annotated[list[JobId], Meta(min_length=1)]
    timeout: PollSeconds = 0


class Watch(Request[replies.Events]):
    """Waits until something has happened to any job since `cursor`; without one, not at all.

    Kinds: submitted, started, evicted, held, released, suspended, continued, checkpointed,
    requeued, succeeded, failed, removed.
    """

    cursor: tuple[str, int] | None = None
    timeout: PollSeconds = 0


class Workers(Request[replies.WorkerStates]):
    """Where an executor's jobs stand. Any of them that waits is removed once it stops asking."""

    ids: Annotated[list[JobId], Meta(max_length=MAX_WORKERS)]


class Act(Request[replies.Outcome]):
    """Removes, holds or otherwise acts on jobs.

    With no ids it covers all of the caller's jobs that match. Naming an id that never existed,
    or another user's job, is an error.
    """

    verb: Verb
    ids: list[JobId] = []
    constraint: str | None = None
    reason: Annotated[str, Meta(max_length=4096)] | None = None


class Edit(Request[replies.Outcome]):
    """Sets attributes of jobs, which are chosen as for `Act`."""

    attributes: Ad
    ids: list[JobId] = []
    constraint: str | None = None


class ReadOutput(Request[replies.Output]):
    """Reads part of a job's file. `node` picks among a gang's files; "log" is the user log."""

    job: JobId
    stream: Literal["stdout", "stderr", "log"]
    node: Offset = 0
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_READ_BYTES)] = MAX_READ_BYTES


class Exec(Request[int]):
    """Opens a session in a job of the caller's, or with a `token` used before, checks on it.

    The answer is the job's attempt, or 0 if its program has yet to start. `OpenSession` in
    `protocol.execution` describes the fields.
    """

    job: JobId
    token: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    node: Offset = 0
    attempt: Offset = 0  # 0 for whichever is running
    socket: Annotated[str, Meta(pattern=r"\A[^\x00]{0,4096}\Z")] = ""
    streams: list[str] = []
    command: list[bytes] = []
    variables: dict[str, str] = {}


class Why(Request[replies.JobExplanation]):
    """Explains where a job stands; for a cluster, its first job that waits.

    With `only_permanent`, just the reasons why no machine in the pool could ever run it.
    """

    job: JobId
    only_permanent: bool = False


class Inspect(Request[list[replies.ProcessState]]):
    """Asks a running job's nodes about its ranks. Only its owner may ask for `stacks`."""

    job: JobId
    stacks: bool = False


class ReportUsage(Request[replies.UsageReport]):
    """Sums up a job, a cluster or the caller's jobs. With no field set, lists those that run.

    By user it covers everyone, but of another's jobs only the requests and run times.
    """

    job: JobId | None = None
    since: Annotated[float, Meta(ge=-1e15, le=1e15)] | None = None
    by: Grouping | None = None


class WhyMachine(Request[replies.Reasons]):
    """Explains why a machine takes no jobs."""

    machine: str


class UserPrio(Request[list[Ad]]):
    """Lists the fair-share accounts. Only an administrator may change one."""

    submitter: str | None = None
    factor: Annotated[float, Meta(gt=0, le=1e30)] | None = None
    reset_usage: bool = False
    ceiling: Annotated[float, Meta(ge=-1, le=1e15)] | None = None  # -1 removes it


class Drain(Request[None]):
    """Empties a machine of jobs, or lets it take them again."""

    machine: str
    draining: bool = True


class Nodes(Request[list[replies.NodeRow]]):
    """Lists the nodes that have joined, as the schedd last knew them."""


class NodeLost(Request[int]):
    """Ends the runs on an unreachable node without waiting for leases. Gives the number of jobs."""

    machine: str


class AwaitGone(Request[None]):
    """For a host that wants this node's name: waits until the node is heard from, or is gone."""

    machine: Annotated[str, Meta(max_length=256)]


class Ping(Request[replies.PoolState]):
    """Waits until the negotiator and these machines are linked, or for `timeout`."""

    machines: list[str] = []
    timeout: PollSeconds = 0


class QueryAds(Request[list[Ad]]):
    """Lists the collector's ads of these types, cut down to `attributes` if given."""

    my_types: list[str]
    constraint: str | None = None
    attributes: Sequence[str] | None = None


class Enrol(Request[replies.Enrolment]):
    """Admits a public key, for the holder of a token.

    A node gets `name`, or unless `exact` that name with a number if it is taken. The name of a
    node that is gone is free, unless jobs wait for that node and it had another `address`.
    """

    public: Annotated[str, Meta(pattern=r"\A[!-}]{40}\Z")]
    name: Annotated[str, Meta(max_length=256)] = ""
    exact: bool = False
    address: Annotated[str, Meta(max_length=256)] = ""


CollectorRequest = QueryAds | Enrol
ScheddRequest = (
    NewCluster
    | AbandonCluster
    | Submit
    | SubmitMany
    | Query
    | Totals
    | Clusters
    | Census
    | CountStatuses
    | Wait
    | Watch
    | Workers
    | Act
    | Edit
    | ReadOutput
    | Exec
    | Why
    | Inspect
    | ReportUsage
    | WhyMachine
    | UserPrio
    | Drain
    | Nodes
    | NodeLost
    | AwaitGone
    | Ping
)
