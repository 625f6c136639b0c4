"""A slot that can be matched, and masks of them."""

from collections.abc import Iterator
from functools import lru_cache

from minipool.languages.classad import ClassAd
from minipool.protocol.message import Ad

Amounts = dict[str, int]  # by lower-case resource name; never changed in place

CPUS, MEMORY, DISK, GPUS = "cpus", "memory", "disk", "gpus"


class Slot:
    """A partitionable or static slot. It keeps its `bit` for as long as it is advertised."""

    __slots__ = ("ad", "bit", "index", "machine", "name", "partitionable", "spelling", "whole")

    def __init__(self, index: int, plain: Ad) -> None:
        self.index = index
        self.bit = 1 << index
        self.name: str = plain["Name"]
        self.machine: str = plain["Machine"]
        self.read(plain)

    def read(self, plain: Ad) -> None:
        ad = self.ad = ClassAd(plain)
        self.partitionable = ad.boolean("PartitionableSlot")
        self.spelling = _resource_names(ad.string("MachineResources", "Cpus Memory Disk"))
        self.whole: Amounts = {}
        for key, name in self.spelling.items():
            total = ad.integer("TotalSlot" + name, -1)
            self.whole[key] = total if total >= 0 else ad.integer(name)

    def seen_with(self, amounts: Amounts) -> ClassAd:
        """The ad as it would be with only `amounts` free."""
        return ClassAd(amounts, self.ad) if self.partitionable else self.ad

    def charge(self, request: Amounts) -> Amounts:
        """What a claim for `request` takes: all of a static slot."""
        return request if self.partitionable else self.whole


@lru_cache(256)
def _resource_names(listed: str) -> dict[str, str]:
    return {name.lower(): name for name in listed.replace(",", " ").split()}


def is_matchable(plain: Ad) -> bool:
    return plain.get("DynamicSlot") is not True and plain.get("SlotType") != "Dynamic"


def lowest(mask: int) -> int:
    """The index of the first slot of a mask that is not empty."""
    return (mask & -mask).bit_length() - 1


def indices(mask: int) -> Iterator[int]:
    digits = bin(mask)[:1:-1]
    index = digits.find("1")
    while index >= 0:
        yield index
        index = digits.find("1", index + 1)


def covers(amounts: Amounts, request: Amounts) -> bool:
    for name, wanted in request.items():  # noqa: SIM110 - several times faster than all()
        if amounts.get(name, 0) < wanted:
            return False
    return True


def less(amounts: Amounts, taken: Amounts) -> Amounts:
    return {name: amount - taken.get(name, 0) for name, amount in amounts.items()}


def more(amounts: Amounts, given: Amounts) -> Amounts:
    return {name: amount + given.get(name, 0) for name, amount in amounts.items()}
