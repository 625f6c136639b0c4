"""How much of each resource every slot has to give: now, when empty, or in some supposed future."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from minipool.scheduling.matching.change_log import ChangeLog
from minipool.scheduling.matching.slots import CPUS, MEMORY, Amounts, Slot, lowest

_MAX_LOOKUPS = 32  # a job may ask for any resource; past this, empty lookups are not kept
_EXACT_BITS = 4  # amounts that agree in this many leading bits share a level


def _level(amount: int) -> int:
    shift = amount.bit_length() - _EXACT_BITS
    return amount >> shift << shift if shift > 0 else amount


class _SlotsByAmount(Struct):
    """Slots by their amount of one resource. Levels keep the list short however amounts vary."""

    by_amount: dict[int, int] = {}
    by_level: dict[int, int] = {}
    levels: list[int] = []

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

    def copy(self) -> "_SlotsByAmount":
        return _SlotsByAmount(self.by_amount.copy(), self.by_level.copy(), self.levels.copy())


class FreeResources:
    """Amounts by slot. Any below zero, as after a slot shrank under its claims, count as 0."""

    def __init__(self) -> None:
        self.amounts: dict[int, Amounts] = {}  # by slot index
        self.cpus = 0
        self.changes = ChangeLog()
        self.by_column: dict[Any, Any] = {}  # what columns have worked out for these amounts
        self._lookups: dict[str, _SlotsByAmount] = {}

    def copy(self) -> "FreeResources":
        copy = FreeResources()
        copy.amounts, copy.cpus = self.amounts.copy(), self.cpus
        copy._lookups = {name: lookup.copy() for name, lookup in self._lookups.items()}
        return copy

    def set(self, slot: Slot, amounts: Amounts) -> None:
        before = self.amounts.get(slot.index, {})
        self.amounts[slot.index] = amounts
        for name, lookup in self._lookups.items():
            old, new = before.get(name, 0), amounts.get(name, 0)
            if old != new:
                lookup.toggle(slot.bit, old)
                lookup.toggle(slot.bit, new)
        self.cpus += max(amounts.get(CPUS, 0), 0) - max(before.get(CPUS, 0), 0)
        self.changes.note(slot.bit)

    def _lookup(self, name: str) -> _SlotsByAmount:
        """Slots by their amount of a resource, made when it is first needed."""
        lookup = self._lookups.get(name)
        if lookup is None:
            lookup = _SlotsByAmount()
            for index, amounts in self.amounts.items():
                lookup.toggle(1 << index, amounts.get(name, 0))
            if lookup.levels or len(self._lookups) < _MAX_LOOKUPS:
                self._lookups[name] = lookup
        return lookup

    def alike(self, slot: Slot, name: str) -> int:
        """Slots that have just as much of a resource as this one."""
        amount = self.amounts[slot.index].get(name, 0)
        if amount > 0:
            return self._lookup(name).by_amount[amount]
        return slot.bit if amount else ~self.roughly(name, 1)

    def roughly(self, name: str, amount: int) -> int:
        """Every slot with at least this positive amount, and some with a little less."""
        lookup = self._lookup(name)
        mask = 0
        for level in lookup.from_level(amount):
            mask |= lookup.by_level[level]
        return mask

    def at_least(self, name: str, amount: int) -> int:
        """Exactly the slots with at least this positive amount."""
        mask = self.roughly(name, amount)
        lookup = self._lookup(name)
        doubtful = 0 if amount == _level(amount) else lookup.by_level.get(_level(amount), 0)
        while doubtful:
            held = self.amounts[lowest(doubtful)][name]
            doubtful ^= lookup.by_amount[held]
            if held < amount:
                mask ^= lookup.by_amount[held]
        return mask

    def tightest_first(self, mask: int, request: Amounts) -> Iterator[int]:
        """Parts of `mask` that may hold the request: fewest CPUs first, then least memory."""
        for same_cpus in self._ascending(mask, CPUS, request.get(CPUS, 1)):
            yield from self._ascending(same_cpus, MEMORY, request.get(MEMORY, 0))

    def _ascending(self, mask: int, name: str, least: int) -> Iterator[int]:
        lookup = self._lookup(name)
        for level in lookup.from_level(least):
            if found := mask & lookup.by_level.get(level, 0):
                yield found
                mask ^= found
                if not mask:
                    return
        if not least:
            yield mask
