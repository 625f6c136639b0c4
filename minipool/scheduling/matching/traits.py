"""Slots grouped by one attribute: those of one kind cannot be told apart by reading it."""

from collections.abc import Hashable

from minipool.languages.classad.values import SCALARS
from minipool.scheduling.matching.reading import Reading, Stability, read
from minipool.scheduling.matching.slots import Slot

_MAX_RECIPES = 8
_NO_CAPACITY: frozenset[str] = frozenset()


class Kind:
    """`capacity` names the resources whose free amounts the attribute also depends on."""

    __slots__ = ("capacity", "mask", "signature")

    def __init__(self, signature: Hashable, capacity: frozenset[str]) -> None:
        self.signature = signature
        self.capacity = capacity
        self.mask = 0


class Trait:
    """`job_names`, `capacity` and `stability` cover every slot seen, so they only grow."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.kind_of: dict[int, Kind] = {}  # by slot index
        self.job_names: set[str] = set()
        self.capacity: set[str] = set()
        self.stability = Stability.FIXED
        self.growth = 0
        self._kinds: dict[Hashable, Kind] = {}
        # Following references is slow, and slots mostly differ in their literals alone.
        self._recipes: list[list[str]] = []
        self._shapes: dict[Hashable, frozenset[str]] = {}

    def file(self, slot: Slot) -> bool:
        """Puts a new or changed slot with its kind. False if it was there already."""
        signature, capacity = self._signature(slot)
        kind = self._kinds.get(signature)
        if kind is None:
            kind = self._kinds[signature] = Kind(signature, capacity)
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
        for names in self._recipes:
            shape, literals = _split(slot, names)
            if (capacity := self._shapes.get(shape)) is not None:
                return (shape, literals), capacity
        reading = read(slot.ad, [self.name])
        names = sorted(reading.own)
        capacity = reading.own.intersection(unseen)
        self._grow(reading, capacity)
        shape, literals = _split(slot, names)
        self._shapes[shape] = capacity
        if names not in self._recipes:
            self._recipes = [names, *self._recipes[: _MAX_RECIPES - 1]]
        return (shape, literals), capacity

    def _grow(self, reading: Reading, capacity: frozenset[str]) -> None:
        before = (len(self.job_names), len(self.capacity), self.stability)
        self.job_names |= reading.other
        self.capacity |= capacity
        self.stability = max(self.stability, reading.stability)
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
