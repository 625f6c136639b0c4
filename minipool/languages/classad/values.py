"""The values of the language, and the C-like rules for numbers and strings that they share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from minipool.languages.classad.ad import ClassAd


class Special:
    """The type of UNDEFINED and ERROR. Both are falsy, and survive copying as themselves."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()


class AbsTime(NamedTuple):
    """An instant, and the time zone that it is shown in, as seconds east of Greenwich."""

    seconds: int
    offset: int


class RelTime(NamedTuple):
    """A length of time."""

    seconds: float


UNDEFINED: Final = Special("undefined")
ERROR: Final = Special("error")

Scalar: TypeAlias = Special | bool | int | float | str
Value: TypeAlias = "Scalar | AbsTime | RelTime | list[Value] | ClassAd"

# An attribute as it is sent and stored: a JSON value for a literal, or else {"expr": text}.
Plain: TypeAlias = Any
PlainAd: TypeAlias = dict[str, Any]

MAX_INTEGER: Final = 2**63 - 1
MIN_INTEGER: Final = -(2**63)

# Types are compared exactly, since Python takes a bool for an int and ClassAds do not.
NUMBERS: Final = frozenset({bool, int, float})
SCALARS: Final = frozenset({bool, int, float, str})


def is_true(value: Value) -> bool:
    """Whether a Requirements or policy result counts as true: true, or a non-zero number."""
    return value is True or (type(value) in NUMBERS and value != 0)


def truth(value: Value) -> bool | Special:
    """A value as an operand of the logical operators."""
    if type(value) in NUMBERS:
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def wrap(number: int) -> int:
    """Overflow as a signed 64-bit integer does."""
    if MIN_INTEGER <= number <= MAX_INTEGER:
        return number
    return (number - MIN_INTEGER) % 2**64 + MIN_INTEGER


def truncate(number: float) -> int:
    """Drop the fraction. What does not fit becomes the lowest integer, as on x86."""
    return int(number) if MIN_INTEGER <= number <= MAX_INTEGER else MIN_INTEGER


def to_bytes(text: str) -> bytes:
    """A string as UTF-8, in which HTCondor counts sizes, offsets and patterns."""
    return text.encode(errors="replace")


def from_bytes(data: bytes) -> str:
    return data.decode(errors="replace")


def fold(text: str) -> str:
    """Lower the ASCII letters only, as C's strcasecmp does."""
    return text.lower() if text.isascii() else to_bytes(text).lower().decode()
