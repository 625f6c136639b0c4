"""`$$(...)`: the parts of a job that are filled in from the slot that it has matched."""

import re

from minipool.languages.classad import ERROR, UNDEFINED, ClassAd, Value
from minipool.languages.macros.expressions import as_text, parsed
from minipool.languages.macros.origin import MacroError
from minipool.languages.macros.syntax import closing_parentheses
from minipool.languages.macros.template import check_size
from minipool.wording import excerpt

_ATTRIBUTE = re.compile(r"\s*([A-Za-z_][\w.]*)\s*(?::(.*))?", re.DOTALL)
_OPENING = re.compile(r"\$\$\(")


def expand_match_time(text: str, job: ClassAd, slot: ClassAd) -> str:
    """Fill in `$$(Attr)` and `$$(Attr:default)` from the slot, and `$$([expression])`.

    In an expression MY is the job and TARGET the slot. What is filled in is not scanned again.
    """
    if "$$(" not in text:
        return text
    closing = closing_parentheses(text)
    pieces, position, length = [], 0, len(text)
    for count, match in enumerate(_OPENING.finditer(text)):
        close = closing.get(match.end() - 1)
        if close is None or match.start() < position:
            continue
        value = _fill(text[match.end() : close], job, slot)
        length += len(value)
        check_size(length, count, None)
        pieces += [text[position : match.start()], value]
        position = close + 1
    return "".join(pieces) + text[position:]


def _fill(body: str, job: ClassAd, slot: ClassAd) -> str:
    if body.startswith("[") and body.endswith("]"):
        return _text(parsed(body[1:-1]).evaluate(job, slot), body, slot)
    match = _ATTRIBUTE.fullmatch(body)
    if not match:
        return f"$$({body})"
    name, default = match.groups()
    if name.upper() == "DOLLARDOLLAR":
        return "$$"
    value = slot.evaluate(name[7:] if name.lower().startswith("target.") else name, job)
    return default if value is UNDEFINED and default is not None else _text(value, body, slot)


def _text(value: Value, body: str, slot: ClassAd) -> str:
    if value is UNDEFINED or value is ERROR:
        state = "undefined" if value is UNDEFINED else "an error"
        raise MacroError(
            f"{excerpt(f'$$({body})')} is {state} on {slot.string('Name', 'this slot')}; "
            "require a slot that defines it, or give a default, as in $$(Name:default)"
        )
    return as_text(value)
