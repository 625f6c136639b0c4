"""The strict operators: ERROR in gives ERROR out, and otherwise UNDEFINED gives UNDEFINED.

Operands are typed `Any` because each function dispatches on their exact types.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from minipool.languages.classad.times import instant, span
from minipool.languages.classad.values import (
    ERROR,
    MAX_INTEGER,
    MIN_INTEGER,
    NUMBERS,
    SCALARS,
    UNDEFINED,
    AbsTime,
    RelTime,
    Special,
    Value,
    fold,
    truth,
    wrap,
)

Operator = Callable[[Any, Any], Value]

_TIMES = (AbsTime, RelTime)
ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def mismatch(*operands: Value) -> Special:
    """The result for operands of the wrong type."""
    return UNDEFINED if UNDEFINED in operands and ERROR not in operands else ERROR


def _comparison(compare: Callable[[Any, Any], bool]) -> Operator:
    def apply(left: Any, right: Any) -> Value:
        kind = type(left)
        if kind is type(right):
            if kind is str:
                return compare(fold(left), fold(right))
            if kind in NUMBERS:
                return compare(left, right)
            if kind in _TIMES:
                return compare(left.seconds, right.seconds)
        elif kind in NUMBERS and type(right) in NUMBERS:
            return compare(float(left), float(right))
        return mismatch(left, right)

    return apply


def identical(left: Any, right: Any) -> Value:
    kind = type(left)
    if kind is not type(right):
        return False
    if kind in SCALARS or kind is Special or kind in _TIMES:
        return bool(left == right)
    return ERROR


def _not_identical(left: Any, right: Any) -> Value:
    same = identical(left, right)
    return same if same is ERROR else not same


def _arithmetic(op: str, on_integers: Callable[[int, int], Any], on_reals: Operator) -> Operator:
    def apply(left: Any, right: Any) -> Value:
        if type(left) in NUMBERS and type(right) in NUMBERS:
            if type(left) is float or type(right) is float:
                real = on_reals(float(left), float(right))
                return ERROR if real == math.inf else real  # HTCondor lets minus infinity pass
            result: int = on_integers(left, right)
            if type(result) is not int or MIN_INTEGER <= result <= MAX_INTEGER:
                return result
            return wrap(result)
        if type(left) in _TIMES or type(right) in _TIMES:
            return time_arithmetic(op, left, right)
        return mismatch(left, right)

    return apply


def _quotient(left: int, right: int) -> Value:
    if right == 0:
        return ERROR
    size = abs(left) // abs(right)
    return min(size, MAX_INTEGER) if (left < 0) == (right < 0) else -size


def _remainder(left: int, right: int) -> Value:
    if right == 0:
        return ERROR
    size = abs(left) % abs(right)
    return -size if left < 0 else size


def divide_reals(left: float, right: float) -> float:
    """Division as IEEE 754 has it, where Python would raise."""
    if right:
        return left / right
    return math.nan if left == 0 else left * math.copysign(math.inf, right)


def _bitwise(on_integers: Callable[[int, int], int]) -> Operator:
    def apply(left: Any, right: Any) -> Value:
        if type(left) is int and type(right) is int:
            return wrap(on_integers(left, right))
        return mismatch(left, right)

    return apply


def _shift_right(number: int, count: int) -> int:
    return number >> (count & 63 if number >= 0 else min(max(count, 0), 63))


def _shift_right_unsigned(number: int, count: int) -> int:
    if number >= 0:
        return number >> (count & 63)
    return (number % 2**64 >> 1) >> (count - 1 & 63)


BINARY: dict[str, Operator] = {
    **{op: _comparison(compare) for op, compare in ORDERINGS.items()},
    "=?=": identical,
    "=!=": _not_identical,
    "+": _arithmetic("+", operator.add, operator.add),
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _quotient, divide_reals),
    "%": _arithmetic("%", _remainder, lambda left, right: ERROR),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda number, count: number << (count & 63)),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(_shift_right_unsigned),
}


def _negate(value: Value) -> Value:
    if type(value) is int:
        return wrap(-value)
    if type(value) is float:
        return -value
    return RelTime(-value.seconds) if type(value) is RelTime else mismatch(value)


def _not(value: Value) -> Value:
    value = truth(value)
    return not value if type(value) is bool else value


UNARY: dict[str, Callable[[Value], Value]] = {
    "-": _negate,
    "+": lambda value: value if type(value) in (int, float, RelTime) else mismatch(value),
    "!": _not,
    "~": lambda value: ~value if type(value) is int else mismatch(value),
}


def time_arithmetic(op: str, left: Value, right: Value) -> Value:
    sign = -1 if op == "-" else 1
    match left, op, right:
        case AbsTime(), "+" | "-", RelTime():
            return instant(left.seconds + sign * int(right.seconds), left.offset)
        case RelTime(), "+", AbsTime():
            return time_arithmetic(op, right, left)
        case AbsTime(later), "-", AbsTime(earlier):
            return span(later - earlier)
        case RelTime(length), "+" | "-", RelTime(change):
            return span(length + sign * change)
        case int() | float(), "*", RelTime():
            return time_arithmetic(op, right, left)
        case RelTime(length), "*", int(factor) | float(factor):
            return span(length * factor)
        case RelTime(length), "/", int(divisor) | float(divisor):
            return span(divide_reals(length, divisor))
    return mismatch(left, right)
