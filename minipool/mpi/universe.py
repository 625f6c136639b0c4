"""Node 0's account of the CPUs that one launch may spawn processes on. No I/O."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from minipool.mpi.layout import RankLayout
from minipool.wording import plural


class _Children(NamedTuple):
    parent: int  # the world that spawned them
    ranks: list[int]  # by node


class SpawnCapacity:
    """Keeps count of a launch's processes, each of which takes one CPU."""

    def __init__(self, layout: RankLayout) -> None:
        self._layout = layout
        self._children: dict[int, _Children] = {}  # by world

    def place(self, world: int, parent: int, count: int, nodes: Sequence[int]) -> list[int] | None:
        """Each node's number of processes, filling `nodes` in order. None if they have no room."""
        ranks = [0] * len(self._layout.nodes)
        for node in nodes:
            taken = sum(children.ranks[node] for children in self._children.values())
            ranks[node] = min(count, self._layout.capacity(node) - self._layout.ranks[node] - taken)
            count -= ranks[node]
        if count:
            return None
        self._children[world] = _Children(parent, ranks)
        return ranks

    def release(self, world: int) -> None:
        del self._children[world]

    def may_fit(self, parent: int, count: int) -> bool:
        """Whether there would be room if all ended but the parent's world and its ancestors."""
        while parent in self._children:
            parent, ranks = self._children[parent]
            count += sum(ranks)
        return self._layout.size + count <= self._layout.universe_size

    def shortage(self, count: int, started: int = 0) -> str:
        """Why `count` processes, of which `started` already run, have no room; and the remedy."""
        nodes = self._layout.nodes
        running = self._layout.size + sum(sum(each.ranks) for each in self._children.values())
        running -= started
        cpus = math.ceil((running + count) / len(nodes))
        held = plural(sum(node.cpus for node in nodes), "CPU")
        return (
            f"MPI_Comm_spawn asked for {count} more beside the {running} running, but the job "
            f"holds {held} and each process needs one. Ask for {cpus} on each node, with "
            f"`run --cpus {cpus}` or `request_cpus = {cpus}`"
        )
