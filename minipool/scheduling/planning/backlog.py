"""Waiting entries, indexed so that a pass looks at few of them however many wait."""

import math
from bisect import bisect_left, bisect_right, insort
from enum import IntEnum
from typing import NamedTuple

from minipool.scheduling.planning.model import Entry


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


# Minus the job priority, a time, and a unique arrival number.
Key = tuple[int, float, int]


class Ticket(NamedTuple):
    """An entry's places in the queue. Tickets themselves sort in the order for backfill."""

    fill_key: tuple[int, float, Key]  # minus the job priority, the size, and the age key
    age_key: Key  # by submit time
    head_key: Key  # by submit time plus handicap
    length: float
    longest: float
    bulk: Bulk
    backfills: bool
    entry: Entry


Place = tuple[Key, Ticket]


class _SameWidth:
    """The backfill candidates of one width."""

    __slots__ = ("lengths", "tickets")

    def __init__(self) -> None:
        self.tickets: list[Ticket] = []
        self.lengths: list[float] = []


class Backlog:
    """The tickets of one submitter, or of everybody where there is no fair share."""

    def __init__(self) -> None:
        self._heads: list[list[Place]] = [[], [], []]  # by bulk
        self._oldest: list[list[Place]] = [[], [], []]
        self._by_width: dict[int, _SameWidth] = {}
        self._widths: list[int] = []

    def __bool__(self) -> bool:
        return any(self._heads)

    def add(self, ticket: Ticket) -> None:
        insort(self._heads[ticket.bulk], (ticket.head_key, ticket))
        insort(self._oldest[ticket.bulk], (ticket.age_key, ticket))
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
        heads, oldest = self._heads[ticket.bulk], self._oldest[ticket.bulk]
        del oldest[bisect_left(oldest, (ticket.age_key,))]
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

    def head(self, least_bulk: int, old_before: float) -> Place | None:
        """The first of at least this bulk. Those submitted before `old_before` have no handicap."""
        firsts = [places[0] for places in self._heads[least_bulk:] if places]
        for places in self._oldest[least_bulk:]:
            if places and places[0][1].entry.submitted < old_before:
                firsts.append(places[0])
        first = min(firsts, default=None)
        if first is None or first[1].entry.gang:
            return first
        # Serial jobs have no handicap, so they meet gangs in order of submission.
        return min(firsts, key=lambda place: place[1].age_key)

    def filler(self, free: int, spare: int, gap: float, cautious: bool) -> Ticket | None:
        """The first ticket that fits in `spare` CPUs, or in `free` CPUs for `gap` seconds."""
        best = None
        for width in self._widths[: bisect_right(self._widths, free)]:
            same = self._by_width[width]
            allowed = math.inf if width <= spare else gap
            if same.lengths[0] > allowed:
                continue
            for ticket in same.tickets:
                if best is not None and ticket.fill_key > best.fill_key:
                    break
                if (ticket.longest if cautious else ticket.length) <= allowed:
                    best = ticket
                    break
        return best
