"""Which of a submitter's autoclusters the negotiator is shown, however many there are.

It always has the first few in order, so its cost for each job does not grow with the queue. The
others wait in a backlog, and are shown a batch at a time as probes: see `handlers/survey.py`.
"""

import heapq
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from minipool.daemons.schedd.model.autoclusters import AutoCluster

MAX_SHOWN_REQUESTS = 32
MAX_SHOWN_GANGS = 1000  # more, since the planner orders these by their length

# Whether no machine could run it; minus its priority; its first job; and a tie-break.
Order = tuple[bool, int, int, int, int]


class RequestList:
    """The autoclusters with jobs that want a match. Each is in `front` or in `backlog`."""

    def __init__(self, submitter: str, gangs: bool) -> None:
        self.submitter, self.gangs = submitter, gangs
        self.size = MAX_SHOWN_GANGS if gangs else MAX_SHOWN_REQUESTS
        self.front: dict[AutoCluster, Order] = {}
        self.backlog: dict[AutoCluster, Order] = {}
        self.probes: dict[AutoCluster, None] = {}  # those of the backlog that are shown too
        self.untried: Iterator[AutoCluster] | None = None  # the rest of the present round of probes
        self.round_began_with: object = None
        self.served = self.probes_served = 0  # autoclusters that have left since the last survey
        self.surveyed_at = 0.0
        self._heap: list[tuple[Order, AutoCluster]] = []  # the backlog, and stale entries

    def __contains__(self, autocluster: "AutoCluster") -> bool:
        return autocluster in self.front or autocluster in self.backlog

    def put(self, autocluster: "AutoCluster") -> None:
        """Adds an autocluster, or notes that its place in the order may have changed."""
        cluster, proc = autocluster.head()
        unfit = autocluster.unfit_as_of is not None
        order = (unfit, -autocluster.priority, cluster.id, proc, autocluster.id)
        if autocluster in self.front or not (self.backlog or len(self.front) >= self.size):
            self.front[autocluster] = order
        elif self.backlog.get(autocluster) != order:
            self._put_back(autocluster, order)

    def discard(self, autocluster: "AutoCluster") -> None:
        if self.front.pop(autocluster, None):
            self.served += 1
        elif self.backlog.pop(autocluster, None):
            self.probes_served += self.probes.pop(autocluster, False) is None
            if len(self._heap) > 4 * len(self.backlog):
                self._heap = [(order, each) for each, order in self.backlog.items()]
                heapq.heapify(self._heap)

    def advance(self) -> Iterator["AutoCluster"]:
        """Brings the first of the backlog to the front. Those that they displace become probes."""
        while self._heap:
            order, first = self._heap[0]
            if self.backlog.get(first) is not order:
                heapq.heappop(self._heap)
                continue
            if len(self.front) >= self.size:
                if max(self.front.values()) < order:
                    return
                last = max(self.front, key=self.front.__getitem__)
                self._put_back(last, self.front.pop(last))
                self.probes[last] = None
            self.front[first] = self.backlog.pop(first)
            self.probes.pop(first, None)
            yield first

    def _put_back(self, autocluster: "AutoCluster", order: Order) -> None:
        self.backlog[autocluster] = order
        heapq.heappush(self._heap, (order, autocluster))
