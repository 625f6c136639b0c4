"""Type tests and conversions."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from minipool.languages.classad.ad import ClassAd
from minipool.languages.classad.functions.calls import builtin
from minipool.languages.classad.nodes import Node
from minipool.languages.classad.operators import mismatch
from minipool.languages.classad.printer import Printer, quote, value_tree
from minipool.languages.classad.times import time_text
from minipool.languages.classad.values import (
    ERROR,
    UNDEFINED,
    AbsTime,
    RelTime,
    Special,
    Value,
    fold,
    to_bytes,
    truncate,
)

_C_REAL = r"""(?xia) \s*+ ( [-+]?
    (?: (0x (?: [\da-f]++ \.? [\da-f]*+ | \.[\da-f]++ ) (?: p[-+]?\d++ )? )
      | (?: \d++ \.? \d*+ | \.\d++ ) (?: e[-+]?\d++ )? | inf | nan ) )"""
_HIGH_BYTES = {byte: f"\\{byte:o}" for byte in range(128, 256)}


class _HTCondorStyle(Printer):
    """How HTCondor writes values into strings, where an expression can see every character."""

    comma = ","

    def string(self, text: str) -> str:
        return to_bytes(quote(text)).decode("latin-1").translate(_HIGH_BYTES)

    def real(self, number: float) -> str:
        return f"{number:.15E}" if number else repr(number)

    def operator(self, op: str) -> str:
        return {"=?=": "is", "=!=": "isnt"}.get(op, op)

    def prefix(self, op: str) -> str:
        return " " + op

    def order(self, attributes: Sequence[tuple[str, Node]]) -> Sequence[tuple[str, Node]]:
        return sorted(attributes, key=lambda pair: (len(pair[0]), pair[0].lower()))


HTCONDOR_STYLE = _HTCondorStyle()


def _is(kind: type) -> Callable[[Value], Value]:
    return lambda value: type(value) is kind


builtin("isBoolean")(_is(bool))
builtin("isInteger")(_is(int))
builtin("isReal")(_is(float))
builtin("isString")(_is(str))
builtin("isList")(_is(list))
builtin("isClassAd")(_is(ClassAd))
builtin("isAbsTime")(_is(AbsTime))
builtin("isRelTime")(_is(RelTime))
builtin("isUndefined")(lambda value: value is UNDEFINED)
builtin("isError")(lambda value: value is ERROR)


def leading_real(text: str) -> float | Special:
    """The number that the text starts with, as C's strtod reads it."""
    match = re.match(_C_REAL, text)
    if match is None:
        return ERROR
    try:
        return float.fromhex(match[1]) if match[2] else float(match[1])
    except OverflowError:
        return -math.inf if match[1].startswith("-") else math.inf


@builtin("real")
def as_real(value: Value) -> float | Special:
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, AbsTime | RelTime):
        return float(value.seconds)
    return leading_real(value) if isinstance(value, str) else mismatch(value)


@builtin("int")
def as_integer(value: Value) -> int | Special:
    if isinstance(value, int):
        return int(value)
    real = as_real(value)
    return truncate(real) if isinstance(real, float) else real


@builtin("bool")
def as_boolean(value: Value) -> Value:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(fold(value), UNDEFINED)
    real = as_real(value)
    return real != 0 if isinstance(real, float) else real


@builtin("string")
def as_text(value: Value) -> str | Special:
    if isinstance(value, str | Special):
        return value
    if isinstance(value, AbsTime | RelTime):
        return time_text(value)
    return HTCONDOR_STYLE.text(value_tree(value))
