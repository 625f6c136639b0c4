"""Slots grouped by one attribute: those of one kind cannot be told apart by reading it."""

from collections.abc import Hashable
from dataclasses import dataclass

from minipool.languages.classad.values import SCALARS
from minipool.scheduling.matching.dependencies import AttributesRead, Stability, read
from minipool.scheduling.matching.slots import Slot

_MAX_NAME_LISTS = 8
_NO_CAPACITY: frozenset[str] = frozenset()


@dataclass(slots=True, eq=False)
class SlotKind:
    """Slots alike in one attribute. `capacity` names the resources that it also depends on."""

    signature: Hashable
    capacity: frozenset[str]
    mask: int = 0


class AttributeIndex:
    """Slots by one attribute. `job_names`, `capacity` and `stability` cover all ever seen."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.kind_of: dict[int, SlotKind] = {}  # by slot index
        self.job_names: set[str] = set()
        self.capacity: set[str] = set()
        self.stability = Stability.FIXED
        self.growth = 0
        self._kinds: dict[Hashable, SlotKind] = {}
        # Following references is slow, and slots mostly differ in their literals alone.
        self._name_lists: list[list[str]] = []
        self._shapes: dict[Hashable, frozenset[str]] = {}

    def put(self, slot: Slot) -> bool:
        """Puts a new or changed slot with its kind. False if it was there already."""
        signature, capacity = self._signature(slot)
        kind = self._kinds.get(signature)
        if kind is None:
            kind = self._kinds[signature] = SlotKind(signature, capacity)
        elif self.kind_of.get(slot.index) is kind:
            return False
        self.forget(slot)
        kind.mask |= slot.bit
        self.kind_of[slot.index] = kind
        return True

    def forget(self, slot: Slot) -> None:
        if kind := self.kind_of.pop(slot.index, None):
            kind.mask ^= slot.bit
            if not kind.mask:
                del self._kinds[kind.signature]

    def _signature(self, slot: Slot) -> tuple[Hashable, frozenset[str]]:
        unseen = slot.whole if slot.partitionable else ()
        entry = slot.ad.entries.get(self.name)
        if entry and type(entry[1]) in SCALARS and self.name not in unseen:
            return repr(entry[1]), _NO_CAPACITY
        for names in self._name_lists:
            shape, literals = _split(slot, names)
            if (capacity := self._shapes.get(shape)) is not None:
                return (shape, literals), capacity
        found = read(slot.ad, [self.name])
        names = sorted(found.own)
        capacity = found.own.intersection(unseen)
        self._grow(found, capacity)
        shape, literals = _split(slot, names)
        self._shapes[shape] = capacity
        if names not in self._name_lists:
            self._name_lists = [names, *self._name_lists[: _MAX_NAME_LISTS - 1]]
        return (shape, literals), capacity

    def _grow(self, found: AttributesRead, capacity: frozenset[str]) -> None:
        before = (len(self.job_names), len(self.capacity), self.stability)
        self.job_names |= found.other
        self.capacity |= capacity
        self.stability = max(self.stability, found.stability)
        self.growth += before != (len(self.job_names), len(self.capacity), self.stability)


def _split(slot: Slot, names: list[str]) -> tuple[Hashable, Hashable]:
    """What decides which attributes are read, and the literal values among them."""
    entries = slot.ad.entries
    shape: list[object] = [*names]
    literals = []
    for name in names:
        entry = entries.get(name)
        if slot.partitionable and name in slot.whole:
            shape.append(0)
        elif entry is None:
            shape.append(None)
        elif type(value := entry[1]) in SCALARS:
            shape.append(1)
            literals.append(repr(value))  # Python takes 1, 1.0 and True for one key
        else:
            shape.append(repr(value))
    return tuple(shape), tuple(literals)
