"""The kinds of value that commands take: each function turns text into an attribute's value.

Plain numbers and strings never load the ClassAd parser.
"""

import math
import re
import signal
from collections.abc import Callable, Mapping
from typing import Any

from minipool.errors import MinipoolError, SubmitError
from minipool.languages.macros import MacroError
from minipool.languages.macros.expressions import DECIMAL, TRUTH_WORDS, evaluate, size_in_bytes
from minipool.languages.submit.cluster import Plain
from minipool.protocol.ids import listed_ids
from minipool.wording import excerpt

_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,17})")
_SIMPLE_STRING = re.compile(r'"([^"\\]*)"')
_DURATION = re.compile(
    "".join(rf"(?:{DECIMAL}\s*+{unit}\s*+)?" for unit in ("d", "h", "m(?:in)?", "s?")),
    re.IGNORECASE,
)
_CLOCK = re.compile(r"([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_LARGEST = 2**63 - 1


def expression(text: str) -> Plain:
    if _INTEGER.fullmatch(text):
        return int(text)
    if match := _SIMPLE_STRING.fullmatch(text):
        return match[1]
    from minipool.languages.classad import ParseError, from_old_syntax, parse
    from minipool.languages.classad.plain import tree_to_plain

    text = from_old_syntax(text)
    try:
        # A // comment would swallow whatever is joined on after it, so such text is printed anew.
        return tree_to_plain(parse(text).tree, "" if "//" in text else text)
    except ParseError as error:
        raise SubmitError(str(error)) from None


def expression_text(value: Plain) -> str:
    """The ClassAd text of an attribute's value."""
    from minipool.languages.classad import unparse_plain

    return unparse_plain(value)


def condition(text: str) -> Plain:
    value = expression(text)
    if isinstance(value, str | list):
        raise SubmitError(f"{excerpt(text)} can never be true; write the condition without quotes")
    return value


def amount(text: str) -> Plain:
    """A number that is not negative, or an expression that gives one later."""
    value = expression(text)
    if isinstance(value, dict):
        return value
    if not isinstance(value, int | float) or value < 0:
        raise SubmitError(f"{excerpt(text)} is not a number of zero or more, nor an expression")
    return int(value) if isinstance(value, bool) else value


def whole_amount(text: str) -> Plain:
    value = amount(text)
    return _fitting(math.ceil(value), text) if isinstance(value, float) else value


def integer(text: str) -> int:
    value = _constant(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 != 0:
        raise SubmitError(f"{excerpt(text)} is not a whole number")
    return _fitting(int(value), text)


def integer_between(least: int, most: int = _LARGEST) -> Callable[[str], int]:
    def convert(text: str) -> int:
        value = integer(text)
        if not least <= value <= most:
            bound = f"at least {least}" if value < least else f"at most {most:,}"
            raise SubmitError(f"must be {bound}, not {value}")
        return value

    return convert


def boolean(text: str) -> bool:
    value = TRUTH_WORDS.get(text.lower())
    if value is not None:
        return value
    result = _constant(text)
    if not isinstance(result, int):
        raise SubmitError(f"{excerpt(text)} is neither true nor false")
    return bool(result)


def is_true(text: str) -> bool | None:
    """True or false for a word that is one of them, and otherwise None."""
    return TRUTH_WORDS.get(text.lower(), {"1": True, "0": False}.get(text))


def choice(*words: str, **meanings: Any) -> Callable[[str], Any]:
    """One of `words` as spelt there, or the meaning of a keyword; letter case is ignored."""
    table: Mapping[str, Any] = {word.lower(): word for word in words} | meanings
    listed = ", ".join(words or meanings)

    def convert(text: str) -> Any:
        if text.lower() not in table:
            raise SubmitError(f"{excerpt(text)} is not one of: {listed}")
        return table[text.lower()]

    return convert


def megabytes(text: str) -> Plain:
    return _size(text, 2**20)


def kilobytes(text: str) -> Plain:
    return _size(text, 2**10)


def seconds(text: str) -> Plain:
    """A duration, or an expression that gives seconds."""
    value = _duration(text)
    try:
        return whole_amount(text) if value is None else value
    except SubmitError as error:
        raise SubmitError(f"{error}; write a time such as 90s, 1h30m, 2d or 1:30:00") from None


def duration(text: str) -> int:
    value = _duration(text) or rounded_up(text)
    if not value:
        raise SubmitError(f"{excerpt(text)} is not a length of time such as 90, 20m or 1h30m")
    return value


def rounded_up(text: str) -> int | None:
    """The value of a constant expression, if it is a positive number."""
    value = _constant(text)
    return math.ceil(value) if isinstance(value, int | float) and 0 < value < _LARGEST else None


def signal_name(text: str) -> str:
    name = "SIG" + text.upper().removeprefix("SIG")
    try:
        return signal.Signals(int(text)).name if text.isdecimal() else signal.Signals[name].name
    except (KeyError, ValueError):
        raise SubmitError(f"{excerpt(text)} is not a signal such as SIGTERM or 15") from None


def cuda_version(text: str) -> Plain:
    """A version as a GPU's properties have it: 11.2 is 11020."""
    if match := re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,2}))?", text):
        return int(match[1]) * 1000 + int(match[2] or 0) * 10
    return amount(text)


def unless_undefined(convert: Callable[[str], Plain]) -> Callable[[str], Plain]:
    """`convert` for a request, which the word `undefined` leaves unset."""
    return lambda text: None if text.lower() == "undefined" else convert(text)


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def file_list(text: str) -> str:
    """Names between commas, without the spaces around them."""
    return ",".join(filter(None, map(str.strip, unquoted(text).split(","))))


def job_ids(text: str) -> str:
    try:
        return " ".join(map(str, listed_ids(unquoted(text))))
    except MinipoolError as error:
        raise SubmitError(str(error)) from None


def _size(text: str, unit: int) -> Plain:
    if (size := size_in_bytes(text, unit)) is not None:
        return _fitting(-(-size // unit), text)
    try:
        return whole_amount(text)
    except SubmitError as error:
        raise SubmitError(f"{error}; write a size such as 512MB or 1.5GB") from None


def _duration(text: str) -> int | None:
    if match := _CLOCK.fullmatch(text):
        parts: tuple[str | None, ...] = (None, *match.groups())
    elif match := _DURATION.fullmatch(text):
        parts = match.groups()
    else:
        return None
    total = sum(float(n or 0) * unit for n, unit in zip(parts, (86400, 3600, 60, 1), strict=True))
    return _fitting(math.ceil(round(total, 6)), text)


def _constant(text: str) -> object:
    try:
        return evaluate(text)
    except MacroError:
        return None


def _fitting(value: int, text: str) -> int:
    if abs(value) > _LARGEST:
        raise SubmitError(f"{excerpt(text)} is too large")
    return value
