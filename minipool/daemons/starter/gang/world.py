"""One node's ranks of one launch: spawning them, serving them PMI, and judging how they end."""

import os
import signal
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from minipool.daemons.starter.execution import exit_of
from minipool.daemons.starter.gang.rank_output import RankOutput
from minipool.daemons.starter.gang.singletons import SingletonCheck
from minipool.daemons.starter.job_server import JobConnection
from minipool.daemons.starter.process.pipes import PipeReader
from minipool.daemons.starter.process.spawn import CannotStart, Launch
from minipool.daemons.starter.process.system import descendants, send_signal
from minipool.mpi import environment, messages, mpich, openmpi_state, verdict
from minipool.mpi.layout import RankLayout
from minipool.mpi.pmi import PmiError, PmiServer, Stage
from minipool.mpi.spawn_request import SpawnRequest
from minipool.mpi.torch_group import group_variables
from minipool.protocol.execution import Exit, Fault
from minipool.protocol.replies import ProcessState, RankState
from minipool.system.host import part
from minipool.system.rights import rights_of
from minipool.wording import exit_phrase

if TYPE_CHECKING:
    from minipool.daemons.starter.gang.member import GangMember

# A failure that looks like the effect of another waits this long for its cause to be reported.
CAUSE_WAIT_SECONDS = 1.0
# A rank that may have finalized MPI before its bad exit leaves its peers this long to print.
PEER_OUTPUT_SECONDS = 0.4
# Spawned processes that their parent has done with get this long to exit.
CHILD_EXIT_SECONDS = 10.0
BARRIER_SECONDS = 1.0  # those of MPI_Init pass sooner, once every rank has called it


class Plan(NamedTuple):
    """What a world is to start, and where."""

    number: int
    layout: RankLayout
    launch: Launch  # its stdin is for the first rank here
    output: RankOutput
    strict: bool  # a bad exit is a failure even before MPI_Init
    root: "World | None" = None  # of spawned ranks: the world that they descend from


