"""Searching and summarizing lists."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from minipool.languages.classad.ad import ClassAd
from minipool.languages.classad.functions.calls import builtin
from minipool.languages.classad.limits import CHARACTERS_PER_STEP
from minipool.languages.classad.operators import BINARY, ORDERINGS, mismatch
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import ERROR, NUMBERS, UNDEFINED, Value

_COMPARISONS = {**{op: op for op in ORDERINGS}, "is": "=?=", "isnt": "=!="}


def _compare_each(state: EvalState, op: str, items: list[Value], value: Value) -> list[Value]:
    if isinstance(value, str):
        state.spend(len(items) * len(value) // CHARACTERS_PER_STEP**2)
    compare = BINARY[op]
    return [compare(item, value) for item in items]


@builtin("member")
def member(state: EvalState, value: Value, items: Value) -> Value:
    if value is UNDEFINED:
        return UNDEFINED
    if value is ERROR and items is not UNDEFINED:
        return ERROR
    return _contains(state, "==", items, value)


@builtin("identicalMember")
def identical_member(state: EvalState, value: Value, items: Value) -> Value:
    return _contains(state, "=?=", items, value)


def _contains(state: EvalState, op: str, items: Value, value: Value) -> Value:
    if not isinstance(items, list):
        return mismatch(items)
    if isinstance(value, list | ClassAd):
        return ERROR
    return True in _compare_each(state, op, items, value)


def _quantifier(every: bool) -> Callable[..., Value]:
    def function(state: EvalState, op: Value, items: Value, value: Value) -> Value:
        if not isinstance(op, str) or op not in _COMPARISONS:
            return mismatch(op)
        if not isinstance(items, list):
            return mismatch(items)
        for result in _compare_each(state, _COMPARISONS[op], items, value):
            if result is UNDEFINED:
                return False
            if result is not every:
                return result
        return every

    return function


builtin("anyCompare")(_quantifier(every=False))
builtin("allCompare")(_quantifier(every=True))


def _summary(summarize: Callable[[list[Any]], Value], empty: Value) -> Callable[[Value], Value]:
    def function(items: Value) -> Value:
        if not isinstance(items, list):
            return mismatch(items)
        numbers = [item for item in items if item is not UNDEFINED]
        if not NUMBERS.issuperset(map(type, numbers)):
            return ERROR
        return summarize(numbers) if numbers else empty

    return function


def _total(numbers: list[Value]) -> Value:
    return reduce(BINARY["+"], numbers)


def _extreme(choose: Callable[[list[float]], float]) -> Callable[[list[float]], Value]:
    def summarize(numbers: list[float]) -> Value:
        if len(numbers) == 1:
            return numbers[0]
        return float(choose(numbers)) if float in map(type, numbers) else int(choose(numbers))

    return summarize


builtin("sum")(_summary(_total, 0))
builtin("avg")(_summary(lambda numbers: BINARY["/"](_total(numbers), float(len(numbers))), 0))
builtin("min")(_summary(_extreme(min), UNDEFINED))
builtin("max")(_summary(_extreme(max), UNDEFINED))
