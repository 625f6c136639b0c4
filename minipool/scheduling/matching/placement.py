"""Finds where a need fits: in a room as it is, or after others have left it."""

from collections.abc import Iterable
from typing import TypeVar

from minipool.scheduling.matching.gang import seatings
from minipool.scheduling.matching.job import Job
from minipool.scheduling.matching.ordering import preferred
from minipool.scheduling.matching.room import Room
from minipool.scheduling.matching.slots import Slot, less, more
from minipool.scheduling.matching.spec import Allocation, MatchSpec

T = TypeVar("T")


def place(spec: MatchSpec, room: Room, allowed: int) -> list[Allocation] | None:
    """A seat for every node, or none at all. The room is not changed."""
    if spec.width > room.cpus:
        return None
    if spec.nodes == 1:
        job = spec.first
        for slot in preferred(job, room, allowed):
            if charges := job.charges(slot, room.amounts[slot.index], 1):
                return [Allocation(slot, charges[0])]
        return None
    complete = (seating for seating in seatings(spec, room, allowed) if seating.is_complete)
    return next((seating.allocations() for seating in complete), None)


def suitable(job: Job, allowed: int) -> int:
    """Exactly the slots that would take the job if they were empty."""
    whole = job.table.whole
    mask = job.agreeable(whole, job.candidates(whole, allowed))
    if job.varying:
        return sum(slot.bit for slot in job.table.slots(mask) if job.charges(slot, slot.whole, 1))
    for name, amount in job.least.items():
        mask = mask and mask & whole.at_least(name, amount)
    return mask


def reach(spec: MatchSpec, allowed: int) -> int:
    """The slots that any node could use."""
    mask = 0
    for job in spec.kinds:
        mask |= suitable(job, allowed)
    return mask


def could_ever(spec: MatchSpec, allowed: int) -> bool:
    if spec.nodes == 1:
        return bool(suitable(spec.first, allowed))
    return place(spec, spec.table.whole, allowed) is not None


def occupy(room: Room, allocations: Iterable[Allocation]) -> None:
    for slot, charge in allocations:
        room.set(slot, less(room.amounts[slot.index], charge))


def vacate(room: Room, allocations: Iterable[Allocation]) -> None:
    for slot, charge in allocations:
        room.set(slot, more(room.amounts[slot.index], charge))


def place_after(
    spec: MatchSpec, room: Room, allowed: int, departures: Iterable[tuple[T, list[Allocation]]]
) -> tuple[T, list[Allocation]] | None:
    """Gives seats back to `room`, in turn, until the need fits: after which, and where."""
    tally = _Tally(spec, room, allowed)
    for label, leaving in departures:
        vacate(room, leaving)
        for slot, _ in leaving:
            tally.recount(slot)
        if tally.may_suffice() and (allocations := place(spec, room, tally.mask)):
            return label, allocations
    return None


class _Tally:
    """How many nodes of each kind would fit if the other kinds took nothing."""

    def __init__(self, spec: MatchSpec, room: Room, allowed: int) -> None:
        self._spec, self._room = spec, room
        self._accepted = {job: job.accepted() & allowed for job in spec.kinds}
        self._counts: dict[tuple[Job, Slot], int] = {}
        self._lacking = dict(spec.kinds)
        self.mask = 0  # the slots with room for some node
        for job in spec.kinds:
            mask = job.candidates(room, allowed)
            for slot in spec.table.slots(sum(room.tightest_first(mask, job.least))):
                self._count(job, slot)

    def recount(self, slot: Slot) -> None:
        for job, mask in self._accepted.items():
            if mask & slot.bit:
                self._count(job, slot)

    def may_suffice(self) -> bool:
        return max(self._lacking.values()) <= 0

    def _count(self, job: Job, slot: Slot) -> None:
        count = len(job.charges(slot, self._room.amounts[slot.index], self._spec.kinds[job]))
        self._lacking[job] -= count - self._counts.get((job, slot), 0)
        self._counts[job, slot] = count
        if count:
            self.mask |= slot.bit
