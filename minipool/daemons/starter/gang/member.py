"""A run's part in its gang: its worlds of ranks, and its messages to and from the other nodes."""

import math
import os
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from minipool.daemons.starter.container.looking import as_job
from minipool.daemons.starter.execution import Execution, ProcessResult
from minipool.daemons.starter.gang.launches import Launches
from minipool.daemons.starter.gang.openmpi_world import OpenMpiWorld
from minipool.daemons.starter.gang.spawns import Spawns
from minipool.daemons.starter.gang.world import Plan, PmiWorld, World
from minipool.daemons.starter.job_server import JobConnection
from minipool.daemons.starter.process.spawn import CannotStart, Launch
from minipool.daemons.starter.process.tracker import name_prefix
from minipool.mpi import flavor, messages, openmpi
from minipool.mpi.layout import RankLayout
from minipool.mpi.leader import Leader
from minipool.mpi.messages import MAIN_WORLD
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Exit, Fault, GangNode
from minipool.protocol.starter import SAVING_SECONDS

MAX_SILENCE_SECONDS = 600.0  # of silence from node 0, after which a finished node stops waiting

_decode_request = msgspec.msgpack.Decoder(messages.FromHelper).decode


class GangMember:
    """This node's part in a gang. A serial job gets one when it calls `minipool mpiexec`."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.loop = execution.loop
        self.tree = execution.tree
        self.node = execution.run.node
        self.directory = execution.prepared.paths.directory
        self.gang = execution.program.gang
        self.nodes = self.gang.nodes if self.gang else [GangNode("", "127.0.0.1", 1, 1)]
        self.temporary_prefix = name_prefix(execution.services.tracker.starter_id)
        self.checkpoint_code = execution.program.checkpoint_exit_code
        self.result: Exit | None = None  # of the main world here, while the run is kept alive
        self.worlds: dict[int, World] = {}
        self.leaders: dict[int, Leader] = {}
        self.gone: set[int] = set()
        self.signals: set[int] = set()
        self._signalled = -math.inf
        self._launches = Launches(self)
        self._spawns = Spawns(self)
        self._gang_link = execution.services.gang_links.open(
            execution.run, execution.serial, len(self.nodes), self._on_message, self._on_node_gone
        )

    @property
    def saving_seconds(self) -> float:
        """For how much longer ranks may be saving their work after a soft signal."""
        return max(0.0, self._signalled + SAVING_SECONDS - self.loop.timers.now)

    def expect_deaths(self, signal: int) -> None:
        self._signalled = self.loop.timers.now
        self.signals.add(signal)

    def start(self) -> None:
        assert self.gang is not None
        layout = RankLayout(self.nodes, [node.ranks for node in self.nodes])
        launch = self.execution.launch
        if self.gang.mpi and self.node:
            launch = replace(launch, streams=(None, *launch.streams[1:]))
        mpirun = self.choose_mpirun(launch, all_mpi=self.gang.mpi)
        output = self.execution.open_output()
        strict = self.gang.mpi or mpirun is not None
        world = self.make_world(Plan(MAIN_WORLD, layout, launch, output, strict), mpirun)
        if self.node == 0:
            self.lead(MAIN_WORLD, layout, self._on_main_result)
        world.started = True
        world.start()
        self.execution.started(next(iter(world.pids.values()), 0))

    def choose_mpirun(self, launch: Launch, all_mpi: bool) -> str | None:
        """Open MPI's mpirun, or None for PMI. Unless `all_mpi`, it may be a set-up script."""
        stated = self.gang.flavor if self.gang else None

        def look() -> str | None:
            command = launch.executable, launch.argv[1:], launch.directory, launch.environment
            found = flavor.detect(*command)
            if found is None and all_mpi:
                found = flavor.behind_wrapper(*command)
                if found and not found.certain and RankLayout(self.nodes, []).spans_hosts():
                    found = None  # the other hosts may lack that MPI, and the job may need none
            uses = found.flavor if found and (all_mpi or found.certain) else None
            if stated in ("mpich", "openmpi") and (all_mpi or uses):
                uses = "openmpi" if stated == "openmpi" else "mpich"
            if uses != "openmpi":
                return None
            own = found if found and found.flavor == uses else None
            return openmpi.find_mpirun(own, launch.environment) or ""

        if (mpirun := as_job(launch, look, reads_programs=True)) != "":
            return mpirun
        reason = "it needs Open MPI, whose mpirun is neither beside its library nor on its PATH"
        raise CannotStart(Fault(Hold.CANNOT_START, 2, f"Cannot launch {launch.argv[0]}: {reason}"))

    def make_world(self, plan: Plan, mpirun: str | None) -> World:
        world = PmiWorld(self, plan) if mpirun is None else OpenMpiWorld(self, plan, mpirun)
        self.worlds[plan.number] = world
        return world

    def lead(self, world: int, layout: RankLayout, on_result: Callable[[Exit], None]) -> Leader:
        leader = self.leaders[world] = Leader(layout, self.send, on_result)
        open_mpi = self.worlds[world].has_daemons if world == MAIN_WORLD else None
        named = messages.Named(world, f"minipool_{os.urandom(8).hex()}", open_mpi)
        for node in layout.busy_nodes():
            self.send(node, named)
        return leader

    def main_pids(self) -> list[int]:
        return self.worlds[MAIN_WORLD].all_pids()

    def send(self, node: int, message: messages.BetweenNodes) -> None:
        self._gang_link.send(node, message)

    def broadcast(self, message: messages.BetweenNodes) -> None:
        for node in range(len(self.nodes)):
            self.send(node, message)

    def on_request(self, connection: JobConnection, payload: bytes) -> None:
        try:
            request = _decode_request(payload)
        except msgspec.DecodeError:
            connection.close()
            return
        match request:
            case messages.Mpiexec():
                self._launches.on_mpiexec(connection, request)
            case messages.StartRank(number) | messages.StartChild(number) if number in self.worlds:
                self.worlds[number].on_stand_in(connection, request)
            case messages.StartDaemon(_, node) | messages.OutputTaken(_, node) if (
                self.node == 0 and 0 <= node < len(self.nodes)
            ):
                self.send(node, request)
            case messages.SignalWorld(_, number):
                self._launches.on_signal(connection, number)
            case _:
                pass  # it names no world or node of this gang

    def on_world_done(self, world: World, exit: Exit) -> None:
        self.send(0, messages.NodeDone(world.plan.number, exit))
        if world.plan.number != MAIN_WORLD:
            return
        if exit.failure is not None:
            self._end(exit)
            return
        self.result = self._launches.explain(exit)
        self._launches.start_those_due()
        # Open MPI's daemons must outlive the ranks, and a script on node 0 may yet need this slot.
        spare_slot = self.node and not world.plan.strict and exit.code == 0 and not exit.used_mpi
        saving = self.node and self.saving_seconds and len(self.worlds) > 1  # node 0's ranks
        daemons = any(each.has_daemons for each in self.worlds.values())
        if 0 in self.gone or not (spare_slot or saving or daemons):
            self._end(self.result)
        elif self.node:
            self._end_after_silence()

    def close_helpers(self) -> None:
        for world in self.worlds.values():
            world.close_helpers()

    def close(self) -> None:
        for world in list(self.worlds.values()):
            if world.plan.root is None:
                world.close()
        self._gang_link.close()

    def _end(self, exit: Exit) -> None:
        self.execution.finish(ProcessResult(exit))

    def _end_after_silence(self) -> None:
        assert self.result is not None
        if (left := MAX_SILENCE_SECONDS - self._gang_link.silence(0)) <= 0:
            self._end(self.result)
        elif self.execution.outcome is None:
            self.loop.after(min(left, 10.0), self._end_after_silence)

    def _on_main_result(self, exit: Exit) -> None:
        def end(exit: Exit) -> None:
            if exit.failure is not None:
                self._end(exit)
            elif self.result is not None:
                self._end(self.result)

        self.worlds[MAIN_WORLD].conclude(exit, end)

    def _on_message(self, node: int, message: messages.BetweenNodes) -> None:
        if self.execution.outcome is not None:
            return
        match message:
            case messages.StartWorld():
                self._launches.on_start(message)
            case messages.EndWorld():
                self._launches.on_end(message)
            case messages.Forward(target, inner):
                self.send(target, inner)
            case messages.Output():
                self._launches.on_output(message)
            case _ if isinstance(message, messages.AboutSpawning):
                self._spawns.on_message(node, message)
            case _ if isinstance(message, messages.ToLeader):
                if leader := self.leaders.get(message.world):
                    leader.on_message(node, message)
            case _:
                if world := self.worlds.get(message.world):
                    world.on_message(message)

    def _on_node_gone(self, node: int) -> None:
        self.gone.add(node)
        if self.execution.outcome is not None:
            return
        self._launches.on_node_gone(node)
        for world in list(self.worlds.values()):
            world.on_node_gone(node)
        if node == 0 and self.result is not None:
            self._end(self.result)
