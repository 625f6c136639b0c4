"""Matching and replacing with regular expressions."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from minipool.languages.classad.functions.calls import builtin
from minipool.languages.classad.functions.string_lists import DELIMITERS, items_of
from minipool.languages.classad.limits import CHARACTERS_PER_STEP
from minipool.languages.classad.operators import mismatch
from minipool.languages.classad.pcre import Pattern, compile_pattern
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import ERROR, UNDEFINED, Value, from_bytes, to_bytes

if TYPE_CHECKING:
    from regex import Match


@builtin("regexp")
def regexp(state: EvalState, pattern: Value, text: Value, options: Value = "") -> Value:
    if isinstance(pattern, str) and isinstance(text, str) and isinstance(options, str):
        compiled = compile_pattern(state, pattern, options)
        return ERROR if compiled is None else compiled.search(state, to_bytes(text)) is not None
    return mismatch(pattern, text, options)


@builtin("regexpMember")
def regexp_member(state: EvalState, pattern: Value, items: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(items, list) and isinstance(options, str)):
        return mismatch(pattern, items, options)
    result: Value = False
    compiled = compile_pattern(state, pattern, options)
    for item in items:
        if item is UNDEFINED:
            result = UNDEFINED
        elif not isinstance(item, str):
            return ERROR
        elif compiled and compiled.search(state, to_bytes(item)):
            return True
    return result


@builtin("stringList_regexpMember")
def string_list_regexp_member(
    state: EvalState,
    pattern: Value,
    text: Value,
    delimiters: Value = DELIMITERS,
    options: Value = "",
) -> Value:
    if not (isinstance(pattern, str) and isinstance(options, str)):
        return ERROR
    if not (isinstance(text, str) and isinstance(delimiters, str)):
        return ERROR
    if compile_pattern(state, pattern, options) is None:
        return ERROR
    items = items_of(state, text, delimiters)
    return regexp_member(state, pattern, list(items), options) if items else UNDEFINED


def _expand(state: EvalState, template: list[bytes], match: Match[bytes]) -> bytes | None:
    """Fills `template`, text and group numbers by turns. None if one is past the last matched."""
    last = max(number for number, span in enumerate(match.regs) if span[0] >= 0)
    pieces = []
    for index, piece in enumerate(template):
        if index % 2:
            if int(piece) > last:
                return None
            piece = match[int(piece)] or b""
        state.spend(1 + len(piece) // CHARACTERS_PER_STEP)
        pieces.append(piece)
    return b"".join(pieces)


def _substitute(
    state: EvalState, compiled: Pattern, subject: bytes, template: bytes, mode: str
) -> Value:
    """Replaces matches. In `mode`, f keeps the text around them and g goes on after the first."""
    parts = re.split(rb"\\(\d)", template)
    pieces = []
    copied = start = 0
    while start <= len(subject) and (match := compiled.search(state, subject, start)):
        replacement = _expand(state, parts, match)
        if replacement is None:
            return ERROR
        pieces += [subject[copied : match.start()] if "f" in mode else b"", replacement]
        copied = match.end()
        start = max(start + 1, copied + (match.start() == copied))
        if "g" not in mode:
            break
    return from_bytes(b"".join(pieces) + (subject[copied:] if "f" in mode else b""))


def _replacing(implied: str) -> Callable[..., Value]:
    def function(
        state: EvalState, pattern: Value, text: Value, new: Value, options: Value = ""
    ) -> Value:
        match pattern, text, new, options:
            case str(source), str(subject), str(template), str(letters):
                compiled = compile_pattern(state, source, letters)
                if compiled is None:
                    return ERROR
                mode = implied + letters.lower()
                return _substitute(state, compiled, to_bytes(subject), to_bytes(template), mode)
        return mismatch(pattern, text, new, options)

    return function


builtin("regexps")(_replacing(""))
builtin("replace")(_replacing("f"))
builtin("replaceAll")(_replacing("fg"))
