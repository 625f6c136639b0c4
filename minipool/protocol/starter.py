"""Between a startd, which decides, and its starter, which does.

Starting or re-attaching is one call, `minipool.system.starter_link.StarterLink(home, machine,
boottime)`. When that link closes, make another. The first message on every link is `Attached`;
then, for each run, come the latest report of every kind, in the order in which they were made;
then `Synced`. A run that `Attached` omits has no living process. What a dead startd had sent is
either applied whole, batch by batch and before the replay, or lost.

A run exists from `Prepare`, or a `Spawn` with a `setup`, until `Forget`. Messages about unknown
runs are ignored, and all but `Dump` are safe to repeat. Each `Spawn` gets `Spawned` and later
`Ended`, or `Ended` alone. Times are on the shared clock,
`minipool.system.starter_link.lease_clock`.
"""

from typing import Literal, NamedTuple

from minipool.protocol.execution import Exit, Fault, GangNode, InspectRun, Relay, Usage
from minipool.protocol.ids import RunId
from minipool.protocol.isolation import Isolation
from minipool.protocol.message import Answer, Message, Question, Record, Synced

MAX_JOB_MESSAGE_BYTES = 64 * 1024
MAX_JOB_TOPICS = 4096  # for each run
# A job finds its number of CPUs in these.
THREAD_VARIABLES = (
    "CUBACORES",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PYTHON_CPU_COUNT",
    "RAYON_NUM_THREADS",
    "ROOT_MAX_THREADS",
    "TF_LOOP_PARALLEL_ITERATIONS",
    "TF_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
SAVING_SECONDS = 600.0  # to act on a signal that no kill follows


class RunPaths(NamedTuple):
    """A run's private directory. It and `scratch` belong to the run's account, with mode 0700."""

    directory: str  # the startd may keep files of its own here, such as captured output
    scratch: str  # for _CONDOR_SCRATCH_DIR; empty at first
    job_ad: str  # for _CONDOR_JOB_AD
    machine_ad: str  # for _CONDOR_MACHINE_AD


def run_paths(node_directory: str, run: RunId) -> RunPaths:
    top = f"{node_directory}/execute/{run}"
    return RunPaths(top, f"{top}/scratch", f"{top}/job.ad", f"{top}/machine.ad")


class Setup(Record):
    memo: bytes  # the startd's own, given back in `Attached`
    lease_until: float
    job_ad: str
    machine_ad: str
    isolation: Isolation = Isolation()


class Gang(Record):
    """Makes the program `nodes[run.node].ranks` processes, each with the MPI variables it needs.

    With `mpi` (that universe) a rank that exits badly is a failure, and only rank 0 gets stdin.
    Without it (`parallel`) that holds only once a process has initialised MPI, every node gets
    its stdin, and `minipool mpiexec` works. Pass `Relay` on both ways, unread, and in to the
    starter even before the run is prepared. A node that exits with 0 and has not used MPI ends
    only when node 0 does, since `minipool mpiexec` may still need its slot.
    """

    nodes: list[GangNode]
    mpi: bool
    flavor: str | None = None  # the job's MpiFlavor: "mpich", "openmpi", or else detect it
    head: str = ""  # the address at which this node reaches the head


class Client(Record):
    """Who waits for the program, and has its standard streams. See `minipool.transfer.streams`."""

    token: bytes
    socket: str
    direct: bool  # the socket is the client's own, and not the mover's
    stdin: bool
    merged: bool  # one pipe is both stdout and stderr
    terminal: bool = False  # all three are one pseudo-terminal


class Command(Record, frozen=True, tag=True):  # type: ignore[misc]  # msgspec allows it
    """A launch of any program."""


class UnderCriu(Record, tag=True):
    """A launch that can be dumped, for universe = standard."""

    command: str  # the one that `ProbeCriu` approved
    restore_from: str | None = None  # go on from this `Dump` instead of starting


class Container(Record):
    """The image that all of a program's processes run in.

    The program's `executable` may then be a name for the image's PATH, or empty for the image's own
    command.
    """

    runtime: str  # the SINGULARITY setting
    image: str  # the full path of a file or folder, or a name such as docker://debian
    cache_scope: str  # runs share an unpacked image only if they agree on this
    cache_size: int
    own_variables: list[str]  # those of the program's that override the image's
    folders: list[str]  # to mount, besides the run's own
    target: str = ""  # where the program's directory is seen inside, if not at its own path
    brings_program: bool = False  # the executable is no part of the image
    keeps_entry_point: bool = False  # the command line is only the entry point's arguments
    gpus: bool = False
    network: bool = True


class Program(Record):
    """What to run. Paths are absolute or relative to `directory`; a stream of None is /dev/null.

    The starter adds to `environment` only MPI's variables and those of the job channel, and
    gives a TMPDIR that is the scratch directory a shorter name if it needs one.
    """

    executable: str  # PATH is not searched
    argv: list[str]  # with argv[0]
    environment: dict[str, str]
    directory: str
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    append: bool = False  # else truncate. Gangs, and spawns after the first, always append
    gang: Gang | None = None
    kind: Command | UnderCriu = Command()
    checkpoint_exit_code: int | None = None  # a rank that exits with it has not failed
    client: Client | None = None  # in place of `stdin`, `stdout` and `stderr`
    transferred: bool = False  # the mover may have left a link to the node's own `executable`
    container: Container | None = None


class Prepare(Message):
    """Make the run's directory. Answered with `Prepared`, or `Ended` with a fault."""

    run: RunId
    setup: Setup


class Spawn(Message):
    """Start the program. After `Ended`, a higher `serial` starts it again in the same directory.

    Every node of a gang must use the same serials. A serial already seen is ignored.
    """

    run: RunId
    program: Program
    setup: Setup | None = None  # prepare first, with no `Prepared`
    serial: int = 1


class SetMemo(Message):
    run: RunId
    memo: bytes


class Renew(Message):
    """Extends runs' leases. One that has ended stays ended, and none is shortened."""

    leases: list[tuple[RunId, float]]


class Signal(Message):
    """Signals the main process (each rank's, in a gang), or with `tree` every process.

    Those that such a process leaves when it ends get the signal too, and its end waits for theirs.
    For some minutes after it, a rank that exits or dies of it is no failure: peers may be saving.
    """

    run: RunId
    number: int
    tree: bool = False
    seconds: float = SAVING_SECONDS  # how long they have to act on it
    stops: bool = False  # a program that has yet to start need not start


class Suspend(Message):
    """Stops or continues the whole tree. A stopped process acts on no signal but a kill."""

    run: RunId
    suspended: bool


class Kill(Message):
    """SIGKILL the whole tree. A run that is only prepared gets an `Ended` too, with no exit."""

    run: RunId


class Forget(Message):
    """Drop the run, its reports and its directory, killing whatever is left. No reply."""

    run: RunId


class ToJob(Message):
    """A note for every process on the run's job channel (`minipool.system.job_client`).

    A process that connects later gets the latest of each topic. A new spawn starts with none.
    """

    run: RunId
    topic: str
    payload: bytes


class ProbeCriu(Message):
    """Dump and restore a small process with this command, found on PATH if it has no slash."""

    command: str
    limits: bool = False  # also try cgroups, and from now on send `LimitsProbed`


class Dump(Message):
    """Write an image of a run spawned `UnderCriu`, and a copy of its scratch directory.

    `directory` is made afresh and holds only plain files. Answered with `Dumped`; with `stop`, a
    good dump then ends the run, as `Kill` does. Restoring needs nothing but that directory.
    """

    run: RunId
    directory: str
    stop: bool


class StartSession(Question[None]):
    """Runs a command beside a run's program. A token that it has seen starts nothing."""

    run: RunId
    client: Client
    command: list[bytes]
    variables: dict[str, str]


class Quit(Message):
    """Kill every run, remove every directory, and exit. The link then closes."""


class Attached(Message):
    pid: int
    runs: list[tuple[RunId, bytes]]  # with their memos


class Prepared(Message):
    run: RunId


class Spawned(Message):
    run: RunId
    serial: int
    pid: int  # of the first rank in a gang; 0 under Open MPI, whose ranks start a moment later


class Measured(Message):
    """A run's usage, about once a second. CPU and peaks cover all of its spawns."""

    run: RunId
    usage: Usage


class Ended(Message):
    """Every process of this spawn is gone. `exit` is None if the program never ran.

    `stopped` says that the starter killed it, or would not start it, before it ended by itself:
    for `Kill`, for its lease, or at `memory_limit_kb`. With `bad_image`, `restore_from` failed.
    """

    run: RunId
    serial: int  # 0 if it was never spawned
    exit: Exit | None
    usage: Usage
    fault: Fault | None = None
    stopped: Literal["kill", "lease", "memory"] | None = None
    bad_image: str | None = None
    signals: tuple[int, ...] = ()  # each `Signal` that reached it before it ended by itself


class FromJob(Message):
    """Replayed by topic, so ranks that must each be heard use a topic each."""

    run: RunId
    topic: str
    payload: bytes


class CriuProbed(Message):
    problem: str | None  # in plain words, for CRIUProblem


class LimitsProbed(Message):
    enforced: list[str]  # of "memory", "processes" and "cpu"
    problem: str | None  # why the others are not


class Dumped(Message):
    run: RunId
    directory: str
    error: str | None = None  # the program then runs on


# About a run whose program is running. Each gets an `Answer`, which is not replayed.
RunQuestion = StartSession | InspectRun
ToStarter = (
    RunQuestion
    | Prepare
    | Spawn
    | SetMemo
    | Renew
    | Signal
    | Suspend
    | Kill
    | Forget
    | ToJob
    | ProbeCriu
    | Dump
    | Quit
    | Relay
)
FromStarter = (
    Attached
    | Synced
    | Prepared
    | Spawned
    | Measured
    | Ended
    | FromJob
    | CriuProbed
    | LimitsProbed
    | Dumped
    | Answer
    | Relay
)
