"""The syntax tree. Nodes are immutable, and suit `match` and `isinstance`.

A run of operators is one flat node, so a thousand `||` clauses are one level deep. The author's
parentheses are kept as `Parentheses`; `ungroup` looks through them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from minipool.languages.classad.values import Scalar


class Literal(NamedTuple):
    value: Scalar


class Reference(NamedTuple):
    """`Name`, `MY.Name` or `TARGET.Name`; `prefix` is the scope as it was spelled, if any."""

    name: str
    prefix: str = ""

    @property
    def scope(self) -> str | None:
        return SCOPES.get(self.prefix.lower())

    @property
    def key(self) -> str:
        return self.name.lower()


class Parentheses(NamedTuple):
    inner: Node


class Unary(NamedTuple):
    op: str
    operand: Node


class Binary(NamedTuple):
    """Any two-operand operator but && and ||. `is` and `isnt` are stored as =?= and =!=."""

    op: str
    left: Node
    right: Node


class Chain(NamedTuple):
    """Three or more operands of one precedence, applied from the left: `a + b - c`."""

    ops: tuple[str, ...]
    operands: tuple[Node, ...]


class Logical(NamedTuple):
    """Two or more operands joined by `op`, which is && or ||."""

    op: str
    operands: tuple[Node, ...]


class Conditional(NamedTuple):
    """`a ? b : c ? d : e` has the branches (a, b) and (c, d)."""

    branches: tuple[tuple[Node, Node], ...]
    otherwise: Node


class Call(NamedTuple):
    name: str
    arguments: tuple[Node, ...]


class Select(NamedTuple):
    """`base.name`; with no base, `.name`, an attribute of the outermost ad."""

    base: Node | None
    name: str


class Subscript(NamedTuple):
    base: Node
    position: Node


class ListOf(NamedTuple):
    items: tuple[Node, ...]


class Record(NamedTuple):
    """An ad written inside an expression."""

    attributes: tuple[tuple[str, Node], ...]


Node: TypeAlias = (
    Literal
    | Reference
    | Parentheses
    | Unary
    | Binary
    | Chain
    | Logical
    | Conditional
    | Call
    | Select
    | Subscript
    | ListOf
    | Record
)

COMPARISONS = frozenset({"==", "!=", "=?=", "=!=", "<", "<=", ">", ">="})

SCOPES = {"my": "my", "target": "target", "other": "target"}

# Names that stand for an ad, unless an attribute has that name.
SCOPE_NAMES = frozenset({*SCOPES, "self", "parent", "root", "toplevel"})

_LEVELS = ("||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %")
PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS, 1) for op in ops.split()}


def ungroup(node: Node) -> Node:
    while isinstance(node, Parentheses):
        node = node.inner
    return node


def conjuncts(node: Node) -> list[Node]:
    """The parts that `&&` joins, through any parentheses."""
    found, pending = [], [node]
    while pending:
        node = ungroup(pending.pop())
        if isinstance(node, Logical) and node.op == "&&":
            pending.extend(reversed(node.operands))
        else:
            found.append(node)
    return found


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Literal() | Reference():
            return ()
        case Binary(_, left, right) | Subscript(left, right):
            return (left, right)
        case Parentheses(only) | Unary(_, only):
            return (only,)
        case Logical(_, several) | Chain(_, several) | Call(_, several) | ListOf(several):
            return several
        case Conditional(branches, otherwise):
            return (*(part for branch in branches for part in branch), otherwise)
        case Select(base, _):
            return () if base is None else (base,)
        case Record(attributes):
            return tuple(value for _, value in attributes)


def walk(node: Node) -> Iterator[Node]:
    """The node and all that is under it, in the order of the text."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(children(node)))
