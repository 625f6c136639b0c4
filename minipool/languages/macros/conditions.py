"""`if`, `elif`, `else` and `endif`: which lines count, and what a condition means."""

import operator
import re
from collections.abc import Callable

from minipool.languages.macros.expressions import evaluate
from minipool.languages.macros.limits import MAX_IF_DEPTH
from minipool.languages.macros.origin import MacroError, Origin
from minipool.wording import excerpt

HTCONDOR_VERSION = (25, 14, 0)
"""The release whose language this is, for `if version`."""

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "": False}
_VERSION = re.compile(r"version\s*([<>]=?|[=!]=|=)\s*(\d{1,9}(?:\.\d{1,9}){0,2})", re.IGNORECASE)
_DEFINED = re.compile(r"defined(?:\s+(.*))?", re.IGNORECASE)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}


def holds(condition: str, is_defined: Callable[[str], bool], origin: Origin) -> bool:
    """Decide a condition whose macros have been expanded."""
    test = condition.strip().removeprefix("!").strip()
    negated = condition.lstrip().startswith("!")
    if test.lower() in _WORDS:
        return _WORDS[test.lower()] != negated
    if match := _DEFINED.fullmatch(test):
        return bool(match[1] and is_defined(match[1])) != negated
    if match := _VERSION.fullmatch(test):
        wanted = tuple(map(int, match[2].split(".")))
        return bool(_COMPARISONS[match[1]](HTCONDOR_VERSION[: len(wanted)], wanted)) != negated
    try:
        value = evaluate(condition)
    except MacroError:
        value = None
    if not isinstance(value, int | float):
        raise MacroError(
            f"the condition {excerpt(condition)} is neither true nor false; "
            "write `defined NAME`, `version >= 9.0` or `$(NAME)`",
            origin,
        )
    return bool(value)


class _Block:
    def __init__(self, origin: Origin, decided: bool) -> None:
        self.origin = origin
        self.decided = decided
        self.active = False
        self.saw_else = False


class Branches:
    """The open `if` blocks of one file."""

    def __init__(self, decide: Callable[[str, Origin], bool]) -> None:
        self._decide = decide
        self._blocks: list[_Block] = []

    @property
    def active(self) -> bool:
        return not self._blocks or self._blocks[-1].active

    def step(self, keyword: str, condition: str, origin: Origin) -> None:
        if keyword == "if":
            if len(self._blocks) >= MAX_IF_DEPTH:
                raise MacroError(f"`if` blocks nest more than {MAX_IF_DEPTH} deep", origin)
            self._blocks.append(_Block(origin, decided=not self.active))
        elif not self._blocks:
            raise MacroError(f"`{keyword}` has no `if` before it", origin)
        block = self._blocks[-1]
        if keyword == "endif":
            self._blocks.pop()
            return
        if block.saw_else:
            raise MacroError(f"`{keyword}` comes after the `else` of its `if`", origin)
        block.saw_else = keyword == "else"
        if block.saw_else and condition and not condition.startswith("#"):
            raise MacroError("`else` takes no condition; write `elif`", origin)
        if not block.saw_else and not condition:
            raise MacroError(f"`{keyword}` needs a condition", origin)
        block.active = not block.decided and (block.saw_else or self._decide(condition, origin))
        block.decided = block.decided or block.active

    def finish(self) -> None:
        if self._blocks:
            raise MacroError("this `if` has no `endif`", self._blocks[-1].origin)
