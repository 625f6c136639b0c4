"""All that must be found at once: one slot for a serial job, or every node of a gang."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from minipool.languages.classad import ClassAd, parse, unparse
from minipool.scheduling.matching.column import Column, Columns
from minipool.scheduling.matching.job import CompiledJob, SiteRanks
from minipool.scheduling.matching.slots import CPUS, Amounts, Slot


class Allocation(NamedTuple):
    """Where one job or node goes, and what it takes there."""

    slot: Slot
    charge: Amounts


class MatchSpec:
    """The jobs of one match. `parts` are as submitted; `kinds` adds up those that match alike."""

    def __init__(
        self, parts: Sequence[tuple[ClassAd, int]], gang: bool, columns: Columns, site: SiteRanks
    ) -> None:
        self.columns = columns
        self.site = site
        self.table = columns.table
        self.epoch = self.table.epoch
        self.parts = [(CompiledJob(ad, gang, columns, site), count) for ad, count in parts]
        self.first = self.parts[0][0]
        alike: dict[object, CompiledJob] = {}
        self.kind_of = [alike.setdefault(job.key, job) for job, _ in self.parts]
        self.kinds = dict.fromkeys(alike.values(), 0)
        for kind, (_, count) in zip(self.kind_of, self.parts, strict=True):
            self.kinds[kind] += count
        self.nodes = sum(self.kinds.values())
        self.width = sum(job.least[CPUS] * count for job, count in self.kinds.items())
        self.is_timed = any(job.is_timed for job in self.kinds)
        self.is_plain = all(job.is_plain for job in self.kinds)
        self.has_limits = any(job.limits for job in self.kinds)
        ad = self.first.ad
        self.spreads = gang and ad.string("MpiPlacement").lower() == "spread"
        self.groups: Column[str] | None = None
        if gang and ad.boolean("WantParallelSchedulingGroups"):
            self.groups = columns.get(parse("TARGET.ParallelSchedulingGroup"), ad, unparse)

    @cached_property
    def jobs(self) -> list[CompiledJob]:
        """One for each node, in the order of a placement's allocations."""
        return [job for job, count in self.parts for _ in range(count)]
