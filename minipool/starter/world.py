"""One node's ranks of one launch: spawning them, serving them PMI, and judging how they end."""

import os
import signal
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from minipool.mpi import environment, messages, mpich, verdict
from minipool.mpi.layout import Layout
from minipool.mpi.pmi import PmiError, PmiServer, Stage
from minipool.protocol.execution import Exit, Fault
from minipool.starter.execution import exit_of
from minipool.starter.job_server import JobConnection
from minipool.starter.lone_ranks import LoneRankCheck
from minipool.starter.pipes import Inlet
from minipool.starter.rank_output import RankOutput
from minipool.starter.spawn import CannotStart, Launch
from minipool.starter.tree import send_signal

if TYPE_CHECKING:
    from minipool.starter.member import GangMember

# A failure that looks like the effect of another waits this long for its cause to be reported.
DOUBT_SECONDS = 1.0
# A rank that may have finalized MPI before its bad exit leaves its peers this long to print.
LAST_WORDS_SECONDS = 0.4


class Plan(NamedTuple):
    number: int
    layout: Layout
    launch: Launch  # its stdin is for the first rank here
    output: RankOutput
    strict: bool  # a bad exit is a failure even before MPI_Init


class World(ABC):
    has_daemons = False  # as Open MPI has, in place of PMI

    def __init__(self, member: "GangMember", plan: Plan) -> None:
        self.member = member
        self.plan = plan
        self.local = plan.layout.ranks_on(member.node)
        self.pids: dict[int, int] = {}  # of living ranks
        self.used_mpi = False
        self.done = False  # its end has been reported, or is no longer wanted
        self._loop = member.loop
        self._tails: dict[int, Callable[[], bytes]] = {}
        self._sockets: dict[int, Inlet] = {}  # for PMI
        self._codes: dict[int, int] = {}
        self._condemned: set[int] = set()  # ranks whose failure has been judged
        self._lone_ranks = LoneRankCheck(self, under_pmi=not self.has_daemons)
        self._environment = environment.common_environment(
            plan.launch.environment, member.checkpoint_code
        )

    @abstractmethod
    def start(self) -> None:
        """Raises CannotStart."""

    def conclude(self, exit: Exit, on_concluded: Callable[[Exit], None]) -> None:
        """On node 0, once every node has reported: the launcher's last word on `exit`."""
        on_concluded(exit)

    def on_message(self, message: messages.BetweenNodes) -> None:
        if isinstance(message, messages.SignalWorld):
            self.member.expect_deaths(message.number)
            self.member.execution.signal_each(self.pids.values(), message.number)
        elif isinstance(message, messages.OutputTaken):
            self.plan.output.taken(message.size)

    def on_stand_in(self, connection: JobConnection, request: messages.StartRank) -> None:
        """Only Open MPI's stand-ins ask for this."""
        connection.close()

    def close(self) -> None:
        self.done = True
        send_signal([-pid for pid in self.pids.values()], signal.SIGKILL)
        self.plan.output.close()
        for inlet in self._sockets.values():
            inlet.close()

    def spawn_rank(self, rank: int, variables: dict[str, str]) -> None:
        launch, variables = self.plan.launch, variables | self._lone_ranks.variables
        ours, theirs = socket.socketpair()
        self._sockets[rank] = Inlet(self._loop, ours.detach(), lambda got: self._on_pmi(rank, got))
        lent = [theirs.detach()]
        try:
            stdout, stderr, self._tails[rank] = self.plan.output.streams(lent)
            stdin = launch.streams[0] if rank == self.local.start else None
            streams, passed = (stdin, stdout, stderr), {"PMI_FD": lent[0]}
            self.pids[rank] = self.member.execution.spawn(
                replace(launch, environment=variables, streams=streams, passed=passed),
                lambda code: self._on_exit(rank, code),
                self.cannot_start,
            )
        finally:
            for descriptor in lent:
                os.close(descriptor)

    def cannot_start(self, fault: Fault) -> None:
        if self.plan.number == messages.MAIN_WORLD:
            self.member.execution.fail(fault)
        else:
            self.report(verdict.failed(self.local.start, 127, f"did not start. {fault.message}"))

    def report(self, exit: Exit) -> None:
        if not self.done:
            self.done = True
            self.member.on_world_done(self, exit)

    def _stage(self, rank: int) -> Stage | None:
        return None

    @abstractmethod
    def _on_pmi(self, rank: int, data: bytes) -> None:
        """A rank has written to its PMI socket."""

    def _on_rank_gone(self, rank: int, code: int) -> None:
        self._sockets[rank].drain()

    def _condemn(self, rank: int, found: verdict.Verdict) -> None:
        if rank in self._condemned:
            return
        asked_for = found.exit.signal is None or found.exit.signal in self.member.signals
        if asked_for and (saving := self.member.saving_seconds):
            # It counts only if the other ranks here never end.
            self._loop.after(saving, lambda: self.report(found.exit))
            return
        self._condemned.add(rank)
        if found.doubtful:
            self._loop.after(DOUBT_SECONDS, lambda: self.report(found.exit))
        elif self._stage(rank) is None and found.exit.signal is None:
            self._loop.after(LAST_WORDS_SECONDS, lambda: self.report(found.exit))
        else:
            self.report(found.exit)

    def _on_exit(self, rank: int, code: int) -> None:
        del self.pids[rank]
        if self.done or self.member.execution.outcome is not None:
            return
        self._on_rank_gone(rank, code)
        self._codes[rank] = code
        stage, stderr = self._stage(rank), self._tails[rank]()
        excused = code == self.member.checkpoint_code
        if cause := self._lone_ranks.cause(rank, code, stage, stderr):
            self.report(verdict.failed(rank, code, cause))
        elif not excused and verdict.has_failed(code, stage, self.plan.strict):
            self._condemn(rank, verdict.judge_exit(rank, code, stage, stderr))
        elif not excused and stage == "new" and not self.member.saving_seconds:
            self.member.tell(0, messages.Absent(self.plan.number, rank, verdict.last_lines(stderr)))
        if len(self._codes) == len(self.local) and not self._condemned:
            codes = [self._codes[each] for each in self.local]
            exit = exit_of(verdict.combined_code(codes, self.member.checkpoint_code))
            exit.used_mpi = self.used_mpi
            self.report(exit)


