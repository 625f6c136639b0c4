"""Every slot that can be matched, with its groupings kept up to date as ads change."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator

from minipool.protocol.message import Ad
from minipool.scheduling.matching.journal import Journal
from minipool.scheduling.matching.room import Room
from minipool.scheduling.matching.slots import Slot, indices
from minipool.scheduling.matching.traits import Trait


def in_order(machines: Iterable[str]) -> list[str]:
    """With node9 before node10."""
    return sorted(sorted(machines), key=len)


class SlotTable:
    """`journal` notes each change that could alter a match. When `epoch` moves, slots have begun
    to offer or read attributes that they did not before, and jobs must be compiled again."""

    def __init__(self) -> None:
        self.by_name: dict[str, Slot] = {}
        self.by_index: dict[int, Slot] = {}
        self.whole = Room()
        self.present = 0
        self.draining = 0
        self.reachable = 0
        self.journal = Journal()
        self.epoch = 0
        self.defined: set[str] = set()  # lower-case attributes that some slot has had
        self.resources: dict[str, str] = {}  # likewise, with their spelling
        self.traits: dict[str, Trait] = {}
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
        for trait in self.traits.values():
            growth = trait.growth
            changed |= trait.file(slot)
            self.epoch += trait.growth - growth
        if changed:
            self.journal.note(slot.bit)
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
        for trait in self.traits.values():
            trait.forget(slot)
        heapq.heappush(self._vacant, slot.index)
        self.journal.note(slot.bit)

    def set_linked(self, machine: str, linked: bool) -> None:
        """Whether the schedd can reach a machine."""
        mask = self.machine_masks[machine]
        if linked:
            self._linked.add(machine)
            self.reachable |= mask
        else:
            self._linked.discard(machine)
            self.reachable &= ~mask
        self.journal.note(mask)

    def unlink_all(self) -> None:
        self._linked.clear()
        self.reachable = 0
        self.journal.note(self.present)

    def trait(self, name: str) -> Trait:
        trait = self.traits.get(name)
        if trait is None:
            trait = self.traits[name] = Trait(name)
            for slot in self.by_index.values():
                trait.file(slot)
        return trait

    def _add(self, plain: Ad) -> Slot:
        index = heapq.heappop(self._vacant) if self._vacant else len(self.by_index)
        slot = Slot(index, plain)
        self.by_name[slot.name] = self.by_index[index] = slot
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
