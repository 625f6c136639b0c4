"""Serves `minipool mpiexec`: worlds that a job's script starts over the job's own slots.

Node 0 launches. On any other node the command marks that node as ready, and waits for the result
of node 0's launch of the same number. So a script may call it on node 0 alone, or on every node.
"""

import contextlib
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from minipool.daemons.starter.container.looking import find_program
from minipool.daemons.starter.gang.rank_output import ForwardedOutput
from minipool.daemons.starter.gang.world import Plan, start_or_report
from minipool.daemons.starter.job_server import JobConnection
from minipool.daemons.starter.process.spawn import CannotStart, Launch
from minipool.mpi import messages, verdict
from minipool.mpi.layout import MAX_RANKS_PER_NODE, RankLayout, spread
from minipool.protocol.execution import Exit
from minipool.system.job_client import KEY_VARIABLE, LAUNCH_TOPIC
from minipool.system.ports import PortReservation, reserve_for_gang

if TYPE_CHECKING:
    from minipool.daemons.starter.gang.member import GangMember

# A node whose script has neither called `minipool mpiexec` nor exited by now is taken to be ready.
SET_UP_SECONDS = 2.0


def _answer(connection: JobConnection, message: messages.ToHelper) -> None:
    connection.send(LAUNCH_TOPIC, msgspec.msgpack.encode(message))


