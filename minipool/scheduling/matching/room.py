"""How much of each resource every slot has to give: now, when empty, or in some supposed future."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Any

from minipool.scheduling.matching.journal import Journal
from minipool.scheduling.matching.slots import CPUS, MEMORY, Amounts, Slot, lowest

_MAX_GAUGES = 32  # a job may ask for any resource; past this, empty gauges are not kept
_EXACT_BITS = 4  # amounts that agree in this many leading bits share a level


def _level(amount: int) -> int:
    shift = amount.bit_length() - _EXACT_BITS
    return amount >> shift << shift if shift > 0 else amount


class _Gauge:
    """Slots by their amount of one resource. Levels keep the list short however amounts vary."""

    __slots__ = ("by_amount", "by_level", "levels")

    def __init__(self) -> None:
        self.by_amount: dict[int, int] = {}
        self.by_level: dict[int, int] = {}
        self.levels: list[int] = []

    def toggle(self, bit: int, amount: int) -> None:
        if amount <= 0:
            return
        if mask := self.by_amount.pop(amount, 0) ^ bit:
            self.by_amount[amount] = mask
        level = _level(amount)
        before = self.by_level.pop(level, 0)
        if before == bit:
            self.levels.remove(level)
            return
        self.by_level[level] = before ^ bit
        if not before:
            insort(self.levels, level)

    def from_level(self, amount: int) -> list[int]:
        return self.levels[bisect_left(self.levels, _level(amount)) :]

    def copy(self) -> "_Gauge":
        twin = _Gauge()
        twin.by_amount, twin.by_level = self.by_amount.copy(), self.by_level.copy()
        twin.levels = self.levels.copy()
        return twin


class Room:
    """Amounts below zero, as after a slot has shrunk under its claims, count as none."""

    def __init__(self) -> None:
        self.amounts: dict[int, Amounts] = {}  # by slot index
        self.cpus = 0
        self.journal = Journal()
        self.surveys: dict[Any, Any] = {}  # what columns have worked out for this room
        self._gauges: dict[str, _Gauge] = {}

    def copy(self) -> "Room":
        twin = Room()
        twin.amounts, twin.cpus = self.amounts.copy(), self.cpus
        twin._gauges = {name: gauge.copy() for name, gauge in self._gauges.items()}
        return twin

    def set(self, slot: Slot, amounts: Amounts) -> None:
        before = self.amounts.get(slot.index, {})
        self.amounts[slot.index] = amounts
        for name, gauge in self._gauges.items():
            old, new = before.get(name, 0), amounts.get(name, 0)
            if old != new:
                gauge.toggle(slot.bit, old)
                gauge.toggle(slot.bit, new)
        self.cpus += max(amounts.get(CPUS, 0), 0) - max(before.get(CPUS, 0), 0)
        self.journal.note(slot.bit)

    def _gauge(self, name: str) -> _Gauge:
        """Made when it is first needed."""
        gauge = self._gauges.get(name)
        if gauge is None:
            gauge = _Gauge()
            for index, amounts in self.amounts.items():
                gauge.toggle(1 << index, amounts.get(name, 0))
            if gauge.levels or len(self._gauges) < _MAX_GAUGES:
                self._gauges[name] = gauge
        return gauge

    def alike(self, slot: Slot, name: str) -> int:
        """Slots that have just as much of a resource as this one."""
        amount = self.amounts[slot.index].get(name, 0)
        if amount > 0:
            return self._gauge(name).by_amount[amount]
        return slot.bit if amount else ~self.roughly(name, 1)

    def roughly(self, name: str, amount: int) -> int:
        """Every slot with at least this positive amount, and some with a little less."""
        gauge = self._gauge(name)
        mask = 0
        for level in gauge.from_level(amount):
            mask |= gauge.by_level[level]
        return mask

    def at_least(self, name: str, amount: int) -> int:
        """Exactly the slots with at least this positive amount."""
        mask = self.roughly(name, amount)
        gauge = self._gauge(name)
        doubtful = 0 if amount == _level(amount) else gauge.by_level.get(_level(amount), 0)
        while doubtful:
            held = self.amounts[lowest(doubtful)][name]
            doubtful ^= gauge.by_amount[held]
            if held < amount:
                mask ^= gauge.by_amount[held]
        return mask

    def tightest_first(self, mask: int, request: Amounts) -> Iterator[int]:
        """Parts of `mask` that may hold the request: fewest CPUs first, then least memory."""
        for same_cpus in self._rising(mask, CPUS, request.get(CPUS, 1)):
            yield from self._rising(same_cpus, MEMORY, request.get(MEMORY, 0))

    def _rising(self, mask: int, name: str, least: int) -> Iterator[int]:
        gauge = self._gauge(name)
        for level in gauge.from_level(least):
            if found := mask & gauge.by_level.get(level, 0):
                yield found
                mask ^= found
                if not mask:
                    return
        if not least:
            yield mask
