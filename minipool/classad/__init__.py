"""ClassAds: HTCondor's language of ads and expressions. docs/classads.md describes it.

Text is parsed to a tree (`nodes`), which is compiled to closures on first use. Evaluation never
raises: whatever goes wrong, a passed limit included, gives ERROR.
"""

from minipool.classad.ad import ClassAd, Dependencies
from minipool.classad.adfile import format_ad, parse_ad
from minipool.classad.expr import Expr, parse
from minipool.classad.lexer import ParseError, from_old_syntax
from minipool.classad.plain import to_plain, unparse_plain, value_to_plain
from minipool.classad.printer import quote, unparse
from minipool.classad.values import ERROR, UNDEFINED, Plain, PlainAd, Value, is_true

__all__ = [
    "ERROR",
    "UNDEFINED",
    "ClassAd",
    "Dependencies",
    "Expr",
    "ParseError",
    "Plain",
    "PlainAd",
    "Value",
    "format_ad",
    "from_old_syntax",
    "is_true",
    "parse",
    "parse_ad",
    "quote",
    "to_plain",
    "unparse",
    "unparse_plain",
    "value_to_plain",
]
