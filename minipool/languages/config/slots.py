"""Divides a node into slots, and gives each its own settings and advertised attributes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from minipool.languages.config.catalog import split_subsystem
from minipool.languages.config.gpus import (
    DISCOVERY_PROGRAM,
    GPUS,
    MAX_GPUS,
    GpuSetting,
    discovery_options,
)
from minipool.languages.config.shares import read_shares
from minipool.languages.config.values import Config
from minipool.languages.macros import MacroError, Origin
from minipool.languages.macros.expressions import TRUTH_WORDS, number

if TYPE_CHECKING:
    from minipool.languages.classad import Expr, Plain

MAX_SLOTS = 10_000

_TYPE_COUNT = re.compile(r"NUM_SLOTS_TYPE_([0-9]{1,9})", re.IGNORECASE)
_CUSTOM = re.compile(r"MACHINE_RESOURCE_(?:INVENTORY_)?(?!NAMES$)(\w+)", re.IGNORECASE)
_DEVICE_LIST = re.compile(r"[\w.:/-]+(?:[\s,]+\w[\w.:/-]*|[\s,]+/\w[\w.:/-]*)*,?")
_TOTAL_SETTING = {"Cpus": "NUM_CPUS", "Memory": "MEMORY", "Disk": "DISK"}
_GPU_INVENTORY = "MACHINE_RESOURCE_INVENTORY_GPUs"
_ALWAYS_ADVERTISED = ("DedicatedScheduler", "ParallelSchedulingGroup")


class SlotSpec(NamedTuple):
    """One configured slot. `resources` has Cpus, Memory (MB), Disk (KB) and any custom ones.

    `devices` names the units of the custom resources that have names. `type_number` is 0 for a slot
    of no declared type.
    """

    slot_id: int
    type_number: int
    partitionable: bool
    resources: dict[str, int]
    devices: dict[str, tuple[str, ...]]


class SlotAttribute(NamedTuple):
    expr: Expr
    plain: Plain
    origin: Origin | None


class _SlotType(NamedTuple):
    number: int
    slots: int
    partitionable: bool
    shares: dict[str, int | None]
    setting: str


def slot_layout(config: Config, gpus: list[str] | None = None) -> list[SlotSpec]:
    """The node's slots, numbered from 1. With no slot settings, one partitionable slot.

    `gpus` are the devices that the node turned out to have. If they are fewer than the slots ask
    for, the last slots go without. With None, only the settings count.
    """
    totals = _built_in_totals(config)
    free: dict[str, list[str]] = {}
    inventories = _custom_resources(config)
    setting = gpu_setting(config) if gpus is None else GpuSetting(gpus)
    is_found = gpus is not None or (setting and setting.listed is None)
    if setting:
        inventories[GPUS] = [] if setting.listed is None else setting.listed
    for name, inventory in inventories.items():
        if isinstance(inventory, list):
            free[name] = inventory
        totals[name] = len(inventory) if isinstance(inventory, list) else inventory
    types = _slot_types(config, totals)
    if is_found:
        totals[GPUS] = max(totals[GPUS], _fixed_share(types, GPUS))
    automatic = {name: _auto_shares(config, types, name, total) for name, total in totals.items()}
    specs: list[SlotSpec] = []
    for kind in types:
        for _ in range(kind.slots):
            amounts = {
                name: next(automatic[name]) if share is None else share
                for name, share in kind.shares.items()
            }
            devices = {name: tuple(units[: amounts[name]]) for name, units in free.items()}
            free = {name: units[amounts[name] :] for name, units in free.items()}
            amounts.update({name: len(units) for name, units in devices.items()})
            if is_found and gpus is None and not config.text(_GPU_INVENTORY):
                del amounts[GPUS], devices[GPUS]  # most nodes have none, and need not say so
            specs.append(
                SlotSpec(len(specs) + 1, kind.number, kind.partitionable, amounts, devices)
            )
    return specs


def gpu_setting(config: Config) -> GpuSetting | None:
    """Which GPUs the node is to offer. None if the pool is to leave them alone."""
    names = config.names("MACHINE_RESOURCE_NAMES")
    if names and "gpus" not in map(str.lower, names):
        return None
    program, *words = (config.text(_GPU_INVENTORY) or DISCOVERY_PROGRAM).split()
    if config.text("MACHINE_RESOURCE_GPUs") or not program.endswith(DISCOVERY_PROGRAM):
        listed = _stock(config, GPUS)
        if isinstance(listed, int) and listed > MAX_GPUS:
            raise config.mistake("MACHINE_RESOURCE_GPUs", f"a node has at most {MAX_GPUS:,} GPUs")
        return GpuSetting(listed)
    setting = _GPU_INVENTORY
    if not config.text(setting):
        setting, words = "STARTD_DETECT_GPUS", (config.text("STARTD_DETECT_GPUS") or "").split()
        if not words or TRUTH_WORDS.get(words[0].lower()) is False:
            return None
        if words[0].lower() in TRUTH_WORDS:
            words = (config.text("GPU_DISCOVERY_EXTRA") or "").split()
    try:
        return discovery_options(words)
    except MacroError as error:
        blamed = "GPU_DISCOVERY_EXTRA" if config.origin("GPU_DISCOVERY_EXTRA") else setting
        raise config.mistake(blamed, error.cause) from None


def slot_config(config: Config, spec: SlotSpec) -> Config:
    """The settings as one slot sees them: `SLOT1_START`, else `SLOT_TYPE_1_START`, else `START`."""
    return config.narrowed(prefixes=_prefixes(spec))


def slot_attributes(config: Config, spec: SlotSpec) -> dict[str, SlotAttribute]:
    """What STARTD_ATTRS and STARTD_EXPRS advertise, with the dedicated settings where set."""
    listed = [
        name
        for prefix in ("", *_prefixes(spec))
        for setting in ("STARTD_ATTRS", "STARTD_EXPRS")
        for name in config.names(prefix + setting)
    ]
    own = slot_config(config, spec)
    attributes = {}
    for name in {name.lower(): name for name in (*listed, *_ALWAYS_ADVERTISED)}.values():
        if (expr := own.expr(name)) is not None:
            attributes[name] = SlotAttribute(expr, own.plain(name), own.origin(name))
    return attributes


def _prefixes(spec: SlotSpec) -> tuple[str, str]:
    return f"SLOT{spec.slot_id}_", f"SLOT_TYPE_{spec.type_number}_"


def _built_in_totals(config: Config) -> dict[str, int]:
    cpus = config.integer("NUM_CPUS") or config.integer("DETECTED_CPUS")
    memory = config.integer("MEMORY") or config.integer("DETECTED_MEMORY")
    reserved = config.integer("RESERVED_MEMORY")
    if reserved >= memory:
        raise config.mistake("RESERVED_MEMORY", f"this leaves none of the node's {memory} MB")
    return {
        "Cpus": min(cpus, config.integer("MAX_NUM_CPUS") or cpus),
        "Memory": memory - reserved,
        "Disk": max(config.integer("DISK") - 1024 * config.integer("RESERVED_DISK"), 0),
    }


def _captures(config: Config, pattern: re.Pattern[str]) -> list[str]:
    matches = (pattern.fullmatch(split_subsystem(name)[1]) for name in config.defined())
    return [match[1] for match in matches if match]


def _custom_resources(config: Config) -> dict[str, int | list[str]]:
    names = config.names("MACHINE_RESOURCE_NAMES") or _captures(config, _CUSTOM)
    resources = {}
    for name in {name.lower(): name for name in names}.values():
        if name.lower() != "gpus" and (stock := _stock(config, name)) is not None:
            resources[name] = stock
    return resources


def _stock(config: Config, name: str) -> int | list[str] | None:
    """What the node has of one custom resource, by its setting or its inventory command."""
    setting, command = f"MACHINE_RESOURCE_{name}", f"MACHINE_RESOURCE_INVENTORY_{name}"
    text = config.text(setting)
    if text is None and (line := config.text(command)):
        setting, text = command, config.inventory(name, line, config.origin(command))
    if name.title() in _TOTAL_SETTING:
        raise config.mistake(setting, f"this is built in; set {_TOTAL_SETTING[name.title()]}")
    try:
        return None if text is None else _inventory(text)
    except MacroError as error:
        raise config.mistake(setting, error.cause) from None


def _inventory(text: str) -> int | list[str]:
    """A count, or the names of devices. One bare number is a count."""
    listing = text.strip('"')
    if _DEVICE_LIST.fullmatch(listing) and not re.fullmatch(r"[-\d./]+", text):
        devices = listing.replace(",", " ").split()
        if len(set(devices)) < len(devices):
            raise MacroError("a device is listed twice, but each goes to one job at a time")
        return devices
    count = int(number(text))
    if count < 0:
        raise MacroError(f"a node cannot have {count} of a resource")
    return count


def _slot_types(config: Config, totals: dict[str, int]) -> list[_SlotType]:
    types = []
    for index in sorted(set(map(int, _captures(config, _TYPE_COUNT)))):
        name, count_name = f"SLOT_TYPE_{index}", f"NUM_SLOTS_TYPE_{index}"
        if count := config.integer(count_name, 0):
            text = config.text(name) or ""
            try:
                shares = read_shares(text, totals)
            except MacroError as error:
                raise config.mistake(name, error.cause) from None
            partitionable = config.boolean(f"{name}_PARTITIONABLE", False)
            types.append(_SlotType(index, count, partitionable, shares, count_name))
    if not types:
        count = config.integer("NUM_SLOTS", 0)
        types = [_SlotType(0, count or 1, not count, dict.fromkeys(totals), "NUM_SLOTS")]
    if sum(kind.slots for kind in types) > MAX_SLOTS:
        raise config.mistake(types[-1].setting, f"a node may have at most {MAX_SLOTS:,} slots")
    return types


def _fixed_share(types: list[_SlotType], resource: str) -> int:
    return sum(kind.slots * (kind.shares[resource] or 0) for kind in types)


def _auto_shares(
    config: Config, types: list[_SlotType], resource: str, total: int
) -> Iterator[int]:
    """What each `auto` slot gets. Refuses a layout that needs more than the node has."""
    least = 1 if resource in ("Cpus", "Memory") else 0
    fixed = _fixed_share(types, resource)
    sharers = sum(kind.slots for kind in types if kind.shares[resource] is None)
    needed = fixed + least * sharers
    if needed > total:
        fix = _TOTAL_SETTING.get(resource, f"MACHINE_RESOURCE_{resource}")
        raise config.mistake(
            types[-1].setting,
            f"the slots need {needed} {resource}, but the node has {total}; "
            f"ask for less, or raise {fix}",
        )
    each, rest = divmod(total - fixed, sharers or 1)
    # GPUs are too few for any to be left over.
    return (each + (resource == GPUS and position < rest) for position in range(sharers))
