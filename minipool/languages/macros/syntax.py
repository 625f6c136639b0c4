"""Finds `$(...)` and `$FUNCTION(...)` in text. It knows nothing of what they mean."""

import re
from collections.abc import Iterator
from typing import NamedTuple

NAME = re.compile(r"[A-Za-z0-9_./]*")

_OPENING = re.compile(r"\$\$|\$([A-Za-z_]*)\(")
_PARENTHESIS = re.compile(r"[()]")
_SEPARATOR = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"?|[(){}\[\],]')


class Reference(NamedTuple):
    """`text[start:end]` is `$function(body)`; a plain `$(body)` has an empty function."""

    start: int
    end: int
    function: str
    body: str


def closing_parentheses(text: str) -> dict[int, int]:
    """Map the position of each `(` that is closed to the position of its `)`."""
    closing, opened = {}, []
    for match in _PARENTHESIS.finditer(text):
        if match[0] == "(":
            opened.append(match.start())
        elif opened:
            closing[opened.pop()] = match.start()
    return closing


def references(text: str) -> Iterator[Reference]:
    """Yield the outermost references. `$$(` opens none, though its body may hold some."""
    closing = closing_parentheses(text)
    position = 0
    while match := _OPENING.search(text, position):
        position = match.end()
        if match[1] is not None and (close := closing.get(position - 1)) is not None:
            yield Reference(match.start(), close + 1, match[1], text[position:close])
            position = close + 1


def split_default(body: str) -> tuple[str, str | None]:
    """Split `name:default` at the first colon outside parentheses."""
    depth = 0
    for match in re.finditer(r"[():]", body):
        if match[0] != ":":
            depth += 1 if match[0] == "(" else -1
        elif depth == 0:
            return body[: match.start()], body[match.end() :]
    return body, None


def split_arguments(body: str) -> list[str]:
    """Split at the commas outside brackets and double quotes, keeping the spaces."""
    arguments, depth, start = [], 0, 0
    for match in _SEPARATOR.finditer(body):
        token = match[0]
        if token in ("(", "{", "["):
            depth += 1
        elif token in (")", "}", "]"):
            depth -= 1
        elif token == "," and depth == 0:
            arguments.append(body[start : match.start()])
            start = match.end()
    return [*arguments, body[start:]]