class Launches:
    def __init__(self, member: "GangMember") -> None:
        self._member = member
        self._calls = 0
        self._callers: dict[int, JobConnection] = {}  # by world
        self._unclaimed: dict[int, messages.EndWorld] = {}  # ended before this node's call
        self._due: dict[int, messages.StartWorld] = {}
        self._ports: dict[int, PortReservation] = {}  # by world
        self._last_failure: Exit | None = None

    def on_mpiexec(self, connection: JobConnection, request: messages.Mpiexec) -> None:
        member = self._member
        if member.gang is not None and member.gang.mpi:
            refusal = "universe = mpi has already started the ranks. Use universe = parallel."
            _answer(connection, messages.EndWorld(0, 1, refusal))
            return
        self._calls = number = self._calls + 1
        self._callers[number] = connection
        if member.node == 0:
            self._launch(number, connection, request)
        elif number in self._unclaimed:
            self.on_end(self._unclaimed.pop(number))
        elif 0 in member.gone:
            self.on_node_gone(0)
        else:
            self.start_those_due()

    def on_signal(self, connection: JobConnection, signal: int) -> None:
        for number, caller in self._callers.items():
            if caller is connection and self._member.node == 0:
                self._member.broadcast(messages.SignalWorld(number, signal))

    def on_output(self, output: messages.Output) -> None:
        if caller := self._callers.get(output.world):
            _answer(caller, output)

    def on_start(self, order: messages.StartWorld) -> None:
        member, number = self._member, order.world
        caller = self._callers.get(number) if member.node == 0 else None
        launch = self._localise(order.command, caller.descriptor if caller else None)

        def forward(descriptor: int, data: bytes) -> None:
            member.send(0, messages.Output(number, member.node, descriptor, data))

        output = ForwardedOutput(member.loop, launch.account, forward)
        nodes = member.nodes if member.gang else [replace(member.nodes[0], cpus=order.cpus)]
        layout = RankLayout([replace(nodes[0], port=order.port), *nodes[1:]], order.ranks)
        member.make_world(Plan(number, layout, launch, output, strict=True), order.mpirun)
        self._due[number] = order
        self.start_those_due()
        if number in self._due:
            member.loop.after(SET_UP_SECONDS, self.start_those_due)

    def start_those_due(self) -> None:
        member = self._member
        waited = member.loop.timers.now >= member.tree.created + SET_UP_SECONDS
        for number, order in list(self._due.items()):
            will_call = order.collective or self._calls > 0 or not waited
            if member.execution.outcome is None and (
                number <= self._calls or member.result is not None or not will_call
            ):
                del self._due[number]
                world = member.worlds[number]
                # Only now, since the script may have made the program.
                _find_executable(world.plan.launch)
                start_or_report(world)
                for child in world.children.values():
                    start_or_report(child)

    def on_end(self, end: messages.EndWorld) -> None:
        self._due.pop(end.world, None)
        if world := self._member.worlds.pop(end.world, None):
            world.close()
        if caller := self._callers.pop(end.world, None):
            caller.on_close = None
            _answer(caller, end)
        elif self._member.node:
            self._unclaimed[end.world] = end

    def on_node_gone(self, node: int) -> None:
        for number, leader in list(self._member.leaders.items()):
            if number != messages.MAIN_WORLD:
                leader.on_node_gone(node)
        if node == 0:
            for number in list(self._callers):
                self.on_end(messages.EndWorld(number, 1, "Node 0 ended without this launch."))

    def explain(self, exit: Exit) -> Exit:
        """Gives a script that exits with a failed launch's code that launch's failure."""
        failed = self._last_failure
        if failed is not None and verdict.shell_code(failed) == exit.code:
            return replace(exit, failure=failed.failure)
        return exit

    def _launch(self, number: int, connection: JobConnection, request: messages.Mpiexec) -> None:
        member = self._member
        cpus = [max(1, node.cpus if member.gang else request.cpus) for node in member.nodes]
        count = request.count or sum(cpus)
        if not request.argv or not 0 < count <= MAX_RANKS_PER_NODE * len(cpus):
            limit = f"Give a command, and at most {MAX_RANKS_PER_NODE} ranks for each node."
            member.broadcast(messages.EndWorld(number, 2, limit))
            return
        command = self._describe(request)
        launch = self._localise(command, None)
        _find_executable(launch)
        try:
            mpirun = member.choose_mpirun(launch, all_mpi=True)
        except CannotStart as failure:
            member.broadcast(messages.EndWorld(number, 127, failure.fault.message))
            return
        ranks = spread(count, cpus)
        self._ports[number] = reservation = reserve_for_gang()
        member.broadcast(
            messages.StartWorld(
                number, ranks, cpus[0], command, mpirun, request.collective, reservation.port
            )
        )

        def conclude(exit: Exit) -> None:
            if world := member.worlds.get(number):
                world.conclude(exit, lambda final: self._end(number, final))
            else:
                self._end(number, exit)

        leader = member.lead(number, RankLayout(member.nodes, ranks), conclude)
        connection.on_close = lambda: self._end(number, Exit(1))
        for node in sorted(member.gone):
            leader.on_node_gone(node)

    def _end(self, number: int, exit: Exit) -> None:
        if self._member.leaders.pop(number, None) is None:
            return
        self._ports.pop(number).close()
        if world := self._member.worlds.get(number):
            world.done = True  # no further rank may be given the caller's stdin, now closed
        message = ""
        self._last_failure = exit if exit.failure else None
        if failure := exit.failure:
            where = f" on {failure.machine}" if failure.machine else ""
            message = f"Rank {failure.rank}{where} {failure.what}."
            if "could not be launched" in failure.what:
                message += f"\n{failure.stderr}"
        self._member.broadcast(messages.EndWorld(number, verdict.shell_code(exit), message))

    def _describe(self, request: messages.Mpiexec) -> messages.Command:
        """The command for other nodes, with only those variables that the script changed."""
        before, now = self._member.execution.launch.environment, request.environment
        if script := self._member.worlds.get(messages.MAIN_WORLD):
            before = script.defaults[0] | before  # its own RANK is none of theirs
        changes = {
            name: now.get(name)
            for name in sorted({*before, *now} - {KEY_VARIABLE})
            if before.get(name) != now.get(name)
        }
        return messages.Command(request.argv, request.directory, changes, self._member.directory)

    def _localise(self, command: messages.Command, stdin: int | None) -> Launch:
        base = self._member.execution.launch

        def here(text: str) -> str:
            return text.replace(f"{command.home}/", f"{self._member.directory}/")

        merged = base.environment | {n: v and here(v) for n, v in command.changes.items()}
        return replace(
            base,
            argv=[here(word) for word in command.argv],
            environment={name: value for name, value in merged.items() if value is not None},
            directory=here(command.directory),
            streams=(stdin, None, None),
            terminal=False,
        )


def _find_executable(launch: Launch) -> None:
    with contextlib.suppress(CannotStart):  # its start then fails, and says why
        launch.executable = find_program(launch, launch.argv[0])
