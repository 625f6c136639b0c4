"""One scheduling pass: start work in order, reserve for the first that is blocked, backfill.

Nothing starves, because each way of being overtaken is bounded:
- newer, shorter work goes ahead of an entry only for the length of its handicap;
- once an entry holds the reservation, other submitters and less bulky entries cannot take it;
- backfilled jobs that overrun do not lengthen the gap (see `Policy.expected_end`).
"""

import math
from collections.abc import Callable, Hashable, Iterable
from itertools import count
from typing import Any

from minipool.planning import policy as P
from minipool.planning.backlog import Backlog, Bulk, Ticket
from minipool.planning.model import Entry, Machine, Reservation
from minipool.planning.policy import Policy

Share = Callable[[str], Any]  # a submitter's sort key


class Planner:
    """The waiting entries and the reservation. Without `fair_share`, all share one queue."""

    def __init__(self, policy: Policy, fair_share: bool = True) -> None:
        self.policy = policy
        self._fair_share = fair_share
        self._tickets: dict[Hashable, Ticket] = {}
        self._backlogs: dict[str, Backlog] = {}
        self._arrivals = count()
        self._set_aside: list[Ticket] = []  # out of their backlogs until the pass ends
        self._holder: Hashable = None
        self._held_since = 0.0
        self._last_started = Bulk.SINGLE

    def put(self, entry: Entry, arrival: int | None = None) -> None:
        """Add an entry, or replace the one with its id.

        Ties go to the entry that was put first. A caller that puts entries out of order gives
        every one a unique `arrival` number instead.
        """
        if arrival is None:
            known = self._tickets.get(entry.id)
            arrival = known.head_key[2] if known else next(self._arrivals)
        self.remove(entry.id)
        if entry.count > 0:
            ticket = self._tickets[entry.id] = self._ticket(entry, arrival)
            self._file(ticket)

    def remove(self, entry_id: Hashable) -> None:
        """Forget an entry, if it is known."""
        ticket = self._tickets.pop(entry_id, None)
        if ticket is not None:
            self._unfile(ticket)

    def replace_all(self, entries: Iterable[Entry]) -> None:
        """Make `entries` the whole queue. The reservation stays with its entry's id."""
        self._tickets.clear()
        self._backlogs.clear()
        for entry in entries:
            self.put(entry)

    def run(self, machine: Machine, now: float, share: Share | None = None) -> Reservation | None:
        """Start all that should start now. `machine.start` may put new entries meanwhile."""
        try:
            reservation = self._start_in_order(machine, now, share)
            if reservation is not None:
                gap = reservation.start - now if self.policy.backfills else -math.inf
                self._backfill(machine, gap, share)
            return reservation
        finally:
            while self._set_aside:
                self._file(self._set_aside.pop())

    def _start_in_order(
        self, machine: Machine, now: float, share: Share | None
    ) -> Reservation | None:
        ticket = self._defending() or self._first(share, Bulk.SINGLE)
        while ticket is not None:
            if not self._start(ticket, machine, spare_only=False):
                if bulkier := self._gives_way_to(ticket, machine, share):
                    ticket = bulkier
                    continue
                if reservation := self._reserve(ticket.entry, machine, now):
                    return reservation
                self._pass_over(ticket)
            ticket = self._first(share, Bulk.SINGLE)
        self._holder = None
        return None

    def _defending(self) -> Ticket | None:
        """The holder of the reservation, or its submitter's equal that has since overtaken it."""
        held = self._tickets.get(self._holder)
        if held is None or held.bulk is Bulk.SINGLE:
            return None
        least_bulk = held.bulk if self.policy.favours_short else Bulk.SINGLE
        return self._backlogs[self._queue_of(held.entry)].head(least_bulk)

    def _first(self, share: Share | None, least_bulk: int) -> Ticket | None:
        heads = [head for log in self._backlogs.values() if (head := log.head(least_bulk))]
        if len(heads) < 2:
            return heads[0] if heads else None
        if share is None:
            return min(heads, key=lambda head: head.head_key[1:])
        return min(heads, key=lambda head: (share(head.entry.submitter), head.head_key[1:]))

    def _gives_way_to(
        self, blocked: Ticket, machine: Machine, share: Share | None
    ) -> Ticket | None:
        """A bulkier entry to reserve for instead, when the blocked one's kind has had its turn."""
        if not self.policy.favours_short or blocked.bulk > self._last_started:
            return None
        least_bulk = self._last_started + 1
        if machine.free() >= blocked.entry.width:
            # It lacks something other than CPUs, so its turn must not hold up others' gangs.
            return self._first(share, least_bulk)
        bulkier = self._backlogs[self._queue_of(blocked.entry)].head(least_bulk)
        return bulkier if bulkier and bulkier.entry.priority >= blocked.entry.priority else None

    def _reserve(self, entry: Entry, machine: Machine, now: float) -> Reservation | None:
        since = self._held_since if entry.id == self._holder else now
        h = self.policy.handicap(entry)
        start = machine.reserve(entry, min(now, max(since + P.GRACE * h, entry.submitted + h)))
        if start is None:
            return None
        self._holder, self._held_since = entry.id, since
        return Reservation(entry, start)

    def _backfill(self, machine: Machine, gap: float, share: Share | None) -> None:
        queues = list(self._backlogs)
        while queues and (free := machine.free()) > 0:
            queue = queues[0] if share is None else min(queues, key=share)
            backlog = self._backlogs.get(queue)
            ticket = backlog.filler(free, machine.spare(), gap) if backlog else None
            if ticket is None:
                queues.remove(queue)
            elif not self._start(ticket, machine, spare_only=ticket.length > gap):
                self._pass_over(ticket)

    def _start(self, ticket: Ticket, machine: Machine, spare_only: bool) -> bool:
        entry = ticket.entry
        if not machine.start(entry, spare_only):
            return False
        self._last_started = ticket.bulk
        if entry.id == self._holder:
            self._holder = None
        entry.count -= 1
        if entry.count <= 0:
            self.remove(entry.id)
        return True

    def _pass_over(self, ticket: Ticket) -> None:
        self._unfile(ticket)
        self._set_aside.append(ticket)

    def _ticket(self, entry: Entry, arrival: int) -> Ticket:
        policy = self.policy
        length = policy.length(entry.predicted, entry.stated)
        head_key = fill_key = (-entry.priority, entry.submitted, arrival)
        if entry.gang and policy.favours_short:
            head_key = (-entry.priority, entry.submitted + policy.handicap(entry), arrival)
            fill_key = (-entry.priority, length * entry.width**P.WEXP, arrival)
        backfills = policy.backfills or not entry.gang
        return Ticket(fill_key, head_key, length, Bulk.of(entry), backfills, entry)

    def _queue_of(self, entry: Entry) -> str:
        return entry.submitter if self._fair_share else ""

    def _file(self, ticket: Ticket) -> None:
        queue = self._queue_of(ticket.entry)
        if queue not in self._backlogs:
            self._backlogs[queue] = Backlog()
        self._backlogs[queue].add(ticket)

    def _unfile(self, ticket: Ticket) -> None:
        queue = self._queue_of(ticket.entry)
        self._backlogs[queue].remove(ticket)
        if not self._backlogs[queue]:
            del self._backlogs[queue]
