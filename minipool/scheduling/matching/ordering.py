"""The order in which a job prefers slots: by rank, then by best fit."""

from collections.abc import Iterator, Sequence

from minipool.scheduling.matching.column import Column
from minipool.scheduling.matching.job import CompiledJob
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.slots import Slot, lowest


def tiers(job: CompiledJob, free: FreeResources, allowed: int) -> Iterator[int]:
    """The job's candidates in masks of equal rank, the best first."""
    mask = job.candidates(free, allowed)
    return _split(job.ranks, mask, free) if mask else iter(())


def _split(ranks: Sequence[Column[float]], mask: int, free: FreeResources) -> Iterator[int]:
    if not ranks:
        yield mask
        return
    for _, equal in ranks[0].descending(mask, free):
        yield from _split(ranks[1:], equal, free)


def best_fit_first(job: CompiledJob, free: FreeResources, tier: int) -> Iterator[Slot]:
    """The fullest slots come first, so that whole machines stay free for wide jobs."""
    slots = job.table.by_index
    for mask in free.tightest_first(tier, job.least):
        mask = job.accepted_now(free, mask)
        while mask:
            slot = slots[lowest(mask)]
            yield slot
            mask ^= slot.bit


def preferred(job: CompiledJob, free: FreeResources, allowed: int) -> Iterator[Slot]:
    for tier in tiers(job, free, allowed):
        yield from best_fit_first(job, free, tier)
