"""An expression: parsed once, and compiled to closures when it is first evaluated."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from minipool.languages import classad  # for ClassAd, whose module imports this one
from minipool.languages.classad import nodes
from minipool.languages.classad.compiler import compile_node
from minipool.languages.classad.lexer import ParseError
from minipool.languages.classad.limits import CHARACTERS_PER_STEP, LimitError
from minipool.languages.classad.nodes import SCOPE_NAMES, Node
from minipool.languages.classad.parser import parse_tree
from minipool.languages.classad.printer import CANONICAL
from minipool.languages.classad.scope import Code, EvalState
from minipool.languages.classad.values import ERROR, Value

if TYPE_CHECKING:
    from minipool.languages.classad.ad import ClassAd

# The last two read attributes that the text does not name.
_VOLATILE_FUNCTIONS = frozenset(
    {"time", "currenttime", "daytime", "timezoneoffset", "random", "eval", "unresolved"}
)
_NOW_BY_DEFAULT = frozenset({"formattime", "abstime"})
_SHORT_TEXT = 512


class Expr:
    def __init__(self, tree: Node) -> None:
        self.tree = tree

    def evaluate(self, my: ClassAd | None = None, target: ClassAd | None = None) -> Value:
        try:
            return self.code(classad.ClassAd() if my is None else my, target, EvalState())
        except (LimitError, RecursionError):
            return ERROR

    @cached_property
    def code(self) -> Code:
        return compile_node(self.tree)

    @cached_property
    def steps(self) -> int:
        """What one pass over the expression costs."""
        return sum(map(_steps, nodes.walk(self.tree)))

    @cached_property
    def references(self) -> frozenset[tuple[str | None, str]]:
        """Every (scope, lower-case name) that it may read; scope is "my", "target" or None."""
        found: set[tuple[str | None, str]] = set()
        for node in nodes.walk(self.tree):
            if isinstance(node, nodes.Reference):
                found.add((node.scope, node.key))
            elif isinstance(node, nodes.Select):
                # A nested ad that lacks the name passes the question to the ad around it.
                found.add((None, node.name.lower()))
        return frozenset(found)

    @cached_property
    def volatile(self) -> bool:
        """Whether its value can change while the attributes in `references` stay the same."""
        return any(map(_is_volatile, nodes.walk(self.tree)))

    def __str__(self) -> str:
        return CANONICAL.text(self.tree)

    def __repr__(self) -> str:
        return f"Expr({str(self)!r})"


def _steps(node: Node) -> int:
    parts = [name for name, _ in node.attributes] if isinstance(node, nodes.Record) else node
    return 1 + sum([len(part) for part in parts if type(part) is str]) // CHARACTERS_PER_STEP


def _is_volatile(node: Node) -> bool:
    if isinstance(node, nodes.Reference):
        return node.key == "currenttime" or (node.key in SCOPE_NAMES and not node.prefix)
    if isinstance(node, nodes.Call):
        name = node.name.lower()
        return name in _VOLATILE_FUNCTIONS or (name in _NOW_BY_DEFAULT and not node.arguments)
    return False


def _parse(text: str) -> Expr:
    return Expr(parse_tree(text))


# Long texts have a small cache of their own, so that they cannot fill memory.
_parse_short = lru_cache(4096)(_parse)
_parse_long = lru_cache(32)(_parse)


def parse(text: str) -> Expr:
    """Parses an expression in the new syntax (see `from_old_syntax`). Raises ParseError."""
    return _parse_short(text) if len(text) <= _SHORT_TEXT else _parse_long(text)


def parse_or_error(text: str) -> Expr:
    try:
        return parse(text)
    except ParseError:
        return parse("error")
