"""One scheduling pass: start work in order, reserve for the first that is blocked, backfill.

Nothing starves, because each way of being overtaken is bounded:
- newer, smaller gangs go ahead of an entry only for the length of its penalty, 48 hours at most;
- once an entry holds the reservation, other submitters and smaller entries cannot take it;
- after that time, or once a serial job has been backfilled, the reservation has a cutoff: jobs
  that start later cannot lengthen the gap (see `Policy.expected_end`).
"""

import math
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any

from minipool.scheduling.planning.model import Entry, Machine, Reservation
from minipool.scheduling.planning.policy import MAX_PENALTY_SECONDS, Policy
from minipool.scheduling.planning.queue import EntryQueue, Queued, SizeClass

Share = Callable[[str], Any]  # a submitter's sort key


class Planner:
    """The waiting entries and the reservation. Without `fair_share`, all share one queue."""

    def __init__(self, policy: Policy, fair_share: bool = True) -> None:
        self.policy = policy
        self._fair_share = fair_share
        self._by_id: dict[Hashable, Queued] = {}
        self._queues: dict[str, EntryQueue] = {}
        self._arrivals = count()
        self._set_aside: list[Queued] = []  # out of their queues until the pass ends
        self._holder: Hashable = None
        self._cutoff = math.inf
        self._old_before = -math.inf
        self._last_started = SizeClass.SINGLE
        self._last_started_in: dict[str, SizeClass] = {}  # by queue
        self._wide_since_gang: set[str] = set()  # queues that started a wide job after any gang

    def put(self, entry: Entry, arrival: int | None = None) -> None:
        """Add an entry, or replace the one with its id.

        Ties go to the entry that was put first. A caller that puts entries out of order gives
        every one a unique `arrival` number instead.
        """
        if arrival is None:
            known = self._by_id.get(entry.id)
            arrival = known.head_key[2] if known else next(self._arrivals)
        self.remove(entry.id)
        if entry.count > 0:
            queued = self._by_id[entry.id] = self._queued(entry, arrival)
            self._enqueue(queued)

    def remove(self, entry_id: Hashable) -> None:
        """Forget an entry, if it is known."""
        queued = self._by_id.pop(entry_id, None)
        if queued is not None:
            self._dequeue(queued)

    def run(self, machine: Machine, now: float, share: Share | None = None) -> Reservation | None:
        """Start all that should start now. `machine.start` may put new entries meanwhile."""
        self._old_before = now - MAX_PENALTY_SECONDS
        try:
            reservation = self._start_in_order(machine, now, share)
            if reservation is not None:
                self._backfill(reservation, machine, now, share)
            return reservation
        finally:
            while self._set_aside:
                self._enqueue(self._set_aside.pop())

    def _start_in_order(
        self, machine: Machine, now: float, share: Share | None
    ) -> Reservation | None:
        queued = self._reservation_holder() or self._first(share, SizeClass.SINGLE)
        while queued is not None:
            if not self._start(queued, machine, spare_only=False):
                if larger := self._gives_way_to(queued, machine, share):
                    queued = larger
                    continue
                if reservation := self._reserve(queued.entry, machine, now):
                    return reservation
                self._pass_over(queued)
            queued = self._first(share, SizeClass.SINGLE)
        self._holder = None
        return None

    def _reservation_holder(self) -> Queued | None:
        """The holder of the reservation, or its submitter's equal that has since overtaken it."""
        held = self._by_id.get(self._holder)
        if held is None or held.size_class is SizeClass.SINGLE:
            return None
        min_class = held.size_class if self.policy.favours_short else SizeClass.SINGLE
        return self._first_beside(held, min_class)

    def _first(self, share: Share | None, min_class: int) -> Queued | None:
        """The head of the queue of the submitter whose turn it is."""
        heads = [
            (share(queue) if share else 0, place[0][1:], place[1])
            for queue, entries in self._queues.items()
            if (place := entries.head(min_class, self._old_before))
        ]
        return min(heads)[2] if heads else None

    def _first_beside(self, queued: Queued, min_class: int) -> Queued | None:
        """The head of the queue that `queued` is in."""
        place = self._queues[self._queue_of(queued.entry)].head(min_class, self._old_before)
        return place[1] if place else None

    def _gives_way_to(
        self, blocked: Queued, machine: Machine, share: Share | None
    ) -> Queued | None:
        """A larger entry to reserve for instead, when the blocked one's kind has had its turn."""
        served = self._last_started
        queue = self._queue_of(blocked.entry)
        if blocked.size_class is SizeClass.WIDE and queue in self._wide_since_gang:
            served = SizeClass.WIDE  # or wide and one-CPU jobs would take turns for ever
        if not self.policy.favours_short or blocked.size_class > served:
            return None
        min_class = served + 1
        if machine.free() >= blocked.entry.width:
            # It lacks something other than CPUs, so its turn must not hold up others' gangs.
            return self._first(share, min_class)
        return self._larger_behind(blocked, min_class) or self._overtaken(min_class)

    def _larger_behind(self, head: Queued, min_class: int) -> Queued | None:
        larger = self._first_beside(head, max(min_class, head.size_class + 1))
        return larger if larger and larger.entry.priority >= head.entry.priority else None

    def _overtaken(self, min_class: int) -> Queued | None:
        """The oldest entry whose submitter's last turn went to smaller work that still waits.

        Such work can hold its submitter's whole share, and then that turn never comes again.
        """
        found = []
        for queue, entries in self._queues.items():
            last = self._last_started_in.get(queue, SizeClass.GANG)
            if (place := entries.head(SizeClass.SINGLE, self._old_before)) and (
                larger := self._larger_behind(place[1], max(min_class, last + 1))
            ):
                found.append(larger)
        return min(found, key=lambda queued: queued.age_key[1:], default=None)

    def _reserve(self, entry: Entry, machine: Machine, now: float) -> Reservation | None:
        cutoff = self._cutoff if entry.id == self._holder else math.inf
        if now >= entry.submitted + min(self.policy.penalty(entry), MAX_PENALTY_SECONDS):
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
        queues = list(self._queues)
        while queues and (free := machine.free()) > 0:
            queue = queues[0] if share is None else min(queues, key=share)
            entries = self._queues.get(queue)
            queued = entries and entries.backfill_candidate(free, machine.spare(), gap, cautious)
            if not queued:
                queues.remove(queue)
                continue
            outlasts = (queued.longest if cautious else queued.length) > gap
            if not self._start(queued, machine, spare_only=outlasts):
                self._pass_over(queued)
            elif not queued.entry.gang:
                self._cutoff = min(self._cutoff, math.nextafter(now, -math.inf))

    def _start(self, queued: Queued, machine: Machine, spare_only: bool) -> bool:
        entry = queued.entry
        if not machine.start(entry, spare_only):
            return False
        queue = self._queue_of(entry)
        self._last_started = self._last_started_in[queue] = queued.size_class
        if queued.size_class is SizeClass.WIDE:
            self._wide_since_gang.add(queue)
        elif queued.size_class is SizeClass.GANG:
            self._wide_since_gang.clear()
        if entry.id == self._holder:
            self._holder = None
        entry.count -= 1
        if entry.count <= 0:
            self.remove(entry.id)
        return True

    def _pass_over(self, queued: Queued) -> None:
        self._dequeue(queued)
        self._set_aside.append(queued)

    def _queued(self, entry: Entry, arrival: int) -> Queued:
        policy = self.policy
        age_key = (-entry.priority, entry.submitted, arrival)
        return Queued(
            fill_key=(-entry.priority, policy.size(entry), age_key),
            age_key=age_key,
            head_key=(-entry.priority, entry.submitted + policy.penalty(entry), arrival),
            length=policy.length(entry.predicted, entry.stated),
            longest=policy.longest(entry.predicted, entry.stated),
            size_class=SizeClass.of(entry),
            backfills=policy.backfills or not entry.gang,
            entry=entry,
        )

    def _queue_of(self, entry: Entry) -> str:
        return entry.submitter if self._fair_share else ""

    def _enqueue(self, queued: Queued) -> None:
        queue = self._queue_of(queued.entry)
        if queue not in self._queues:
            self._queues[queue] = EntryQueue()
        self._queues[queue].add(queued)

    def _dequeue(self, queued: Queued) -> None:
        queue = self._queue_of(queued.entry)
        self._queues[queue].remove(queued)
        if not self._queues[queue]:
            del self._queues[queue]
