"""What is known of a host's GPUs, and which of them each of its nodes offers."""

from typing import NamedTuple

from minipool.languages.config.gpus import GpuSetting, NodeGroup
from minipool.protocol.message import Ad, Record


class Device(Record):
    """A whole card, or a MIG instance of one."""

    uuid: str
    index: int  # the card's, as nvidia-smi numbers them
    card: str  # the card's UUID
    properties: Ad  # by the names that condor_gpu_discovery gives them


class Discovery(Record):
    devices: list[Device] = []
    problem: str = ""  # why some or all are missing
    has_driver: bool = True

    def find(self, name: str) -> list[Device]:
        """The devices that a number, or the start of a UUID, stands for. None if it is unclear."""
        name = cuda_name(name)
        if name.isdecimal():
            return [device for device in self.devices if str(device.index) == name]
        found = [device for device in self.devices if device.uuid.startswith(name)]
        if not _is_uuid(name) or len(found) > 1:
            return []
        on_card = [device for device in self.devices if device.card.startswith(name)]
        return on_card if len({device.card for device in on_card}) == 1 else found

    def identity(self, name: str) -> set[str]:
        """What two names have in common if they stand for the same device."""
        return {device.uuid for device in self.find(name)} or {cuda_name(name)}


NO_DRIVER = Discovery(
    [], "NVIDIA's driver is not installed, or its nvidia-smi is not on PATH", False
)


class Sample(NamedTuple):
    """An event: how busy each card is (0 to 1) and its memory in use, and each job's memory."""

    busy: dict[str, float]
    memory_mb: dict[str, int]
    job_memory_mb: dict[str, int]  # by the path of the job's ad


def cuda_name(name: str) -> str:
    """A device's name as CUDA_VISIBLE_DEVICES takes it."""
    return name.removeprefix("CUDA")


def deal(groups: list[NodeGroup], found: Discovery, visible: str | None) -> dict[str, list[str]]:
    """Each node's devices, within the pool's CUDA_VISIBLE_DEVICES. A shared one is repeated.

    Those that are named are given out first, then those that are counted, and then the rest.
    """
    dealt: dict[str, list[str]] = {}
    taken: set[str] = set()
    discovering = sum(len(machines) for machines, setting in groups if setting.listed is None)
    for machines, setting in sorted(groups, key=_precedence):
        wanted = _candidates(setting, found, visible, len(taken))
        names = [name for name in wanted if taken.isdisjoint(found.identity(name))]
        if setting.listed is None:
            names = names[: -(-len(names) * len(machines) // discovering)]
            discovering -= len(machines)
        elif isinstance(setting.listed, int):
            names = names[: setting.listed]
        taken.update(*map(found.identity, names))
        units = names * setting.copies
        if setting.packed:
            units.sort(key=names.index)
        for position, machine in enumerate(machines):
            count = -(-len(units) // (len(machines) - position))
            dealt[machine], units = units[:count], units[count:]
    return dealt


def _precedence(group: NodeGroup) -> tuple[bool, bool]:
    return group.setting.listed is None, isinstance(group.setting.listed, int)


def _candidates(
    setting: GpuSetting, found: Discovery, visible: str | None, taken: int
) -> list[str]:
    if isinstance(setting.listed, int):
        numbers = list(map(str, range(setting.listed + taken)))
        return numbers if visible is None else _entries(visible, found)
    if setting.listed is None:
        names = [_name(device, setting.naming) for device in found.devices]
    else:
        names = setting.listed
    for limit in (visible, setting.only or None):
        if limit is not None:
            allowed = {each for name in _entries(limit, found) for each in found.identity(name)}
            names = [name for name in names if found.identity(name) <= allowed]
    return names


def _entries(visible: str, found: Discovery) -> list[str]:
    """The devices of a CUDA_VISIBLE_DEVICES. As for CUDA, it ends at the first that is not one."""
    entries: list[str] = []
    for entry in map(str.strip, visible.split(",")):
        if not (found.find(entry) if found.devices else entry.isdecimal() or _is_uuid(entry)):
            break
        entries.append(entry)
    return list(dict.fromkeys(entries))


def _is_uuid(name: str) -> bool:
    return name.startswith(("GPU-", "MIG-"))


def _name(device: Device, naming: str) -> str:
    if naming == "-uuid" or device.uuid != device.card:
        return device.uuid
    return f"CUDA{device.index}" if naming == "-by-index" else device.uuid[:12]