class World(ABC):
    """This node's ranks of one MPI_COMM_WORLD."""

    has_daemons = False  # as Open MPI has, in place of PMI

    def __init__(self, member: "GangMember", plan: Plan) -> None:
        self.member = member
        self.plan = plan
        self.local = plan.layout.ranks_on(member.node)
        self.pids: dict[int, int] = {}  # of living ranks
        self.children: dict[int, World] = {}  # of a root: its living descendants
        self.used_mpi = False
        self.started = False
        self.has_spawned = False
        self.done = False  # its end has been reported, or is no longer wanted
        self._loop = member.loop
        self._root = plan.root or self
        self._universe_size = self._root.plan.layout.universe_size
        self._exit: Exit | None = None  # of the ranks here, while their children still run
        self._tails: dict[int, Callable[[], bytes]] = {}
        self._sockets: dict[int, PipeReader] = {}  # for PMI
        self._codes: dict[int, int] = {}
        self._failed: set[int] = set()  # ranks whose failure has been judged
        self._singletons = SingletonCheck(self, under_pmi=not self.has_daemons)
        self._environment = environment.common_environment(
            plan.launch.environment, member.checkpoint_code
        )
        if plan.launch.container is None:  # which has its own way to this Python
            self._environment["MINIPOOL_PYTHON"] = sys.executable  # for the scripts and helpers
        self._environment["MINIPOOL_UNIVERSE_SIZE"] = str(self._universe_size)
        self.defaults: dict[int, dict[str, str]] = {}  # by rank: variables that the job may set
        if plan.root is None:
            head = member.gang.head if member.gang else ""
            self.defaults = group_variables(plan.layout, member.node, head, self._environment)

    @abstractmethod
    def start(self) -> None:
        """Starts the ranks, or raises CannotStart."""

    def conclude(self, exit: Exit, on_concluded: Callable[[Exit], None]) -> None:
        """On node 0, once every node has reported: the launcher's last word on `exit`."""
        on_concluded(exit)

    def on_message(self, message: messages.BetweenNodes) -> None:
        if isinstance(message, messages.SignalWorld):
            self.member.expect_deaths(message.number)
            self.member.execution.signal_each(self.all_pids(), message.number)
        elif isinstance(message, messages.OutputTaken):
            self.plan.output.taken(message.size)
        elif isinstance(message, messages.Named) and message.open_mpi == (not self.has_daemons):
            # Neither kind of world would ever hear from the other.
            self.report(verdict.failed(self.local.start, 1, verdict.MIXED_MPIS))

    def on_node_gone(self, node: int) -> None:  # noqa: B027 (its leader hears of it too)
        """That node's run has ended."""

    def all_pids(self) -> list[int]:
        return [pid for world in (self, *self.children.values()) for pid in world.pids.values()]

    def state_of(self, rank: int) -> ProcessState:
        """How far a rank here has come."""
        role = "spawned rank" if self.plan.root else "rank"
        found = ProcessState(role=role, number=rank, state="running")
        if (code := self._codes.get(rank)) is not None:
            exit = exit_of(code)
            found.update({"state": "gone", "detail": exit_phrase(exit.code, exit.signal)})
        elif rank not in self.pids:
            found["state"] = "gone" if self.done else "starting"
        else:
            found["state"] = self._living_state(rank)
        return found

    def on_stand_in(self, connection: JobConnection, request: messages.FromStandIn) -> None:
        """Serves a request from a stand-in, which only Open MPI has."""
        connection.close()

    def close_helpers(self) -> None:  # noqa: B027 (only Open MPI has any)
        """Ends the processes that serve its ranks."""

    def close(self) -> None:
        self.done = True
        send_signal([-pid for pid in self.pids.values()], signal.SIGKILL)
        for reader in self._sockets.values():
            reader.close()
        if self.plan.root is not None:
            self.plan.root._on_child_closed(self.plan.number)
            return
        for number, child in list(self.children.items()):
            self.member.worlds.pop(number, None)
            self.member.leaders.pop(number, None)
            child.close()
        self.plan.output.close()

    def spawn_rank(self, rank: int, variables: dict[str, str]) -> None:
        launch = self._launch_of(rank)
        variables = self.defaults.get(rank, {}) | variables | self._singletons.variables
        # Spawned ranks, and more ranks than CPUs, share all of the job's.
        if self.plan.root is None and len(cpus := launch.isolation.cpus) >= len(self.local):
            own = tuple(part(cpus, rank - self.local.start, len(self.local)))
            launch = replace(launch, isolation=replace(launch.isolation, cpus=own))
        ours, theirs = socket.socketpair()
        self._sockets[rank] = PipeReader(self._loop, ours.detach(), partial(self._on_pmi, rank))
        child_ends = [theirs.detach()]
        try:
            stdout, stderr, self._tails[rank] = self.plan.output.streams(child_ends)
            stdin = launch.streams[0] if rank == self.local.start else None
            streams, passed = (stdin, stdout, stderr), {"PMI_FD": child_ends[0]}
            self.pids[rank] = self.member.tree.spawn(
                replace(launch, environment=variables, streams=streams, passed=passed),
                lambda code: self._on_exit(rank, code),
                lambda fault: self.cannot_start(fault, rank),
            )
            if self.plan.number == messages.MAIN_WORLD:
                # Open MPI's ranks start late. One that missed the signal would wait for dead peers.
                for number in self.member.signals:
                    self.member.execution.signal_each([self.pids[rank]], number)
        except CannotStart as failure:
            if self.plan.root is None:
                raise
            self.cannot_start(failure.fault, rank)
        finally:
            for descriptor in child_ends:
                os.close(descriptor)

    def cannot_start(self, fault: Fault, rank: int | None = None) -> None:
        if self.plan.number == messages.MAIN_WORLD:
            self.member.execution.fail(fault)
        else:
            cause = fault.message.encode(errors="replace").decode()  # a name may be any bytes
            self.report(verdict.failed(rank or self.local.start, 127, f"did not start. {cause}"))

    def report(self, exit: Exit) -> None:
        if not self.done:
            self.done = True
            self.member.on_world_done(self, exit)

    def _launch_of(self, rank: int) -> Launch:
        return self.plan.launch

    def _report_after_children(self, exit: Exit) -> None:
        """Reports once spawned ranks have ended. After a bad exit they may never do so."""
        self._exit = exit
        if not self.children:
            self.report(exit)
        elif exit.code != 0:
            saving = self.member.saving_seconds if exit.signal else 0.0
            self._loop.after(saving or CHILD_EXIT_SECONDS, lambda: self.report(exit))

    def _on_child_closed(self, number: int) -> None:
        del self.children[number]
        if self._exit is not None and not self.children:
            self.report(self._exit)

    def _request_spawn(
        self,
        rank: int,
        programs: list[messages.Program],
        values: dict[bytes, bytes],
        stand_in: messages.StandIn | None = None,
    ) -> None:
        member, root, world = self.member, self._root.plan.number, self.plan.number
        folders = member.directory, os.path.dirname(sys.executable)
        member.send(
            0, messages.Spawn(root, member.node, world, rank, programs, values, *folders, stand_in)
        )

    def _stage(self, rank: int) -> Stage | None:
        return None

    def _living_state(self, rank: int) -> RankState:
        """Open MPI tells no launcher, so this reads its library's own record."""
        with rights_of(self.plan.launch.account):
            is_finalizing = any(map(openmpi_state.is_finalizing, descendants(self.pids[rank])))
        return "finalizing" if is_finalizing else "running"

    def _on_pmi(self, rank: int, data: bytes) -> None:
        """Handles what a rank writes to its PMI socket, as none does under Open MPI."""
        self.report(verdict.failed(rank, 1, verdict.WRONG_FOR_MPICH))

    def _on_rank_gone(self, rank: int, code: int) -> None:
        self._sockets[rank].drain()

    def _fail_rank(self, rank: int, found: verdict.Verdict) -> None:
        if rank in self._failed:
            return
        asked_for = found.exit.signal is None or found.exit.signal in self.member.signals
        if asked_for and (saving := self.member.saving_seconds):
            # It counts only if the other ranks here never end.
            self._loop.after(saving, lambda: self.report(found.exit))
            return
        self._failed.add(rank)
        if found.exit.failure and environment.is_shared_memory_full():
            found.exit.failure.what += verdict.FULL_SHARED_MEMORY
        if found.doubtful:
            self._loop.after(CAUSE_WAIT_SECONDS, lambda: self.report(found.exit))
        elif self._stage(rank) is None and found.exit.signal is None:
            self._loop.after(PEER_OUTPUT_SECONDS, lambda: self.report(found.exit))
        else:
            self.report(found.exit)

    def _on_exit(self, rank: int, code: int) -> None:
        del self.pids[rank]
        if self.done or self.member.execution.outcome is not None:
            return
        self._on_rank_gone(rank, code)
        self._codes[rank] = code
        stage, stderr = self._stage(rank), self._tails[rank]()
        lost = code != 0 and self.plan.root is not None  # nobody else would hear of that code
        excused = code == self.member.checkpoint_code
        if cause := self._singletons.cause(rank, code, stage, stderr):
            self.report(verdict.failed(rank, code, cause, stderr))
        elif not excused and (lost or verdict.has_failed(code, stage, self.plan.strict)):
            self._fail_rank(rank, verdict.judge_exit(rank, code, stage, stderr))
        elif not excused and stage == "new" and not self.member.saving_seconds:
            self.member.send(0, messages.Absent(self.plan.number, rank, verdict.last_lines(stderr)))
        if len(self._codes) == len(self.local) and not self._failed:
            codes = [self._codes[each] for each in self.local]
            exit = exit_of(verdict.combined_code(codes, self.member.checkpoint_code))
            exit.used_mpi = self.used_mpi
            self._report_after_children(exit)


