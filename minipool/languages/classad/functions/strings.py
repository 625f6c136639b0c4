"""Joining, cutting and comparing strings. Sizes and offsets count UTF-8 bytes, as HTCondor's do."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import dropwhile
from operator import not_

from minipool.languages.classad.ad import ClassAd
from minipool.languages.classad.functions.calls import builtin
from minipool.languages.classad.functions.conversions import as_text
from minipool.languages.classad.limits import CHARACTERS_PER_STEP
from minipool.languages.classad.operators import ORDERINGS, mismatch
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import (
    ERROR,
    UNDEFINED,
    Special,
    Value,
    fold,
    from_bytes,
    to_bytes,
)

WHITESPACE = " \t\n\r\f\v"
_DIGITS = b"0123456789"


@builtin("strcat")
def concatenate(*values: Value) -> Value:
    pieces = []
    for value in values:
        piece = value if type(value) is str else as_text(value)
        if not isinstance(piece, str):
            return piece
        pieces.append(piece)
    return "".join(pieces)


@builtin("join")
def join(state: EvalState, *values: Value) -> Value:
    match values:
        case ():
            return ""
        case (Special() as only,):
            return only
        case (list(items),):
            separator: Value = ""
        case (separator, list(items)):
            pass
        case _:
            separator, *items = values
    texts = [as_text(value) for value in (separator, *items)]
    if ERROR in texts:
        return ERROR
    pieces = [text for text in texts[1:] if isinstance(text, str)]
    if not pieces and UNDEFINED in texts:
        return UNDEFINED
    glue = texts[0] if isinstance(texts[0], str) else ""
    state.spend(len(glue) * len(pieces) // CHARACTERS_PER_STEP)
    return glue.join(dropwhile(not_, pieces))  # HTCondor drops the empty items at the front


@builtin("size")
def size(value: Value) -> Value:
    if isinstance(value, str):
        return len(to_bytes(value))
    if isinstance(value, ClassAd):
        return len(value.to_plain())
    return len(value) if isinstance(value, list) else mismatch(value)


@builtin("substr")
def substring(text: Value, offset: Value, length: Value = 2**62) -> Value:
    if type(text) is not str or type(offset) is not int or type(length) is not int:
        return UNDEFINED if UNDEFINED in (text, offset, length) else ERROR
    return from_bytes(to_bytes(text)[offset:][:length])


@builtin("toUpper")
def to_upper(value: Value) -> Value:
    text = as_text(value)
    return to_bytes(text).upper().decode() if isinstance(text, str) else text


@builtin("toLower")
def to_lower(value: Value) -> Value:
    text = as_text(value)
    return fold(text) if isinstance(text, str) else text


def split_at(state: EvalState, text: str, separators: str) -> list[str]:
    """Cut at every one of these characters, keeping the empty pieces."""
    if not separators:
        return [text]
    marked = text.translate(dict.fromkeys(map(ord, separators), separators[0]))
    state.spend(marked.count(separators[0]))
    return marked.split(separators[0])


@builtin("split")
def split(state: EvalState, text: Value, separators: Value = ", \t") -> Value:
    """split(): an item is empty only where one separator, other than white space, is repeated."""
    if not isinstance(text, str) or not isinstance(separators, str):
        return ERROR
    *pieces, last = split_at(state, text, separators)
    items: list[Value] = []
    position, previous = -1, ""
    for piece in pieces:
        position += len(piece) + 1
        if piece or text[position] == previous:
            items.append(piece)
        if text[position] not in WHITESPACE:
            previous = text[position]
    return [*items, last] if last else items


@builtin("splitUserName")
def split_user_name(name: Value) -> Value:
    return list(name.partition("@")[::2]) if isinstance(name, str) else ERROR


@builtin("splitSlotName")
def split_slot_name(name: Value) -> Value:
    return ["", name] if isinstance(name, str) and "@" not in name else split_user_name(name)


def _order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _first_difference(left: bytes, right: bytes) -> int:
    """The index at which two texts differ. Both must end in a NUL, and differ."""
    return next(index for index, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)


def _version_order(left: bytes, right: bytes) -> int:
    """Text order, except that runs of digits compare as numbers, and more leading zeros is less."""
    left, right = left.partition(b"\0")[0] + b"\0", right.partition(b"\0")[0] + b"\0"
    if left == right:
        return 0
    index = _first_difference(left, right)
    start = len(left[:index].rstrip(_DIGITS))
    first, second = (re.match(rb"(0*)(\d+)", text[start:]) for text in (left, right))
    if first and second:
        if len(first[1]) != len(second[1]):
            return len(second[1]) - len(first[1])
        if not first[1] and len(first[2]) != len(second[2]):
            return len(first[2]) - len(second[2])
    return left[index] - right[index]


def _comparing(compare: Callable[[bytes, bytes], Value]) -> Callable[[Value, Value], Value]:
    def function(left: Value, right: Value) -> Value:
        first, second = as_text(left), as_text(right)
        if isinstance(first, str) and isinstance(second, str):
            return compare(to_bytes(first), to_bytes(second))
        return UNDEFINED if UNDEFINED in (first, second) else ERROR

    return function


def _version_test(op: str) -> Callable[[Value, Value], Value]:
    return _comparing(lambda left, right: ORDERINGS[op](_version_order(left, right), 0))


builtin("strcmp")(_comparing(_order))
builtin("stricmp")(_comparing(lambda left, right: _order(left.lower(), right.lower())))
builtin("versioncmp")(_comparing(_version_order))
builtin("versionEQ")(_version_test("=="))
builtin("versionGE")(_version_test(">="))
builtin("versionGT")(_version_test(">"))
builtin("versionLT")(_version_test("<"))
_version_at_most = builtin("versionLE")(_version_test("<="))


@builtin("version_in_range")
def version_in_range(version: Value, lowest: Value, highest: Value) -> Value:
    if UNDEFINED in (lowest, highest):
        return UNDEFINED
    if version is UNDEFINED or ERROR in (version, lowest, highest):
        return ERROR
    return _version_at_most(lowest, version) and _version_at_most(version, highest)
