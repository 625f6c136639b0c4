"""One scheduling pass: start work in order, reserve for the first that is blocked, backfill.

Nothing starves, because each way of being overtaken is bounded:
- newer, smaller gangs go ahead of an entry only for the length of its handicap, or until old age;
- once an entry holds the reservation, other submitters and less bulky entries cannot take it;
- after that time, or once a serial job has been backfilled, the reservation has a cutoff: jobs
  that start later cannot lengthen the gap (see `Policy.expected_end`).
"""

import math
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any

from minipool.scheduling.planning.backlog import Backlog, Bulk, Ticket
from minipool.scheduling.planning.model import Entry, Machine, Reservation
from minipool.scheduling.planning.policy import OLD_AGE, Policy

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
        self._cutoff = math.inf
        self._old_before = -math.inf
        self._last_started = Bulk.SINGLE
        self._last_started_in: dict[str, Bulk] = {}  # by queue
        self._wide_since_gang: set[str] = set()  # queues that started a wide job after any gang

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

    def run(self, machine: Machine, now: float, share: Share | None = None) -> Reservation | None:
        """Start all that should start now. `machine.start` may put new entries meanwhile."""
        self._old_before = now - OLD_AGE
        try:
            reservation = self._start_in_order(machine, now, share)
            if reservation is not None:
                self._backfill(reservation, machine, now, share)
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
        return self._first_beside(held, least_bulk)

    def _first(self, share: Share | None, least_bulk: int) -> Ticket | None:
        """The head of the queue of the submitter whose turn it is."""
        heads = [
            (share(queue) if share else 0, place[0][1:], place[1])
            for queue, backlog in self._backlogs.items()
            if (place := backlog.head(least_bulk, self._old_before))
        ]
        return min(heads)[2] if heads else None

    def _first_beside(self, ticket: Ticket, least_bulk: int) -> Ticket | None:
        """The head of the queue that `ticket` is in."""
        place = self._backlogs[self._queue_of(ticket.entry)].head(least_bulk, self._old_before)
        return place[1] if place else None

    def _gives_way_to(
        self, blocked: Ticket, machine: Machine, share: Share | None
    ) -> Ticket | None:
        """A bulkier entry to reserve for instead, when the blocked one's kind has had its turn."""
        served = self._last_started
        if blocked.bulk is Bulk.WIDE and self._queue_of(blocked.entry) in self._wide_since_gang:
            served = Bulk.WIDE  # or wide and one-CPU jobs would take turns for ever
        if not self.policy.favours_short or blocked.bulk > served:
            return None
        least_bulk = served + 1
        if machine.free() >= blocked.entry.width:
            # It lacks something other than CPUs, so its turn must not hold up others' gangs.
            return self._first(share, least_bulk)
        return self._bulkier_behind(blocked, least_bulk) or self._overtaken(least_bulk)

    def _bulkier_behind(self, head: Ticket, least_bulk: int) -> Ticket | None:
        bulkier = self._first_beside(head, max(least_bulk, head.bulk + 1))
        return bulkier if bulkier and bulkier.entry.priority >= head.entry.priority else None

    def _overtaken(self, least_bulk: int) -> Ticket | None:
        """The oldest entry whose submitter's last turn went to smaller work that still waits.

        Such work can hold its submitter's whole share, and then that turn never comes again.
        """
        found = []
        for queue, backlog in self._backlogs.items():
            last = self._last_started_in.get(queue, Bulk.GANG)
            if (place := backlog.head(Bulk.SINGLE, self._old_before)) and (
                bulkier := self._bulkier_behind(place[1], max(least_bulk, last + 1))
            ):
                found.append(bulkier)
        return min(found, key=lambda ticket: ticket.age_key[1:], default=None)

    def _reserve(self, entry: Entry, machine: Machine, now: float) -> Reservation | None:
        cutoff = self._cutoff if entry.id == self._holder else math.inf
        if now >= entry.submitted + min(self.policy.handicap(entry), OLD_AGE):
            cutoff = min(cutoff, now)
        start = machine.reserve(entry, cutoff)
        if start is None:
            return None
        self._holder, self._cutoff = entry.id, cutoff
        return Reservation(entry, start)

    def _backfill(
        self, reservation: Reservation, machine: Machine, now: float, share: Share | None
    ) -> None:
        gap = reservation.start - now if self.policy.backfills else -math.inf
        # Past the cutoff a job must fit by its stated time too, or it would lengthen the gap.
        cautious = self._cutoff < math.inf
        queues = list(self._backlogs)
        while queues and (free := machine.free()) > 0:
            queue = queues[0] if share is None else min(queues, key=share)
            backlog = self._backlogs.get(queue)
            ticket = backlog.filler(free, machine.spare(), gap, cautious) if backlog else None
            if ticket is None:
                queues.remove(queue)
                continue
            outlasts = (ticket.longest if cautious else ticket.length) > gap
            if not self._start(ticket, machine, spare_only=outlasts):
                self._pass_over(ticket)
            elif not ticket.entry.gang:
                self._cutoff = min(self._cutoff, math.nextafter(now, -math.inf))

    def _start(self, ticket: Ticket, machine: Machine, spare_only: bool) -> bool:
        entry = ticket.entry
        if not machine.start(entry, spare_only):
            return False
        queue = self._queue_of(entry)
        self._last_started = self._last_started_in[queue] = ticket.bulk
        if ticket.bulk is Bulk.WIDE:
            self._wide_since_gang.add(queue)
        elif ticket.bulk is Bulk.GANG:
            self._wide_since_gang.clear()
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
        age_key = (-entry.priority, entry.submitted, arrival)
        return Ticket(
            fill_key=(-entry.priority, policy.size(entry), age_key),
            age_key=age_key,
            head_key=(-entry.priority, entry.submitted + policy.handicap(entry), arrival),
            length=policy.length(entry.predicted, entry.stated),
            longest=policy.longest(entry.predicted, entry.stated),
            bulk=Bulk.of(entry),
            backfills=policy.backfills or not entry.gang,
            entry=entry,
        )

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
