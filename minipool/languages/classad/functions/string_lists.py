"""Lists held in one string, such as "a, b, c". Any character of `delimiters` parts the items."""

from __future__ import annotations

from collections.abc import Callable

from minipool.languages.classad.functions.calls import builtin
from minipool.languages.classad.functions.conversions import leading_real
from minipool.languages.classad.functions.strings import WHITESPACE, split_at
from minipool.languages.classad.operators import mismatch
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import ERROR, UNDEFINED, Value, fold, truncate

DELIMITERS = ", "


def items_of(state: EvalState, text: str, delimiters: str) -> list[str]:
    pieces = split_at(state, text, delimiters)
    return [item for piece in pieces if (item := piece.strip(WHITESPACE))]


@builtin("stringListSize")
def count(state: EvalState, text: Value, delimiters: Value = DELIMITERS) -> Value:
    if isinstance(text, str) and isinstance(delimiters, str):
        return len(items_of(state, text, delimiters))
    return ERROR


def _summary(summarize: Callable[[list[float]], float], empty: Value) -> Callable[..., Value]:
    def function(state: EvalState, text: Value, delimiters: Value = DELIMITERS) -> Value:
        if not isinstance(text, str) or not isinstance(delimiters, str):
            return ERROR
        items = items_of(state, text, delimiters)
        numbers = [number for item in items if isinstance(number := leading_real(item), float)]
        if len(numbers) < len(items):
            return ERROR
        if not numbers:
            return empty
        result = summarize(numbers)
        return result if "".join(items).strip("+-0123456789") else truncate(result)

    return function


builtin("stringListSum")(_summary(sum, 0.0))
builtin("stringListAvg")(_summary(lambda numbers: sum(numbers) / len(numbers), 0.0))
builtin("stringListMin")(_summary(min, UNDEFINED))
builtin("stringListMax")(_summary(max, UNDEFINED))


def _search(subset: bool, normalize: Callable[[str], str]) -> Callable[..., Value]:
    """Whether an item, or every item of a list, is in a list. An undefined list is empty."""

    def function(
        state: EvalState, sought: Value, text: Value, delimiters: Value = UNDEFINED
    ) -> Value:
        if not all(isinstance(x, str) or x is UNDEFINED for x in (sought, text, delimiters)):
            return ERROR
        if sought is UNDEFINED and text is UNDEFINED:
            return UNDEFINED
        cut = delimiters if isinstance(delimiters, str) else DELIMITERS + "\t\r\n"
        items = items_of(state, text, cut) if isinstance(text, str) else []
        present = set(map(normalize, items))
        if not isinstance(sought, str):
            return subset
        if subset:
            return present.issuperset(map(normalize, items_of(state, sought, cut)))
        return normalize(sought) in present

    return function


builtin("stringListMember")(_search(False, str))
builtin("stringListIMember")(_search(False, fold))
builtin("stringListSubsetMatch")(_search(True, str))
builtin("stringListISubsetMatch")(_search(True, fold))


@builtin("stringListsIntersect")
def intersect(state: EvalState, left: Value, right: Value, delimiters: Value = DELIMITERS) -> Value:
    if isinstance(left, str) and isinstance(right, str) and isinstance(delimiters, str):
        cut = delimiters or DELIMITERS
        return not set(items_of(state, left, cut)).isdisjoint(items_of(state, right, cut))
    return mismatch(left, right, delimiters)