class PmiWorld(World):
    """For MPICH and its family, and for programs that use no MPI at all."""

    def __init__(self, member: "GangMember", plan: Plan) -> None:
        super().__init__(member, plan)
        self._hosts = plan.layout.hosts()
        self._server = PmiServer(self, self.local, self._hosts, self._universe_size)
        self._last_heard = 0.0

    def start(self) -> None:
        inside = self.plan.launch.container is not None
        shared = (
            environment.pmi_defaults(self.plan.layout, self.member.node, inside) | self._environment
        )
        for rank in self.local:
            self.spawn_rank(rank, shared | environment.pmi_variables(self._hosts, rank))

    def on_message(self, message: messages.BetweenNodes) -> None:
        if isinstance(message, messages.BarrierOut):
            self._server.release(message.values)
        elif isinstance(message, messages.Named):
            self._server.name(message.name)
        elif isinstance(message, messages.PmiAnswer):
            self.reply(message.rank, b"cmd=%s\n" % message.answer)
        super().on_message(message)

    def close(self) -> None:
        super().close()
        for name in self._server.unfinished_names():
            mpich.remove_shared_memory(name)

    def reply(self, rank: int, line: bytes) -> None:
        self._sockets[rank].write(line)

    def on_initialised(self, rank: int) -> None:
        if not self.used_mpi:
            self.used_mpi = True
            self.member.send(0, messages.Initialised(self.plan.number))

    def skips_last_barrier(self, rank: int) -> bool:
        pid = self.pids.get(rank)
        return max(self._hosts) > 0 and pid is not None and mpich.deadlocks_in_finalize(pid)

    def on_barrier(self, values: dict[bytes, bytes]) -> None:
        self.member.send(0, messages.BarrierIn(self.plan.number, values))

    def on_abort(self, rank: int, code: int, message: str) -> None:
        self._fail_rank(rank, verdict.judge_abort(rank, code, message, self._tails[rank]()))

    def on_spawn(self, rank: int, request: SpawnRequest) -> None:
        if not any(program.count for program in request.programs):
            raise PmiError("called MPI_Comm_spawn for no process")
        self._request_spawn(rank, request.programs, request.values)

    def on_name(self, rank: int, command: bytes, service: bytes, port: bytes) -> None:
        self.member.send(0, messages.NameRequest(self.plan.number, rank, command, service, port))

    def _on_pmi(self, rank: int, data: bytes) -> None:
        self._last_heard = self._loop.timers.now
        try:
            self._server.feed(rank, data)
        except PmiError as error:
            self._sockets[rank].close()
            self.report(verdict.failed(rank, 1, str(error), self._tails[rank]()))

    def _stage(self, rank: int) -> Stage:
        return self._server.stage(rank)

    def _living_state(self, rank: int) -> RankState:
        """A barrier that lasts is taken for MPI_Finalize's. The schedd corrects that."""
        if (stage := self._stage(rank)) != "initialised":
            return "before_init" if stage == "new" else "finalized"
        if self._server.is_in_barrier(rank) and self._server.is_exchanging_keys:
            return "initializing"
        has_lasted = self._loop.timers.now - self._last_heard > BARRIER_SECONDS
        return "finalizing" if self._server.is_in_barrier(rank) and has_lasted else "running"


def start_or_report(world: World) -> None:
    world.started = True
    try:
        world.start()
    except CannotStart as failure:
        world.cannot_start(failure.fault)
