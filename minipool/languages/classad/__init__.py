"""ClassAds: HTCondor's language of ads and expressions. docs/classads.md describes it.

Text is parsed to a tree (`nodes`), which is compiled to closures on first use. Evaluation never
raises: whatever goes wrong, a passed limit included, gives ERROR.
"""

from minipool.languages.classad import functions, structures
from minipool.languages.classad.ad import ClassAd, Dependencies
from minipool.languages.classad.adfile import format_ad, parse_ad
from minipool.languages.classad.expr import Expr, parse
from minipool.languages.classad.lexer import ParseError, from_old_syntax
from minipool.languages.classad.plain import to_plain, unparse_plain, value_to_plain
from minipool.languages.classad.printer import quote, unparse
from minipool.languages.classad.values import ERROR, UNDEFINED, Plain, PlainAd, Value, is_true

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
    "functions",
    "is_true",
    "parse",
    "parse_ad",
    "quote",
    "structures",
    "to_plain",
    "unparse",
    "unparse_plain",
    "value_to_plain",
]
