"""What the table of defaults says about one setting."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    EXPRESSION = "expression"
    INTEGER = "integer"
    REAL = "number"
    BOOLEAN = "boolean"
    BYTES = "bytes"
    AMOUNT = "size or expression"
    LIST = "list"
    CHOICE = "choice"
    TEXT = "text"


class Setting(NamedTuple):
    """One setting. A `<word>` in the name stands for any text, and `<n>` for a number."""

    name: str
    default: str | None
    meaning: str
    kind: Kind
    minimum: float | None = None
    choices: tuple[str, ...] = ()
