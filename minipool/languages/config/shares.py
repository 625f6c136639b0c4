"""Reads a SLOT_TYPE_<n> value, such as `cpus=2, memory=25%, auto`, as amounts of resources."""

import re
from collections.abc import Mapping
from fractions import Fraction

from minipool.languages.macros import MacroError
from minipool.languages.macros.expressions import number, size_in_bytes
from minipool.languages.macros.syntax import split_arguments
from minipool.wording import excerpt

_BY_INITIAL = {"c": "Cpus", "r": "Memory", "m": "Memory", "d": "Disk", "s": "Swap", "v": "Swap"}
_UNIT_BYTES = {"Memory": 2**20, "Disk": 2**10}
_PERCENT = re.compile(r"(\d{1,9}(?:\.\d{0,20})?|\.\d{1,20})\s*%")
_RATIO = re.compile(r"(\d{1,9})\s*/\s*([1-9]\d{0,8})")
_NEXT_ITEM = re.compile(r"\n|(?<=[\w%)])[ \t]+(?=[A-Za-z_]\w*\s*=(?![=?!]))")


def read_shares(text: str, totals: Mapping[str, int]) -> dict[str, int | None]:
    """What one slot gets of each resource. None is `auto`: an equal part of what is left."""
    named: dict[str, str] = {}
    others = "auto"
    for item in filter(None, map(str.strip, split_arguments(_NEXT_ITEM.sub(",", text)))):
        name, equals, share = item.partition("=")
        if equals:
            named[_resource(name.strip(), totals)] = share.strip()
        elif item.lower() == "auto" or _fraction(item) is not None:
            others = item
        else:
            raise MacroError(f"{excerpt(item)} is no share; write 25%, 1/4, auto or cpus=2")
    return {name: _amount(name, named.get(name, others), total) for name, total in totals.items()}


def _resource(name: str, totals: Mapping[str, int]) -> str:
    """The resource that a name means. As in HTCondor, a built-in one goes by its first letter."""
    exact = {resource.lower(): resource for resource in totals}
    if resource := exact.get(name.lower()) or _BY_INITIAL.get(name[:1].lower()):
        return resource
    raise MacroError(f"the node has no resource {excerpt(name)}; set MACHINE_RESOURCE_{name}")


def _fraction(share: str) -> Fraction | None:
    if match := _PERCENT.fullmatch(share):
        return Fraction(match[1]) / 100
    match = _RATIO.fullmatch(share)
    # More than the whole is arithmetic, as in `memory = $(DETECTED_MEMORY)/4`.
    if match and int(match[1]) <= int(match[2]):
        return Fraction(int(match[1]), int(match[2]))
    return None


def _amount(resource: str, share: str, total: int) -> int | None:
    if share.lower() == "auto":
        return None
    if (fraction := _fraction(share)) is not None:
        return max(int(total * fraction), 1 if resource == "Cpus" and fraction else 0)
    if resource in _UNIT_BYTES and (size := size_in_bytes(share)) is not None:
        return size // _UNIT_BYTES[resource]
    amount = number(share)
    if amount < 0 or 0 < amount < 1:
        raise MacroError(f"{resource} cannot be {amount}; write a whole amount, 25% or 1/4")
    return int(amount)
