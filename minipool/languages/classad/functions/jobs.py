"""A job's arguments, environment and user. Version 2 of the syntax quotes with ' and doubles it."""

from __future__ import annotations

import pwd
import re

from minipool.languages.classad.functions.calls import builtin
from minipool.languages.classad.functions.strings import WHITESPACE, split_at
from minipool.languages.classad.operators import mismatch
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import ERROR, UNDEFINED, Value
from minipool.protocol.job_ad.arguments import split_words


def _split_words(state: EvalState, text: str) -> list[str] | None:
    state.spend(quotes := text.count("'"))
    if quotes % 2:
        return None
    state.spend(len(words := split_words(text)))
    return words


def _join_words(words: list[str]) -> str:
    def quoted(part: re.Match[str]) -> str:
        return "'" + part[0].replace("'", "''") + "'"

    return " ".join(re.sub(r"[ \t\r\n']+", quoted, word) or "''" for word in words)


def _environment(assignments: list[str]) -> Value:
    by_name = {}
    for assignment in assignments:
        name, equals, _ = assignment.partition("=")
        if not name or not equals:
            return ERROR
        by_name[name] = assignment
    return _join_words([by_name[name] for name in sorted(by_name)])


@builtin("envV1ToV2")
def environment_to_version_2(state: EvalState, text: Value) -> Value:
    if not isinstance(text, str):
        return mismatch(text)
    pieces = split_at(state, text, ";\n")
    return _environment([item for piece in pieces if (item := piece.lstrip(WHITESPACE))])


@builtin("mergeEnvironment")
def merge_environment(state: EvalState, *texts: Value) -> Value:
    assignments = []
    for text in texts:
        if text is not UNDEFINED:
            words = _split_words(state, text) if isinstance(text, str) else None
            if words is None:
                return ERROR
            assignments += words
    return _environment(assignments)


@builtin("argsToList")
def arguments_to_list(state: EvalState, text: Value, version: Value = 2) -> Value:
    if not isinstance(text, str) or type(version) is not int or version not in (1, 2):
        return ERROR
    if version == 1:
        return [word for word in split_at(state, text, " \t\r\n") if word]
    words = _split_words(state, text)
    return ERROR if words is None else list(words)


@builtin("listToArgs")
def list_to_arguments(items: Value, version: Value = 2) -> Value:
    if not isinstance(items, list) or type(version) is not int or version not in (1, 2):
        return ERROR
    words = [item for item in items if isinstance(item, str)]
    if len(words) < len(items):
        return ERROR
    if version == 2:
        return _join_words(words)
    return ERROR if re.search(r"[ \t\r\n]", "".join(words)) else " ".join(words).lstrip()


@builtin("userHome")
def user_home(user: Value, default: Value = UNDEFINED) -> Value:
    fallback = default if isinstance(default, str) and default else UNDEFINED
    if not isinstance(user, str):
        return fallback or mismatch(user)
    try:
        return pwd.getpwnam(user).pw_dir or fallback
    except (KeyError, ValueError):
        return fallback


@builtin("userMap")
def user_map(
    map_name: Value, user: Value, preferred: Value = UNDEFINED, default: Value = UNDEFINED
) -> Value:
    """userMap(): a pool has no map files, so it answers as for a user who is in none."""
    return ERROR if ERROR in (map_name, user) else default
