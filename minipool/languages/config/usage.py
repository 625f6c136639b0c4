"""Works out which of the user's definitions minipool acts on, for each daemon."""

import re
from collections.abc import Iterator

from minipool.languages.config.catalog import (
    EXACT,
    find_setting,
    split_subsystem,
    without_slot_prefix,
)
from minipool.languages.config.irrelevant import why_irrelevant
from minipool.languages.config.setting import Kind
from minipool.languages.config.values import Config

_ATTRIBUTE_LISTS = (
    "STARTD_ATTRS",
    "STARTD_EXPRS",
    "STARTD_LATCH_EXPRS",
    "SUBMIT_ATTRS",
    "SUBMIT_EXPRS",
)
_WORD = re.compile(r"[\w.]+")


def views(config: Config) -> list[Config]:
    """The settings as this program sees them, and as each daemon does that has some of its own."""
    subsystems = {split_subsystem(name)[0] for name in config.defined()} - {""}
    return [config, *(config.narrowed(subsystem=name) for name in sorted(subsystems))]


def listed_attributes(config: Config) -> Iterator[tuple[str, str]]:
    """Each name in a list such as STARTD_ATTRS, after the name of that list."""
    for name in _bare_names(config):
        if without_slot_prefix(name).upper() in _ATTRIBUTE_LISTS:
            yield from ((name, item.removeprefix("+")) for item in config.names(name))


def settings_in_use(config: Config) -> Iterator[tuple[str, Kind]]:
    """The names that the user set and that something reads directly, with their kinds."""
    attributes = {item.lower() for _, item in listed_attributes(config)}
    mentioned = {
        word
        for macro in config.table
        if "$" in macro.raw
        for word in _WORD.findall(macro.raw.lower())
    }
    for name in _bare_names(config):
        setting = find_setting(name)
        if setting and setting.name == "<name>_LIMIT":
            # Many names end so without being concurrency limits.
            helper = name.lower() in mentioned or why_irrelevant(name) is not None
            setting = None if helper and not _is_number(config.text(name)) else setting
        if setting and setting.name.startswith(("GROUP_QUOTA_", "GROUP_ACCEPT_SURPLUS_")):
            listed = (setting.name.replace("<group>", each) for each in config.names("GROUP_NAMES"))
            setting = setting if name.upper() in map(str.upper, listed) else None
        if setting and setting.name.startswith("SYSTEM_PERIODIC_") and "<" in setting.name:
            base = setting.name.removesuffix("_<name>")
            setting = setting if name.upper() in _named_rules(config, base) else None
        if without_slot_prefix(name).lower() in attributes:
            yield name, Kind.EXPRESSION
        if setting:
            yield name, setting.kind


def _named_rules(config: Config, base: str) -> set[str]:
    """The settings of the rules in `base`_NAMES. Each has the same parts as `base` itself."""
    parts = [part for part in ("", "_REASON", "_SUBCODE") if base + part in EXACT]
    return {f"{base}_{tag.upper()}{p}" for tag in config.names(f"{base}_NAMES") for p in parts}


def _bare_names(config: Config) -> list[str]:
    names = dict.fromkeys(split_subsystem(name)[1] for name in config.defined())
    return [name for name in names if config.origin(name)]


def _is_number(text: str | None) -> bool:
    return bool(text and text.replace(".", "", 1).isdigit())
