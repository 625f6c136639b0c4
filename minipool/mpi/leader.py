"""Node 0's view of one world: it completes barriers and decides how the world has ended. No I/O."""

from collections.abc import Callable

from minipool.mpi import messages
from minipool.mpi.layout import RankLayout
from minipool.mpi.verdict import ABSENT, address_clash, failed
from minipool.protocol.execution import Exit


class Leader:
    def __init__(
        self,
        layout: RankLayout,
        send: Callable[[int, messages.BetweenNodes], None],
        on_result: Callable[[Exit], None],
    ) -> None:
        """`on_result` gets the first failure, or else the first node's exit that is not 0."""
        self.layout = layout
        self._nodes = layout.busy_nodes()
        self._send = send
        self._on_result = on_result
        self._arrived = 0
        self._values: dict[bytes, bytes] = {}
        self._initialised = False
        self._absence: tuple[int, Exit] | None = None
        self._exits: dict[int, Exit] = {}
        self._decided = False

    def on_message(self, node: int, message: messages.ToLeader) -> None:
        match message:
            case messages.BarrierIn(world, values):
                self._enter_barrier(world, values)
            case messages.Initialised():
                if not self._initialised and (failure := address_clash(self.layout)):
                    self._decide(0, failure)
                self._initialised = True
            case messages.Absent(_, rank, stderr) if self._absence is None:
                self._absence = (node, failed(rank, 1, ABSENT, stderr.encode()))
            case messages.NodeDone(_, exit):
                self._node_done(node, exit)
        if self._initialised and self._absence is not None:
            self._decide(*self._absence)

    def on_node_gone(self, node: int) -> None:
        if node in self._nodes and node not in self._exits:
            rank = self.layout.ranks_on(node).start
            self._node_done(node, failed(rank, 1, f"could not run: node {node} has already ended"))

    def _enter_barrier(self, world: int, values: dict[bytes, bytes]) -> None:
        self._values.update(values)
        self._arrived += 1
        if self._arrived == len(self._nodes):
            release = messages.BarrierOut(world, self._values)
            self._arrived, self._values = 0, {}
            for node in self._nodes:
                self._send(node, release)

    def _node_done(self, node: int, exit: Exit) -> None:
        self._exits[node] = exit
        if exit.failure is not None:
            self._decide(node, exit)
        elif len(self._exits) == len(self._nodes):
            first = min(self._nodes, key=lambda each: self._exits[each].code == 0)
            self._decide(first, self._exits[first])

    def _decide(self, node: int, exit: Exit) -> None:
        if self._decided:
            return
        self._decided = True
        if exit.failure is not None and not exit.failure.machine:
            exit.failure.machine, exit.failure.node = self.layout.nodes[node].machine, node
        self._on_result(exit)