class PmiWorld(World):
    """For MPICH and its family, and for programs that use no MPI at all."""

    def __init__(self, member: "GangMember", plan: Plan) -> None:
        super().__init__(member, plan)
        self._hosts = plan.layout.hosts()
        self._server = PmiServer(self, self.local, self._hosts)

    def start(self) -> None:
        shared = environment.pmi_defaults(self.plan.layout, self.member.node) | self._environment
        for rank in self.local:
            self.spawn_rank(rank, shared | environment.pmi_variables(self._hosts, rank))

    def on_message(self, message: messages.BetweenNodes) -> None:
        if isinstance(message, messages.BarrierOut):
            self._server.release(message.values)
        elif isinstance(message, messages.Named):
            self._server.name(message.name)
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
            self.member.tell(0, messages.Initialised(self.plan.number))

    def skips_last_barrier(self, rank: int) -> bool:
        pid = self.pids.get(rank)
        return max(self._hosts) > 0 and pid is not None and mpich.deadlocks_in_finalize(pid)

    def on_barrier(self, values: dict[bytes, bytes]) -> None:
        self.member.tell(0, messages.BarrierIn(self.plan.number, values))

    def on_abort(self, rank: int, code: int, message: str) -> None:
        self._condemn(rank, verdict.judge_abort(rank, code, message, self._tails[rank]()))

    def _on_pmi(self, rank: int, data: bytes) -> None:
        try:
            self._server.feed(rank, data)
        except PmiError as error:
            self._sockets[rank].close()
            self.report(verdict.failed(rank, 1, str(error), self._tails[rank]()))

    def _stage(self, rank: int) -> Stage:
        return self._server.stage(rank)


def start_or_report(world: World) -> None:
    try:
        world.start()
    except CannotStart as failure:
        world.cannot_start(failure.fault)
