"""The slots' ads, summed by machine, state and checkpoint platform."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from minipool.client.jobs import Ad
from minipool.client.pool import Pool
from minipool.wording import natural_order

STATES = ("Claimed", "Preempting", "Matched", "Owner", "Drained", "Unclaimed")
_WANTED = (
    "Name Machine State Activity Cpus Memory DynamicSlot Draining JobId RemoteUser "
    "CheckpointPlatform GPUs GPUs_DeviceName"
)


@dataclass
class SlotGroup:
    """Some slots and their totals. A partitionable one counts only what is not yet claimed."""

    name: str
    slots: list[Ad] = field(default_factory=list)
    cpus: Counter[str] = field(default_factory=Counter)  # by state
    memory: Counter[str] = field(default_factory=Counter)
    gpus: Counter[str] = field(default_factory=Counter)

    def add(self, slot: Ad) -> None:
        self.slots.append(slot)
        self.cpus[slot["State"]] += _amount(slot.get("Cpus"))
        self.memory[slot["State"]] += _amount(slot.get("Memory"))
        self.gpus[slot["State"]] += _amount(slot.get("GPUs"))

    @property
    def gpu_models(self) -> list[str]:
        names = (slot.get("GPUs_DeviceName") for slot in self.slots)
        return list(dict.fromkeys(str(name) for name in names if name))

    @property
    def machines(self) -> list[str]:
        return list({slot["Machine"]: None for slot in self.slots})

    @property
    def jobs(self) -> list[str]:
        return list({slot["JobId"]: None for slot in self.slots if slot.get("JobId")})

    @property
    def draining(self) -> bool:
        return any(slot.get("Draining") is True for slot in self.slots)


@dataclass
class SlotSummary:
    pool: SlotGroup
    machines: list[SlotGroup]
    platforms: list[SlotGroup]


def summarize(pool: Pool) -> SlotSummary:
    whole = SlotGroup("")
    machines: dict[str, SlotGroup] = {}
    platforms: dict[str, SlotGroup] = {}
    ads = pool.status(attributes=_WANTED.split())
    for slot in sorted(ads, key=lambda ad: natural_order(f"{ad['Machine']} {ad['Name']}")):
        whole.add(slot)
        platform = str(slot.get("CheckpointPlatform", ""))
        for groups, name in (machines, slot["Machine"]), (platforms, platform):
            groups.setdefault(name, SlotGroup(name)).add(slot)
    return SlotSummary(whole, list(machines.values()), list(platforms.values()))


def _amount(value: Any) -> int:
    return int(value) if isinstance(value, int | float) else 0
