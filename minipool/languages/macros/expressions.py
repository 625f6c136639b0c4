"""Evaluates the ClassAd expressions in macros. Plain numbers never load the ClassAd parser."""

import math
import re
from typing import TYPE_CHECKING

from minipool.languages.macros.origin import MacroError
from minipool.wording import excerpt

if TYPE_CHECKING:
    from minipool.languages.classad import Expr, Value

TRUTH_WORDS = {"true": True, "t": True, "yes": True, "false": False, "f": False, "no": False}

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


def as_text(value: "Value") -> str:
    """A ClassAd value as a macro holds it: in ClassAd syntax, but a string has no quotes."""
    from minipool.languages.classad import unparse

    return value if isinstance(value, str) else unparse(value)


def evaluate_to_text(text: str) -> str:
    return as_text(evaluate(text))
