"""Reads the parameters of a page's address, and makes addresses."""

from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode

from minipool.errors import MinipoolError
from minipool.protocol.ids import MAX_ID_DIGITS
from minipool.protocol.requests import MAX_SEARCH_CHARACTERS

Parameters = Mapping[str, str]
Page = dict[str, Any]  # the values for a template
Choice = TypeVar("Choice", bound=str)


def address(path: str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


def choice(asked: Parameters, name: str, choices: tuple[Choice, ...]) -> Choice | None:
    if (value := asked.get(name)) is not None and value not in choices:
        raise MinipoolError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return next((each for each in choices if each == value), None)


def number(asked: Parameters, name: str) -> int:
    return _whole(asked.get(name, "0"))


def position(asked: Parameters) -> list[int] | None:
    """Where a list of jobs goes on: at a cluster and proc of the queue, or a place in history."""
    return [_whole(part) for part in asked["after"].split(".")[:2]] if "after" in asked else None


def words(asked: Parameters) -> str:
    if len(text := asked.get("q", "").strip()) > MAX_SEARCH_CHARACTERS:
        raise MinipoolError(f"A search may have at most {MAX_SEARCH_CHARACTERS} characters.")
    return text


def _whole(text: str) -> int:
    if not (text.isdecimal() and len(text) <= MAX_ID_DIGITS):
        raise MinipoolError(f"The address has {text!r} where a number belongs.")
    return int(text)
