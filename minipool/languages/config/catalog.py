"""Finds the entry of the defaults table that governs a name."""

import re
from functools import cache

from minipool.languages.config.defaults import GROUPS, SETTINGS
from minipool.languages.config.setting import Setting

SUBSYSTEMS = ("MASTER", "COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD", "STARTER", "SUBMIT", "TOOL")
EXACT = {setting.name.upper(): setting for setting in SETTINGS if "<" not in setting.name}

_SLOT_PREFIX = re.compile(r"SLOT(?:_TYPE_)?\d+_", re.IGNORECASE)
_PER_SLOT = {
    *(setting.name.upper() for setting in GROUPS["Machine policy"] if setting.kind == "expression"),
    *("STARTD_ATTRS", "STARTD_EXPRS", "SLOT_WEIGHT", "CLAIM_WORKLIFE"),
    *("DEDICATEDSCHEDULER", "PARALLELSCHEDULINGGROUP"),
}


def split_subsystem(name: str) -> tuple[str, str]:
    """Split `STARTD.X` in two. The first part is empty for a name with no such prefix."""
    prefix, dot, rest = name.partition(".")
    return (prefix.upper(), rest) if dot and prefix.upper() in SUBSYSTEMS else ("", name)


def without_slot_prefix(name: str) -> str:
    match = _SLOT_PREFIX.match(name)
    return name[match.end() :] if match else name


def find_setting(name: str) -> Setting | None:
    """The entry for a name, which may have a daemon's or a slot's prefix."""
    key = split_subsystem(name)[1].upper()
    if key in EXACT:
        return EXACT[key]
    if without_slot_prefix(key) in _PER_SLOT:
        return EXACT[without_slot_prefix(key)]
    return next((setting for pattern, setting in _patterns() if pattern.fullmatch(key)), None)


@cache
def _patterns() -> list[tuple[re.Pattern[str], Setting]]:
    return [
        (re.compile(re.sub("<.+?>", ".+", setting.name.replace("<n>", "[0-9]{1,9}"))), setting)
        for setting in SETTINGS
        if "<" in setting.name
    ]
