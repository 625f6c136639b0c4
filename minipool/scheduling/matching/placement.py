"""Finds where a job or gang fits: in what is free now, or after claims have ended."""

from collections.abc import Iterable
from typing import TypeVar

from minipool.scheduling.matching.gang import gang_placements
from minipool.scheduling.matching.job import CompiledJob
from minipool.scheduling.matching.ordering import preferred
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.slots import Slot, less, more
from minipool.scheduling.matching.spec import Allocation, MatchSpec

T = TypeVar("T")


def place(spec: MatchSpec, free: FreeResources, allowed: int) -> list[Allocation] | None:
    """An allocation for every node, or none at all. `free` is not changed."""
    if spec.width > free.cpus:
        return None
    if spec.nodes == 1:
        job = spec.first
        for slot in preferred(job, free, allowed):
            if charges := job.charges(slot, free.amounts[slot.index], 1):
                return [Allocation(slot, charges[0])]
        return None
    placements = gang_placements(spec, free, allowed)
    return next((each.allocations() for each in placements if each.is_complete), None)


def suitable(job: CompiledJob, allowed: int) -> int:
    """Exactly the slots that would take the job if they were empty."""
    whole = job.table.whole
    mask = job.accepted_now(whole, job.candidates(whole, allowed))
    if job.varying:
        return sum(slot.bit for slot in job.table.slots(mask) if job.charges(slot, slot.whole, 1))
    for name, amount in job.least.items():
        mask = mask and mask & whole.at_least(name, amount)
    return mask


def suitable_for_any(spec: MatchSpec, allowed: int) -> int:
    """The slots that any node could use."""
    mask = 0
    for job in spec.kinds:
        mask |= suitable(job, allowed)
    return mask


def fits_empty_pool(spec: MatchSpec, allowed: int) -> bool:
    if spec.nodes == 1:
        return bool(suitable(spec.first, allowed))
    return place(spec, spec.table.whole, allowed) is not None


def allocate(free: FreeResources, allocations: Iterable[Allocation]) -> None:
    for slot, charge in allocations:
        free.set(slot, less(free.amounts[slot.index], charge))


def release(free: FreeResources, allocations: Iterable[Allocation]) -> None:
    for slot, charge in allocations:
        free.set(slot, more(free.amounts[slot.index], charge))


def place_after(
    spec: MatchSpec,
    free: FreeResources,
    allowed: int,
    releases: Iterable[tuple[T, list[Allocation]]],
) -> tuple[T, list[Allocation]] | None:
    """Adds `releases` to `free`, in turn, until the request fits: after which, and where."""
    tally = _Tally(spec, free, allowed)
    for label, leaving in releases:
        release(free, leaving)
        for slot, _ in leaving:
            tally.recount(slot)
        if tally.may_suffice() and (allocations := place(spec, free, tally.mask)):
            return label, allocations
    return None


class _Tally:
    """How many nodes of each kind would fit if the other kinds took nothing."""

    def __init__(self, spec: MatchSpec, free: FreeResources, allowed: int) -> None:
        self._spec, self._free = spec, free
        self._accepted = {job: job.accepted() & allowed for job in spec.kinds}
        self._counts: dict[tuple[CompiledJob, Slot], int] = {}
        self._lacking = dict(spec.kinds)
        self.mask = 0  # the slots with room for some node
        for job in spec.kinds:
            mask = job.candidates(free, allowed)
            for slot in spec.table.slots(sum(free.tightest_first(mask, job.least))):
                self._count(job, slot)

    def recount(self, slot: Slot) -> None:
        for job, mask in self._accepted.items():
            if mask & slot.bit:
                self._count(job, slot)

    def may_suffice(self) -> bool:
        return max(self._lacking.values()) <= 0

    def _count(self, job: CompiledJob, slot: Slot) -> None:
        count = len(job.charges(slot, self._free.amounts[slot.index], self._spec.kinds[job]))
        self._lacking[job] -= count - self._counts.get((job, slot), 0)
        self._counts[job, slot] = count
        if count:
            self.mask |= slot.bit
