"""Every slot that can be matched, with its groupings kept up to date as ads change."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator

from minipool.protocol.message import Ad
from minipool.scheduling.matching.change_log import ChangeLog
from minipool.scheduling.matching.indexes import AttributeIndex
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.slots import Slot, indices


def in_order(machines: Iterable[str]) -> list[str]:
    """Sorts machine names, with node9 before node10."""
    return sorted(sorted(machines), key=len)


class SlotTable:
    """The pool's slots. `changes` notes each change that could alter a match. When `epoch` moves,
    slots offer or read attributes that they did not before, and jobs must be compiled again."""

    def __init__(self) -> None:
        self.by_name: dict[str, Slot] = {}
        self.by_index: dict[int, Slot] = {}
        self.whole = FreeResources()
        self.present = 0
        self.draining = 0
        self.reachable = 0
        self.changes = ChangeLog()
        self.epoch = 0
        self.defined: set[str] = set()  # lower-case attributes that some slot has had
        self.resources: dict[str, str] = {}  # likewise, with their spelling
        self.indexes: dict[str, AttributeIndex] = {}
        self.machine_masks: Counter[str] = Counter()
        self._linked: set[str] = set()
        self._vacant: list[int] = []

    @property
    def usable(self) -> int:
        return self.reachable & ~self.draining

    def slots(self, mask: int) -> Iterator[Slot]:
        return map(self.by_index.__getitem__, indices(mask))

    def machines(self, mask: int) -> list[str]:
        return in_order({slot.machine for slot in self.slots(mask)})

    def put(self, plain: Ad) -> bool:
        """Adds or updates a slot. False if nothing has changed that matters to a match."""
        slot = self.by_name.get(plain["Name"])
        if slot is None:
            slot, changed = self._add(plain), True
        else:
            before = (slot.whole, slot.partitionable)
            slot.read(plain)
            changed = before != (slot.whole, slot.partitionable)
        if changed:
            self.whole.set(slot, slot.whole)
        if slot.ad.boolean("Draining") != bool(self.draining & slot.bit):
            self.draining ^= slot.bit
            changed = True
        if self._learn_names(slot):
            self.epoch += 1
            changed = True
        for index in self.indexes.values():
            growth = index.growth
            changed |= index.put(slot)
            self.epoch += index.growth - growth
        if changed:
            self.changes.note(slot.bit)
        return changed

    def remove(self, slot: Slot) -> None:
        del self.by_name[slot.name], self.by_index[slot.index]
        self.whole.set(slot, {})
        self.present &= ~slot.bit
        self.draining &= ~slot.bit
        self.reachable &= ~slot.bit
        self.machine_masks[slot.machine] ^= slot.bit
        if not self.machine_masks[slot.machine]:
            del self.machine_masks[slot.machine]
        for index in self.indexes.values():
            index.forget(slot)
        heapq.heappush(self._vacant, slot.index)
        self.changes.note(slot.bit)

    def set_linked(self, machine: str, linked: bool) -> None:
        """Notes whether the schedd can reach a machine."""
        mask = self.machine_masks[machine]
        if linked:
            self._linked.add(machine)
            self.reachable |= mask
        else:
            self._linked.discard(machine)
            self.reachable &= ~mask
        self.changes.note(mask)

    def unlink_all(self) -> None:
        self._linked.clear()
        self.reachable = 0
        self.changes.note(self.present)

    def index(self, name: str) -> AttributeIndex:
        index = self.indexes.get(name)
        if index is None:
            index = self.indexes[name] = AttributeIndex(name)
            for slot in self.by_index.values():
                index.put(slot)
        return index

    def _add(self, plain: Ad) -> Slot:
        number = heapq.heappop(self._vacant) if self._vacant else len(self.by_index)
        slot = Slot(number, plain)
        self.by_name[slot.name] = self.by_index[number] = slot
        self.present |= slot.bit
        self.machine_masks[slot.machine] |= slot.bit
        if slot.machine in self._linked:
            self.reachable |= slot.bit
        return slot

    def _learn_names(self, slot: Slot) -> bool:
        names = slot.ad.entries.keys()
        if names <= self.defined and slot.spelling.keys() <= self.resources.keys():
            return False
        self.defined.update(names, slot.spelling)
        self.resources |= slot.spelling
        return True
