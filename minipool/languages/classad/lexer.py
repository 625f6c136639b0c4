"""Text to tokens, and the one difference between the two syntaxes: backslashes in strings."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from minipool.errors import MinipoolError
from minipool.languages.classad.values import from_bytes, to_bytes

# A token is its kind, its text and its offset. The kinds are the group names below, and "end".
Token = tuple[str, str, int]

_TOKEN = r"""(?sxa)
    (?>(?: \s+ | //[^\n]* | /\*.*?\*/ )*)
    (?: (?P<name> [A-Za-z_]\w* )
      | (?P<number> 0[xX]\w* | \.?\d (?>(?: [eE][-+]\d | [\w.] )*) )
      | (?P<string> "(?>(?: [^"\\]++ | \\. )*)" )
      | (?P<quoted> '(?>(?: [^'\\]++ | \\. )*)' )
      | (?P<elvis> \?\s*+: )
      | (?P<symbol> =[?!]= | >>> | << | >> | [<>=!]= | && | \|\| | /(?!\*)
                  | [-+*%<>=!~&|^?:;,.()\[\]{}] )
      | (?P<end> \Z )
      | (?P<stray> . )
    )"""
_TYPOGRAPHIC_QUOTES = "\u201c\u201d\u201e\u201f\u2018\u2019\u201a\u00ab\u00bb\u2033"
_ESCAPE = rb"(?s)\\(?:([0-3][0-7]{0,2}|[4-7][0-7]?)|(.))"
_CONTROLS = bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v")
_EXCERPT = 40


class ParseError(MinipoolError):
    """Text that is not an expression or an ad. `line` and `column` count from 1."""

    def __init__(self, cause: str, text: str = "", offset: int = 0) -> None:
        super().__init__(cause)
        self.cause = cause
        self.text = text
        self.offset = offset
        self.line = text.count("\n", 0, offset) + 1
        self.column = offset - text.rfind("\n", 0, offset)

    def __str__(self) -> str:
        place = f"column {self.column}"
        if "\n" in self.text:
            place = f"line {self.line}, {place}"
        line = self.text.split("\n")[self.line - 1]
        start, end = max(0, self.column - _EXCERPT), self.column + _EXCERPT
        excerpt = f"{'...' * (start > 0)}{line[start:end].strip()}{'...' * (end < len(line))}"
        return f"{self.cause}, at {place} of: {excerpt}" if excerpt else self.cause


def tokenize(text: str) -> Iterator[Token]:
    for match in re.finditer(_TOKEN, text):
        kind = match.lastgroup or "end"
        if kind == "stray":
            raise _stray(text, match.start(kind))
        yield kind, match[kind], match.start(kind)


def _stray(text: str, offset: int) -> ParseError:
    character = text[offset]
    if character in "\"'" and (curly := re.search(f"[{_TYPOGRAPHIC_QUOTES}]", text[offset:])):
        return _stray(text, offset + curly.start())
    if character in _TYPOGRAPHIC_QUOTES:
        cause = f'{character} is a typographic (curly) quote; write a straight quote (") instead'
    elif character in "\"'":
        cause = f"the quote {character} is never closed"
    elif character == "/":
        cause = "the comment /* is never closed"
    elif character.isascii():
        cause = f"unexpected character {character!r}"
    else:
        name = unicodedata.name(character, "not valid text").lower()
        cause = f"unexpected character {character!r} ({name}); retype it in plain ASCII"
    return ParseError(cause, text, offset)


def unescape(body: str) -> str:
    """The text between a pair of quotes, with C's escapes applied."""
    if "\\" not in body:
        return body
    return from_bytes(re.sub(_ESCAPE, _escape, to_bytes(body)))


def _escape(match: re.Match[bytes]) -> bytes:
    octal, other = match.groups()
    return bytes([int(octal, 8)]) if octal else other.translate(_CONTROLS)


def from_old_syntax(text: str) -> str:
    r"""Rewrite an expression from a submit file, a config file or an old-style ad for `parse`.

    There a backslash is an ordinary character, so "\d+" is a working pattern. Only \" is an
    escape, and not when that quote ends the text, as in "C:\".
    """
    if "\\" not in text:
        return text
    return re.sub(r'\\(?!"(?!\s*\Z))', r"\\\\", text)
