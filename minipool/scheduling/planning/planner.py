"""One scheduling pass: start work in order, reserve for the first that is blocked, backfill.

Nothing starves, because each way of being overtaken is bounded:
- newer, smaller gangs go ahead of an entry only for the length of its penalty, 48 hours at most;
- once an entry holds the reservation, smaller entries cannot take it, and only submitters whose
  turn comes first go ahead of it, which uses up their turn;
- the machine bounds what it lets through in `start_ahead`;
- after the penalty, or once anything but a lone submitter's gang has been backfilled, the
  reservation has a cutoff: later jobs cannot lengthen the gap (see `Policy.expected_end`).
"""

import math
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import count, islice

from minipool.scheduling.planning.model import Entry, FairShare, Machine, Reservation
from minipool.scheduling.planning.policy import MAX_PENALTY_SECONDS, Policy
from minipool.scheduling.planning.queue import EntryQueue, Queued, SizeClass

# Of one submitter's entries with no run time, so many of the latest are offered a trial.
MAX_TRIAL_CANDIDATES = 32


class Planner:
    """The waiting entries and the reservation. Without `fair_share`, all share one queue."""

    def __init__(self, policy: Policy, fair_share: bool = True) -> None:
        self.policy = policy
        self._fair_share = fair_share
        self._by_id: dict[Hashable, Queued] = {}
        self._queues: dict[str, EntryQueue] = {}
        self._arrivals = count()
        self._set_aside: list[Queued] = []  # out of their queues until the pass ends
        self._unknown: dict[str, dict[Hashable, Queued]] = {}  # by queue: those with no run time
        self._skipped: set[str] = set()  # queues that start nothing more in order, in this pass
        self._holder: Hashable = None
        self._is_firm = False  # no submitter's turn comes before the holder's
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

    def heads(self) -> Iterator[tuple[Entry, bool]]:
        """Each submitter's first entry, and whether any of its entries is wide."""
        for queued in self._heads(SizeClass.SINGLE, set()):
            yield queued.entry, self._has_wide(queued)

    def run(
        self, machine: Machine, now: float, share: FairShare | None = None
    ) -> Reservation | None:
        """Start all that should start now. `machine.start` may put new entries meanwhile."""
        self._old_before = now - MAX_PENALTY_SECONDS
        try:
            reservation = self._start_in_order(machine, now, share)
            if reservation is not None:
                self._backfill(reservation, machine, now, share)
            return reservation
        finally:
            self._skipped.clear()
            while self._set_aside:
                self._enqueue(self._set_aside.pop())

    def _start_in_order(
        self, machine: Machine, now: float, share: FairShare | None
    ) -> Reservation | None:
        held = self._reservation_holder()
        may_pass = len(self._queues) > 1 and not self._is_firm
        if held and share and may_pass and (taken := self._start_rivals(held, machine, now, share)):
            return taken
        queued = held or self._first(share, SizeClass.SINGLE)
        while queued is not None:
            if not self._start(queued, machine, spare_only=False):
                if larger := self._gives_way_to(queued, machine, share):
                    queued = larger
                    continue
                if reservation := self._reserve(queued.entry, machine, now):
                    return reservation
                self._pass_over(queued, machine)
            queued = self._first(share, SizeClass.SINGLE)
        self._holder = None
        return None

    def _start_rivals(
        self,
        held: Queued,
        machine: Machine,
        now: float,
        share: FairShare,
    ) -> Reservation | None:
        """Starts what fits of the submitters whose turn comes before the reservation's.

        A wide entry among them takes the reservation if others would start ahead of both.
        """
        blocked = {held.entry.submitter}
        while machine.free():
            heads = self._heads(SizeClass.SINGLE, blocked)
            rivals = self._in_order([q for q in heads if share.passes(q.entry, held.entry)], share)
            for rival in rivals:
                if self._start(rival, machine, spare_only=False):
                    break  # which changes the order
                blocked.add(rival.entry.submitter)
                is_threatened = rival.entry.width > 1 and rival is not rivals[-1]
                if is_threatened and (taken := self._reserve(rival.entry, machine, now)):
                    return taken
            else:
                break
        return None

    def _reservation_holder(self) -> Queued | None:
        """The holder of the reservation, or its submitter's equal that has since overtaken it."""
        held = self._by_id.get(self._holder)
        if held is None or held.size_class is SizeClass.SINGLE:
            return None
        min_class = held.size_class if self.policy.favours_short else SizeClass.SINGLE
        return self._first_beside(held, min_class)

    def _first(self, share: FairShare | None, min_class: int) -> Queued | None:
        """The head of the queue of the submitter whose turn it is."""
        heads = self._heads(min_class, self._skipped)
        if len(heads) > 1 and share:
            return self._in_order(heads, share)[0]
        return heads[0] if heads else None

    def _in_order(self, heads: list[Queued], share: FairShare) -> list[Queued]:
        """Submitters' first entries by turn, but by share before the first that has wide work."""
        narrow = len(heads)
        if any(map(self._has_wide, heads)):
            heads = sorted(heads, key=lambda q: share.turn(q.entry.submitter, q.entry.width))
            narrow = next(at for at, queued in enumerate(heads) if self._has_wide(queued))
        return sorted(heads[:narrow], key=lambda q: share.share(q.entry.submitter)) + heads[narrow:]

    def _has_wide(self, head: Queued) -> bool:
        return self._first_beside(head, SizeClass.WIDE) is not None

    def _heads(self, min_class: int, without: set[str]) -> list[Queued]:
        """The first entry of each queue, the earliest first."""
        places = [
            (place[0][1:], place[1])
            for queue, entries in self._queues.items()
            if queue not in without and (place := entries.head(min_class, self._old_before))
        ]
        return [queued for _, queued in sorted(places)]

    def _first_beside(self, queued: Queued, min_class: int) -> Queued | None:
        """The head of the queue that `queued` is in."""
        place = self._queues[self._queue_of(queued.entry)].head(min_class, self._old_before)
        return place[1] if place else None

    def _gives_way_to(
        self, blocked: Queued, machine: Machine, share: FairShare | None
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
            if queue in self._skipped:
                continue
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
        self._is_firm &= entry.id == self._holder
        self._holder, self._cutoff = entry.id, cutoff
        return Reservation(entry, start)

    def _backfill(
        self, reservation: Reservation, machine: Machine, now: float, share: FairShare | None
    ) -> None:
        gap = reservation.start - now if self.policy.backfills else -math.inf
        # Past the cutoff a job must fit by its stated time too, or it would lengthen the gap.
        cautious = self._cutoff < math.inf
        queues = [queue for queue in self._queues if queue not in self._skipped]
        if share and len(queues) > 1:
            self._start_better_priorities(reservation, machine, share)
        is_wide = reservation.entry.width > 1
        order = (partial(share.turn, width=1) if is_wide else share.share) if share else None
        while queues and (free := machine.free()) > 0:
            queue = queues[0] if order is None else min(queues, key=order)
            entries = self._queues.get(queue)
            queued = entries and entries.backfill_candidate(free, machine.spare(), gap, cautious)
            if not queued:
                queues.remove(queue)
                self._start_trials(queue, reservation, machine)
                continue
            outlasts = (queued.longest if cautious else queued.length) > gap
            if not self._start(queued, machine, spare_only=outlasts):
                self._pass_over(queued, machine)
                if queue in self._skipped:
                    queues.remove(queue)
                continue
            # Or its own backfill would give the others one turn after another.
            self._is_firm |= queued.entry.submitter == reservation.entry.submitter
            if not queued.entry.gang or len(self._queues) > 1:
                self._cutoff = min(self._cutoff, math.nextafter(now, -math.inf))

    def _start_better_priorities(
        self, reservation: Reservation, machine: Machine, share: FairShare
    ) -> None:
        blocked = {reservation.entry.submitter}
        while free := machine.free():
            for queue in sorted((q for q in self._queues if q not in blocked), key=share.share):
                queued = self._queues[queue].backfill_candidate(free, free, math.inf, False)
                if queued and machine.start_ahead(queued.entry, as_trial=False):
                    self._note_start(queued)
                    break  # which changes the order
                blocked.add(queue)
            else:
                return

    def _start_trials(self, queue: str, reservation: Reservation, machine: Machine) -> None:
        latest = islice(reversed(self._unknown.get(queue, {}).values()), MAX_TRIAL_CANDIDATES)
        for queued in sorted(latest) if self.policy.backfills else ():
            entry = queued.entry
            while entry is not reservation.entry and entry.count and entry.width <= machine.free():
                if not machine.start_ahead(entry, as_trial=True):
                    break
                self._note_start(queued)

    def _start(self, queued: Queued, machine: Machine, spare_only: bool) -> bool:
        if not machine.start(queued.entry, spare_only):
            return False
        self._note_start(queued)
        return True

    def _note_start(self, queued: Queued) -> None:
        entry = queued.entry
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

    def _pass_over(self, queued: Queued, machine: Machine) -> None:
        if machine.is_closed(queued.entry.submitter):
            self._skipped.add(self._queue_of(queued.entry))
        else:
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
        if queued.length == math.inf:
            self._unknown.setdefault(queue, {})[queued.entry.id] = queued

    def _dequeue(self, queued: Queued) -> None:
        queue = self._queue_of(queued.entry)
        self._queues[queue].remove(queued)
        self._unknown.get(queue, {}).pop(queued.entry.id, None)
        if not self._queues[queue]:
            del self._queues[queue]
            self._unknown.pop(queue, None)
