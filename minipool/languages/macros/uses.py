"""The syntax of `use CATEGORY : Name(arguments), ...`, and of the arguments in a template."""

import re

from minipool.languages.macros.origin import MacroError, Origin
from minipool.languages.macros.syntax import closing_parentheses, split_arguments
from minipool.wording import excerpt

_TEMPLATE_NAME = re.compile(r"[\s,]*(\w+)\s*")
_PARAMETER = re.compile(r"\$\((\d)(?:([?+#])|:((?:[^()]|\([^()]*\))*))?\)")


def template_calls(text: str, origin: Origin) -> list[tuple[str, str]]:
    """The name and argument text of each template in a list."""
    closing = closing_parentheses(text)
    calls, position = [], 0
    while match := _TEMPLATE_NAME.match(text, position):
        close = closing.get(match.end())
        calls.append((match[1], text[match.end() + 1 : close] if close else ""))
        position = close + 1 if close else match.end()
    if not calls or text[position:].strip(", \t"):
        raise MacroError(f"expected template names after the colon, not {excerpt(text)}", origin)
    return calls


def with_arguments(template: str, argument_text: str) -> str:
    """Fill in `$(1)`, `$(1:default)`, `$(1?)` (given?), `$(1+)` (the rest) and `$(0#)` (count)."""
    given = argument_text.strip()
    arguments = [each.strip() for each in split_arguments(given)] if given else []

    def fill(match: re.Match[str]) -> str:
        index, suffix = int(match[1]), match[2]
        rest = arguments[max(index - 1, 0) :]
        value = ",".join(rest if index == 0 or suffix == "+" else rest[:1])
        if suffix == "#":
            return str(len(rest))
        if suffix == "?":
            return str(int(bool(value)))
        return value or match[3] or ""

    return _PARAMETER.sub(fill, template)
