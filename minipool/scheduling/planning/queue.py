"""Waiting entries, indexed so that a pass looks at few of them however many wait."""

import math
from bisect import bisect_left, bisect_right, insort
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from minipool.scheduling.planning.model import Entry


class SizeClass(IntEnum):
    """How hard it is for an entry to find free CPUs among smaller ones."""

    SINGLE = 0
    WIDE = 1
    GANG = 2

    @staticmethod
    def of(entry: Entry) -> "SizeClass":
        if entry.width <= 1:
            return SizeClass.SINGLE
        return SizeClass.GANG if entry.gang else SizeClass.WIDE


# Minus the job priority, a time, and a unique arrival number.
Key = tuple[int, float, int]


class Queued(NamedTuple):
    """An entry with its sort keys. These themselves sort in the order for backfill."""

    fill_key: tuple[int, float, Key]  # minus the job priority, the size, and the age key
    age_key: Key  # by submit time
    head_key: Key  # by submit time plus penalty
    length: float
    longest: float
    size_class: SizeClass
    backfills: bool
    entry: Entry


Place = tuple[Key, Queued]


class _SameWidth(Struct):
    """The backfill candidates of one width."""

    queued: list[Queued] = []
    lengths: list[float] = []


class EntryQueue:
    """The entries of one submitter, or of everybody where there is no fair share."""

    def __init__(self) -> None:
        self._heads: list[list[Place]] = [[], [], []]  # by size class
        self._oldest: list[list[Place]] = [[], [], []]
        self._by_width: dict[int, _SameWidth] = {}
        self._widths: list[int] = []

    def __bool__(self) -> bool:
        return any(self._heads)

    def add(self, queued: Queued) -> None:
        insort(self._heads[queued.size_class], (queued.head_key, queued))
        insort(self._oldest[queued.size_class], (queued.age_key, queued))
        if not queued.backfills:
            return
        width = queued.entry.width
        same = self._by_width.get(width)
        if same is None:
            same = self._by_width[width] = _SameWidth()
            insort(self._widths, width)
        insort(same.queued, queued)
        insort(same.lengths, queued.length)

    def remove(self, queued: Queued) -> None:
        heads, oldest = self._heads[queued.size_class], self._oldest[queued.size_class]
        del oldest[bisect_left(oldest, (queued.age_key,))]
        del heads[bisect_left(heads, (queued.head_key,))]
        if not queued.backfills:
            return
        width = queued.entry.width
        same = self._by_width[width]
        del same.queued[bisect_left(same.queued, queued)]
        del same.lengths[bisect_left(same.lengths, queued.length)]
        if not same.queued:
            del self._by_width[width]
            del self._widths[bisect_left(self._widths, width)]

    def head(self, min_class: int, old_before: float) -> Place | None:
        """The first of at least this class. Those older than `old_before` have no penalty."""
        firsts = [places[0] for places in self._heads[min_class:] if places]
        for places in self._oldest[min_class:]:
            if places and places[0][1].entry.submitted < old_before:
                firsts.append(places[0])
        first = min(firsts, default=None)
        if first is None or first[1].entry.gang:
            return first
        # Serial jobs have no penalty, so they meet gangs in order of submission.
        return min(firsts, key=lambda place: place[1].age_key)

    def backfill_candidate(
        self, free: int, spare: int, gap: float, cautious: bool
    ) -> Queued | None:
        """The first entry that fits in `spare` CPUs, or in `free` CPUs for `gap` seconds."""
        best = None
        for width in self._widths[: bisect_right(self._widths, free)]:
            same = self._by_width[width]
            allowed = math.inf if width <= spare else gap
            if same.lengths[0] > allowed:
                continue
            for queued in same.queued:
                if best is not None and queued.fill_key > best.fill_key:
                    break
                if (queued.longest if cautious else queued.length) <= allowed:
                    best = queued
                    break
        return best
