"""Whole ads as text: `Name = value` lines (the old syntax), or `[ Name = value; ... ]`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from minipool.languages.classad import nodes
from minipool.languages.classad.ad import ClassAd
from minipool.languages.classad.lexer import ParseError, from_old_syntax
from minipool.languages.classad.parser import check_length, parse_tree
from minipool.languages.classad.plain import plain_to_expr, to_plain, tree_to_plain
from minipool.languages.classad.printer import Printer, quote_name
from minipool.languages.classad.values import Plain, wrap


def parse_ad(text: str) -> ClassAd:
    """One ad in either syntax. Raises ParseError with the line and column."""
    check_length(text)
    if "\0" in text:
        raise ParseError("this is not UTF-8 text (it may be UTF-16); save it as UTF-8")
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    text = re.sub(r"(?m)^[ \t]*+#.*", "", text)
    if not text.lstrip().startswith(("[", "//", "/*")):
        return _parse_lines(text)
    tree = parse_tree(text)
    if not isinstance(tree, nodes.Record):
        raise ParseError("expected one ad, written as [ Name = value; ... ]", text)
    return ClassAd({name: tree_to_plain(value) for name, value in tree.attributes})


def _parse_lines(text: str) -> ClassAd:
    ad = ClassAd()
    earlier: set[str] = set()  # the names above the latest blank line
    recent: set[str] = set()
    for line in re.finditer(r"(?m)^.*", text):
        if not line[0].strip():
            earlier |= recent
            recent.clear()
            continue
        head = re.match(r"(?a)\s*+([A-Za-z_]\w*+)\s*+=(?!=|[?!]=)", line[0])
        if head is None:
            found = line[0].partition("=")[0][:40]
            raise ParseError(f"expected Name = value but found {found!r}", text, line.start())
        name = head[1]
        if name.lower() in earlier:
            cause = f"{name} is set again after a blank line, so this starts a second ad; give one"
            raise ParseError(cause, text, line.start())
        recent.add(name.lower())
        try:
            ad[name] = to_plain(from_old_syntax(line[0][head.end() :]))
        except ParseError as error:
            offset = min(line.start() + head.end() + error.offset, line.end())
            raise ParseError(error.cause, text, offset) from None
    return ad


class _OldSyntax(Printer):
    def string(self, text: str) -> str:
        # This syntax cannot hold a line break; showing it as an escape keeps one line per name.
        return '"' + text.replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r") + '"'


_OLD_SYNTAX = _OldSyntax()
_LONGEST_KEPT = 1000


def format_ad(plain: Mapping[str, Plain]) -> str:
    """The old syntax, one `Name = value` per line, with no final newline."""
    return "\n".join([_line(name, value) for name, value in plain.items()])


def _line(name: str, value: Plain) -> str:
    # Each claim and each job has its ads written out, and most lines are those of the last one.
    is_expression = type(value) is dict and len(value) == 1 and type(value.get("expr")) is str
    key = value["expr"] if is_expression else value
    if type(key) in (int, bool) or (type(key) is str and len(key) < _LONGEST_KEPT):
        return _kept_line(name, key, is_expression)
    return f"{quote_name(name)} = {_old_text(value)}"


@lru_cache(maxsize=1024, typed=True)
def _kept_line(name: str, value: str | int, is_expression: bool) -> str:
    return f"{quote_name(name)} = {_old_text({'expr': value} if is_expression else value)}"


def _old_text(value: Plain) -> str:
    # Most values need no tree.
    if type(value) is str:
        return _OLD_SYNTAX.string(value)
    return str(wrap(value)) if type(value) is int else _OLD_SYNTAX.text(plain_to_expr(value).tree)
