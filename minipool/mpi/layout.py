"""Which rank runs where. Ranks are numbered node by node."""

from collections.abc import Sequence
from typing import NamedTuple

from minipool.protocol.execution import GangNode

MAX_RANKS_PER_NODE = 1024


class RankLayout(NamedTuple):
    nodes: Sequence[GangNode]
    ranks: Sequence[int]  # by node; some may have none

    @property
    def size(self) -> int:
        return sum(self.ranks)

    @property
    def universe_size(self) -> int:
        return sum(map(self.capacity, range(len(self.nodes))))

    def capacity(self, node: int) -> int:
        """How many processes a node has room for, with those that the ranks spawn."""
        return max(self.nodes[node].cpus, self.ranks[node])

    def host_capacity(self, node: int) -> int:
        host = _host(self.nodes[node])
        return sum(self.capacity(n) for n, each in enumerate(self.nodes) if _host(each) == host)

    def busy_nodes(self) -> list[int]:
        return [node for node, count in enumerate(self.ranks) if count]

    def ranks_on(self, node: int) -> range:
        first = sum(self.ranks[:node])
        return range(first, first + self.ranks[node])

    def node_of(self, rank: int) -> int:
        return next((node for node in self.busy_nodes() if rank < self.ranks_on(node).stop), 0)

    def first_on_host(self, node: int) -> int:
        host = _host(self.nodes[node])
        return next(n for n, each in enumerate(self.nodes) if _host(each) == host)

    def hosts(self) -> list[int]:
        """Each rank's host number. To MPI, a host is the ranks that can share memory."""
        numbers: dict[tuple[str, ...], int] = {}
        return [
            numbers.setdefault(_host(node), len(numbers))
            for node, count in zip(self.nodes, self.ranks, strict=True)
            for _ in range(count)
        ]

    def spans_hosts(self) -> bool:
        return len(set(map(_host, self.nodes))) > 1

    def splits_address(self) -> bool:
        """True if two nodes with one address cannot share memory, as two containers may not."""
        return len(set(map(_host, self.nodes))) > len({node.address for node in self.nodes})


def _host(node: GangNode) -> tuple[str, ...]:
    return node.address, node.network, node.shared_memory


def spread(count: int, cpus: Sequence[int]) -> list[int]:
    """Deals ranks to the nodes in turn while they have CPUs, and all over again after that."""
    turns = [node for turn in range(max(cpus)) for node, has in enumerate(cpus) if turn < has]
    rounds, rest = divmod(count, len(turns))
    ranks = [rounds * has for has in cpus]
    for node in turns[:rest]:
        ranks[node] += 1
    return ranks
