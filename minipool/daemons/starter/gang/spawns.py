"""Serves MPI_Comm_spawn: worlds that ranks start on the CPUs that their job holds and leaves free.

A root is a world that nothing spawned. Node 0 places its descendants, and tells every node of them.
The root then lasts until they have ended, and fails if one of them does.
"""

import itertools
from typing import TYPE_CHECKING

from msgspec.structs import replace

from minipool.daemons.starter.gang.spawned_world import make_spawned_world
from minipool.daemons.starter.gang.world import CHILD_EXIT_SECONDS, World, start_or_report
from minipool.mpi import messages, verdict
from minipool.mpi.layout import RankLayout
from minipool.mpi.names import NameService
from minipool.mpi.universe import SpawnCapacity
from minipool.protocol.execution import Exit
from minipool.wording import exit_phrase

if TYPE_CHECKING:
    from minipool.daemons.starter.gang.member import GangMember

SPAWNED = "(spawned)"


class Spawns:
    def __init__(self, member: "GangMember") -> None:
        self._member = member
        self._numbers = itertools.count(-1, -1)  # `minipool mpiexec` counts upwards
        self._universes: dict[int, SpawnCapacity] = {}  # by root
        self._names = NameService()
        self._waiting: list[messages.Spawn] = []
        self._running: dict[int, messages.Spawn] = {}  # by world

    def on_message(self, node: int, message: messages.AboutSpawning) -> None:
        match message:
            case messages.Spawn():
                self._on_request(message)
            case messages.StartChildren():
                self._on_start(message)
            case messages.EndChildren(number):
                if world := self._member.worlds.pop(number, None):
                    world.close()
            case messages.NameRequest(world, rank):
                answer = messages.PmiAnswer(world, rank, self._names.serve(message))
                self._member.send(node, answer)

    def _on_start(self, order: messages.StartChildren) -> None:
        member = self._member
        if root := member.worlds.get(order.request.root):
            world = make_spawned_world(member, root, order)
            member.worlds[order.world] = root.children[order.world] = world
            root.has_spawned = True
            if root.started:
                start_or_report(world)

    def _on_request(self, request: messages.Spawn) -> None:
        if (root := self._live_root(request)) is None:
            return
        universe = self._universes.setdefault(request.root, SpawnCapacity(root.plan.layout))
        if not universe.may_fit(request.world, _total(request)):
            self._refuse(request)
        elif not self._start(request):
            # Children that have disconnected need a moment to exit, and nothing tells of that.
            self._waiting.append(request)
            self._member.loop.after(CHILD_EXIT_SECONDS, lambda: self._give_up(request))

    def _live_root(self, request: messages.Spawn) -> World | None:
        member = self._member
        live = request.root in member.leaders and member.execution.outcome is None
        return member.worlds.get(request.root) if live else None

    def _start(self, request: messages.Spawn) -> bool:
        """Places and starts the children. False if they must wait for CPUs."""
        member = self._member
        if (root := self._live_root(request)) is None:
            return True
        number, first = next(self._numbers), root.plan.layout.first_on_host
        nodes = [node for node in range(len(member.nodes)) if node not in member.gone]
        nodes.sort(key=lambda node: (first(node) != first(request.node), node != request.node))
        count = sum(program.count for program in request.programs)
        ranks = self._universes[request.root].place(number, request.world, count, nodes)
        if ranks is None:
            return False
        if request.stand_in and first(ranks.index(1)) != request.node:  # it is tied to its daemon
            ranks = [int(node == request.node) for node in range(len(ranks))]
        self._running[number] = request
        member.broadcast(messages.StartChildren(number, ranks, request))
        leader = member.lead(
            number, RankLayout(member.nodes, ranks), lambda e: self._end(number, e)
        )
        leader.on_message(0, messages.Initialised(number))  # the parent waits for their MPI_Init
        if not request.stand_in:
            answer = messages.PmiAnswer(request.world, request.rank, b"spawn_result rc=0")
            member.send(request.node, answer)
        return True

    def _give_up(self, request: messages.Spawn) -> None:
        if any(each is request for each in self._waiting):
            self._waiting = [each for each in self._waiting if each is not request]
            self._refuse(request)

    def _refuse(self, request: messages.Spawn) -> None:
        """Fails the job. Given an error instead, MPIPoolExecutor would wait for ever."""
        group = request.stand_in and request.stand_in.group
        started = sum(1 for r in self._running.values() if r.stand_in and r.stand_in.group == group)
        cause = self._universes[request.root].shortage(_total(request), started)
        what = f"{SPAWNED} did not start" if request.stand_in else "cannot spawn processes"
        exit = verdict.failed(request.rank, 1, f"{what}: {cause}")
        self._fail(request, request.node, exit)

    def _end(self, number: int, exit: Exit) -> None:
        member, request = self._member, self._running.pop(number)
        layout = member.leaders.pop(number).layout
        if exit.failure is not None or exit.code not in (0, member.checkpoint_code):
            self._on_bad_end(request, layout, exit)
            if exit.failure is not None:
                return
        elif request.stand_in:
            exited = messages.RankExited(request.root, request.rank, request.stand_in.group)
            member.send(request.node, exited)
        self._universes[request.root].release(number)
        member.broadcast(messages.EndChildren(number))
        self._waiting = [each for each in self._waiting if not self._start(each)]

    def _on_bad_end(self, request: messages.Spawn, layout: RankLayout, exit: Exit) -> None:
        """Fails the root for a child's bad end; after a soft signal, only if it never ends."""
        member, delay = self._member, 0.0 if exit.failure else self._member.saving_seconds
        if exit.failure is None:
            code = -(exit.signal or 0) if exit.code is None else exit.code
            exit = verdict.failed(0, code, f"or a peer {exit_phrase(exit.code, exit.signal)}")
        assert exit.failure is not None
        node = layout.node_of(exit.failure.rank)
        rank = request.rank if request.stand_in else exit.failure.rank
        exit.failure = replace(exit.failure, rank=rank, what=f"{SPAWNED} {exit.failure.what}")
        member.loop.after(delay, lambda: self._fail(request, node, exit))

    def _fail(self, request: messages.Spawn, node: int, exit: Exit) -> None:
        if self._live_root(request):
            self._member.leaders[request.root].on_message(
                node, messages.NodeDone(request.root, exit)
            )


def _total(request: messages.Spawn) -> int:
    return request.stand_in.size if request.stand_in else sum(p.count for p in request.programs)
