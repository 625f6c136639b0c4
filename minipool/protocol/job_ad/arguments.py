"""A job's command line, in HTCondor's two syntaxes.

The `Args` attribute (old syntax) is words between white space. In `Arguments` (new syntax),
single quotes also group text, and two of them inside a group stand for one.
"""

import re
from collections.abc import Iterable
from typing import Any, Protocol

from minipool.errors import SubmitError

_OLD_WORD = re.compile(r"[^ \t\r\n]+")
_NEW_WORD = re.compile(r"(?>(?:[^ \t\r\n']++|'[^']*+')+)|'")
_GROUP = re.compile(r"'((?>(?:[^']++|'')*))'")
_NEEDS_QUOTES = re.compile(r"[ \t\r\n']|\$\$\(")


class Attributes(Protocol):
    def get(self, name: str, default: Any = None, /) -> Any: ...


def job_arguments(ad: Attributes) -> list[str]:
    """The job's arguments, without the executable."""
    new = ad.get("Arguments")
    if new and isinstance(new, str):
        return split_words(new)
    old = ad.get("Args")
    return _split_plain(old) if isinstance(old, str) else []


def join_arguments(arguments: Iterable[str]) -> str:
    """The text of `Arguments` that gives the job exactly these words."""
    # Quoting the two dollars apart keeps `$$(X)` from being replaced when the job is matched.
    return " ".join(quote_word(word).replace("$$(", "'$'$(") for word in arguments)


def quote_word(word: str) -> str:
    """One word in the new syntax."""
    if word and not _NEEDS_QUOTES.search(word):
        return word
    return "'" + word.replace("'", "''") + "'"


def split_words(text: str) -> list[str]:
    """The words of new-syntax text."""
    if "'" not in text:
        return _split_plain(text)
    words = _NEW_WORD.findall(text)
    if "'" in words:
        raise SubmitError("a single quote is never closed; inside quotes, write '' for one")
    return [_GROUP.sub(_group_text, word) if "'" in word else word for word in words]


def strip_double_quotes(value: str) -> str:
    """The new-syntax text inside a submit command's surrounding double quotes."""
    inside = value[1:-1]
    if len(value) < 2 or value[-1] != '"' or '"' in inside.replace('""', ""):
        raise SubmitError(
            "a value that starts with a double quote must be wholly inside one pair of them; "
            "group words with single quotes, as in \"one 'two words'\", "
            'and write "" for a double quote'
        )
    return inside.replace('""', '"')


def _group_text(group: re.Match[str]) -> str:
    return group[1].replace("''", "'")


def _split_plain(text: str) -> list[str]:
    # str.split also splits at no-break spaces and the like, none of which is printable.
    return text.split() if text.isprintable() else _OLD_WORD.findall(text)
