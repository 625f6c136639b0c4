"""The order in which a job prefers slots: by rank, then by best fit."""

from collections.abc import Iterator, Sequence

from minipool.scheduling.matching.column import Column
from minipool.scheduling.matching.job import Job
from minipool.scheduling.matching.room import Room
from minipool.scheduling.matching.slots import Slot, lowest


def tiers(job: Job, room: Room, allowed: int) -> Iterator[int]:
    """The job's candidates in masks of equal rank, the best first."""
    mask = job.candidates(room, allowed)
    return _split(job.ranks, mask, room) if mask else iter(())


def _split(ranks: Sequence[Column[float]], mask: int, room: Room) -> Iterator[int]:
    if not ranks:
        yield mask
        return
    for _, equal in ranks[0].falling(mask, room):
        yield from _split(ranks[1:], equal, room)


def best_fit_first(job: Job, room: Room, tier: int) -> Iterator[Slot]:
    """The fullest slots come first, so that whole machines stay free for wide jobs."""
    slots = job.table.by_index
    for mask in room.tightest_first(tier, job.least):
        mask = job.agreeable(room, mask)
        while mask:
            slot = slots[lowest(mask)]
            yield slot
            mask ^= slot.bit


def preferred(job: Job, room: Room, allowed: int) -> Iterator[Slot]:
    for tier in tiers(job, room, allowed):
        yield from best_fit_first(job, room, tier)
