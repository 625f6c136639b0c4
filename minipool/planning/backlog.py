"""Waiting entries, indexed so that a pass looks at few of them however many wait."""

import math
from bisect import bisect_left, bisect_right, insort
from enum import IntEnum
from typing import NamedTuple

from minipool.planning.model import Entry


class Bulk(IntEnum):
    """How hard it is for an entry to find room among smaller ones."""

    SINGLE = 0
    WIDE = 1
    GANG = 2

    @staticmethod
    def of(entry: Entry) -> "Bulk":
        if entry.width <= 1:
            return Bulk.SINGLE
        return Bulk.GANG if entry.gang else Bulk.WIDE


# Sort keys: minus the job priority, the policy's measure, and a unique arrival number.
Key = tuple[int, float, int]


class Ticket(NamedTuple):
    """An entry's place in two orders: for backfill, and for the head of the queue."""

    fill_key: Key
    head_key: Key
    length: float
    bulk: Bulk
    backfills: bool
    entry: Entry


class _SameWidth:
    """The backfill candidates of one width."""

    __slots__ = ("lengths", "tickets")

    def __init__(self) -> None:
        self.tickets: list[Ticket] = []
        self.lengths: list[float] = []


class Backlog:
    """The tickets of one submitter, or of everybody where there is no fair share."""

    def __init__(self) -> None:
        self._heads: list[list[tuple[Key, Ticket]]] = [[] for _ in Bulk]
        self._by_width: dict[int, _SameWidth] = {}
        self._widths: list[int] = []

    def __bool__(self) -> bool:
        return any(self._heads)

    def add(self, ticket: Ticket) -> None:
        insort(self._heads[ticket.bulk], (ticket.head_key, ticket))
        if not ticket.backfills:
            return
        width = ticket.entry.width
        same = self._by_width.get(width)
        if same is None:
            same = self._by_width[width] = _SameWidth()
            insort(self._widths, width)
        insort(same.tickets, ticket)
        insort(same.lengths, ticket.length)

    def remove(self, ticket: Ticket) -> None:
        heads = self._heads[ticket.bulk]
        del heads[bisect_left(heads, (ticket.head_key,))]
        if not ticket.backfills:
            return
        width = ticket.entry.width
        same = self._by_width[width]
        del same.tickets[bisect_left(same.tickets, ticket)]
        del same.lengths[bisect_left(same.lengths, ticket.length)]
        if not same.tickets:
            del self._by_width[width]
            del self._widths[bisect_left(self._widths, width)]

    def head(self, least_bulk: int) -> Ticket | None:
        """The first ticket in the queue among those of at least this bulk."""
        firsts = [heads[0] for heads in self._heads[least_bulk:] if heads]
        return min(firsts)[1] if firsts else None

    def filler(self, free: int, spare: int, gap: float) -> Ticket | None:
        """The first ticket that fits in `spare` CPUs, or in `free` CPUs for `gap` seconds."""
        best = None
        for width in self._widths[: bisect_right(self._widths, free)]:
            same = self._by_width[width]
            longest = math.inf if width <= spare else gap
            if same.lengths[0] > longest:
                continue
            for ticket in same.tickets:
                if best is not None and ticket.fill_key > best.fill_key:
                    break
                if ticket.length <= longest:
                    best = ticket
                    break
        return best
