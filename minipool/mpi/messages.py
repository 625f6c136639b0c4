"""What a gang's nodes say to node 0 and it to them, and what a job's helpers ask of their node.

A world is one launch of ranks. World 0 is the job's own program; `minipool mpiexec` makes others,
and MPI_Comm_spawn those with negative numbers.
"""

from minipool.protocol.execution import Exit
from minipool.protocol.message import Message, Record

MAIN_WORLD = 0


class Command(Record):
    """What to launch, as seen on node 0. Other nodes put their own run directory for `home`."""

    argv: list[str]
    directory: str
    changes: dict[str, str | None]  # to the job's environment; None unsets
    home: str


class StartWorld(Message):
    world: int
    ranks: list[int]  # by node
    cpus: int  # of a job that is not a gang
    command: Command
    mpirun: str | None  # Open MPI's, or None for PMI
    collective: bool  # wait for this node's own `minipool mpiexec`, however long it takes
    port: int = 0  # a free one on node 0


class Named(Message):
    """The world's name, which only one node can choose."""

    world: int
    name: str
    open_mpi: bool | None = None  # node 0's choice, where each node makes its own


class Initialised(Message):
    """A rank here has called MPI_Init."""

    world: int


class Absent(Message):
    """A rank here has exited without calling MPI_Init."""

    world: int
    rank: int
    stderr: str


class BarrierIn(Message):
    world: int
    values: dict[bytes, bytes]


class BarrierOut(Message):
    world: int
    values: dict[bytes, bytes]


class NodeDone(Message):
    """Every rank here has ended, or one has failed."""

    world: int
    exit: Exit


class StartDaemon(Message):
    """Starts Open MPI's daemon, with the shell command that would have been given to ssh."""

    world: int
    node: int
    command: str


class SignalWorld(Message):
    world: int
    number: int


class Output(Message):
    world: int
    node: int
    descriptor: int
    data: bytes


class OutputTaken(Message):
    world: int
    node: int
    size: int


class EndWorld(Message):
    """Kills whatever is left of a world. It is also the last message to a `minipool mpiexec`."""

    world: int
    code: int
    complaint: str = ""


class Mpiexec(Message):
    """Asks for a launch. On any node but 0, `minipool mpiexec` only waits for node 0's next."""

    argv: list[str]
    directory: str
    environment: dict[str, str]
    count: int | None  # None: one rank for each CPU
    cpus: int  # of a job that is not a gang
    collective: bool


class StartRank(Message):
    """Asks a rank's node to start it. It comes from the stand-in that Open MPI has started."""

    world: int
    rank: int
    variables: dict[str, str]


class RankExited(Message):
    """Tells a stand-in that its rank has exited with code 0, so that it may exit too."""

    world: int
    rank: int
    group: str = ""  # of a spawned process


class DaemonReady(Message):
    """Says that a host with no ranks can run Open MPI's daemon, for later spawns."""

    world: int
    node: int


class Program(Record):
    argv: list[bytes]
    count: int
    directory: bytes  # the `wdir` and `path` info keys, or empty
    path: bytes


class StandIn(Record):
    """What Open MPI has told the stand-in for one spawned process."""

    group: str  # names those of one call
    size: int
    variables: dict[str, str]


class StartChild(Message):
    """Asks for a spawned process to be started. It comes from that process's stand-in."""

    world: int
    rank: int
    program: Program
    stand_in: StandIn


class Spawn(Message):
    """Asks node 0 to place the processes of an MPI_Comm_spawn.

    Under PMI `node`, `world` and `rank` are the parent's. Open MPI does not name the parent:
    `node` is then the stand-in's, `world` the root, and `rank` the child's own.
    """

    root: int  # the world that they all descend from
    node: int
    world: int
    rank: int
    programs: list[Program]
    values: dict[bytes, bytes]  # PMI keys for the children
    home: str  # the run directory of `node`
    commands: str  # the folder of minipool's own Python there
    stand_in: StandIn | None = None


class StartChildren(Message):
    world: int
    ranks: list[int]  # by node
    request: Spawn


class EndChildren(Message):
    world: int


class NameRequest(Message):
    world: int
    rank: int
    command: bytes  # publish, lookup or unpublish
    service: bytes
    port: bytes


class PmiAnswer(Message):
    world: int
    rank: int
    answer: bytes


AboutSpawning = Spawn | StartChildren | EndChildren | NameRequest
ToLeader = Initialised | Absent | BarrierIn | NodeDone | Output
ForOpenMpi = StartDaemon | StartRank | RankExited | DaemonReady
ToWorld = Named | BarrierOut | SignalWorld | OutputTaken | PmiAnswer | ForOpenMpi


class Forward(Message):
    """Asks node 0 to pass a message on."""

    node: int
    message: ForOpenMpi


BetweenNodes = ToLeader | ToWorld | StartWorld | EndWorld | Forward | AboutSpawning
FromStandIn = StartRank | StartChild
FromHelper = Mpiexec | FromStandIn | StartDaemon | SignalWorld | OutputTaken
ToHelper = Output | EndWorld | RankExited
