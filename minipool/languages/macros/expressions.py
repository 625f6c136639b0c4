"""Evaluates the ClassAd expressions in macros. Plain numbers never load the ClassAd parser."""

import math
import re
from typing import TYPE_CHECKING

from minipool.languages.macros.origin import MacroError
from minipool.wording import excerpt

if TYPE_CHECKING:
    from minipool.languages.classad import Expr, Value

TRUTH_WORDS = {"true": True, "t": True, "yes": True, "false": False, "f": False, "no": False}

DECIMAL = r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})"

_SIZE = re.compile(rf"\s*\+?{DECIMAL}\s*(?:([KMGT])i?B?|(B))?\s*", re.IGNORECASE)
_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,18}\s*")


def evaluate(text: str) -> "Value":
    """The value of an expression that has no ad to refer to."""
    if _INTEGER.fullmatch(text):
        return int(text)
    return parsed(text).evaluate()


def parsed(text: str) -> "Expr":
    from minipool.languages.classad import ParseError, from_old_syntax, parse

    try:
        return parse(from_old_syntax(text))
    except ParseError as error:
        raise MacroError(f"{excerpt(text)} is not a valid expression: {error.cause}") from None


def number(text: str) -> int | float:
    """The value of an expression that must give a finite number; true is 1."""
    value = evaluate(text)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise MacroError(f"{excerpt(text)} does not evaluate to a number")
    return value


def size_in_bytes(text: str, unit: int | None = None) -> int | None:
    """Reads a size such as `1.5 GB`, rounding up. A bare number is a size only given its `unit`."""
    if not (match := _SIZE.fullmatch(text)):
        return None
    if letter := match[2] or match[3]:
        unit = 1 << 10 * "BKMGT".index(letter.upper())
    whole, _, fraction = match[1].partition(".")
    return unit and -(-int(whole + fraction) * unit // int(10 ** len(fraction)))


def as_text(value: "Value") -> str:
    """A ClassAd value as a macro holds it: in ClassAd syntax, but a string has no quotes."""
    from minipool.languages.classad import unparse

    return value if isinstance(value, str) else unparse(value)
