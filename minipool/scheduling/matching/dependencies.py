"""What expressions read, and the clauses that they are made of."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from minipool.languages.classad import ClassAd, Expr, is_true, nodes
from minipool.languages.classad.values import SCALARS

MAX_CLAUSES = 200  # past this, an expression is treated as one clause
_MAX_NESTING = 20
_CACHED = 4096
_CLOCK_FUNCTIONS = frozenset(
    {"time", "currenttime", "daytime", "timezoneoffset", "formattime", "abstime"}
)

# One object for a clause wherever it is written, so that jobs share its column.
_BY_TEXT: WeakValueDictionary[str, Expr] = WeakValueDictionary()


class Stability(IntEnum):
    FIXED = 0  # a function of the attributes that it names
    TIMED = 1  # of those and the clock
    OPAQUE = 2  # random, or reads attributes that it does not name


class AttributesRead(NamedTuple):
    """What is read of each ad. Ads with the same `signature` give the same value against any ad."""

    signature: tuple[tuple[str, str], ...]
    own: frozenset[str]
    other: frozenset[str]
    stability: Stability


class Clause(NamedTuple):
    """One operand of the `&&`s at the top of an expression, and the attributes that led to it."""

    expr: Expr
    text: str
    path: tuple[str, ...] = ()


@lru_cache(_CACHED)
def stability(expr: Expr) -> Stability:
    if not expr.volatile:
        return Stability.FIXED
    for node in nodes.walk(expr.tree):
        if isinstance(node, nodes.Reference) and node.key in nodes.SCOPE_NAMES:
            return Stability.OPAQUE
        if (
            isinstance(node, nodes.Call)
            and node.name.lower() not in _CLOCK_FUNCTIONS
            and Expr(nodes.Call(node.name, ())).volatile
        ):
            return Stability.OPAQUE
    return Stability.TIMED


def is_never(expr: Expr | None) -> bool:
    """Whether an expression is unset, or has a clause that is false whatever the ads hold."""
    return expr is None or any(
        not (clause.references or clause.volatile or is_true(clause.evaluate()))
        for clause, _ in _conjuncts(expr)
    )


def sides(expr: Expr, ad: ClassAd) -> tuple[set[str], set[str]]:
    """The names that an expression reads directly: in `ad`, its own, and in the other ad."""
    own, other = set(), set()
    for scope, name in expr.references:
        if scope != "target":
            own.add(name)
        if scope == "target" or (scope is None and name not in ad):
            other.add(name)
    return own, other


def read(ad: ClassAd, names: Iterable[str]) -> AttributesRead:
    """All that these lower-case attributes of the ad read, directly or through others."""
    own, other, volatile = ad.dependencies(names)
    signature = tuple([(name, repr(ad.get(name, ...))) for name in sorted(own)])
    least = Stability.FIXED
    if volatile:
        computed = (ad.expr(name) for name in own if type(ad.get(name)) not in SCALARS)
        least = max(stability(expr) for expr in computed if expr)
    return AttributesRead(signature, own, other, least)


def clauses(ad: ClassAd, attribute: str) -> list[Clause]:
    """The attribute's `&&` operands. One that names another attribute gives way to its clauses."""
    whole = ad.expr(attribute)
    if whole is None:
        return []
    found: list[Clause] = []
    for clause in _opened(ad, whole, (attribute,)):
        found.append(clause)
        if len(found) > MAX_CLAUSES:
            return [Clause(whole, str(whole), (attribute,))]
    return found


def _opened(ad: ClassAd, whole: Expr, path: tuple[str, ...]) -> Iterator[Clause]:
    for expr, text in _conjuncts(whole):
        node = expr.tree
        if (
            isinstance(node, nodes.Reference)
            and node.scope != "target"
            and len(path) < _MAX_NESTING
            and node.key not in map(str.lower, path)
            and (inner := ad.expr(node.name))
        ):
            yield from _opened(ad, inner, (*path, node.name))
        else:
            yield Clause(expr, text, path)


@lru_cache(_CACHED)
def _conjuncts(whole: Expr) -> list[tuple[Expr, str]]:
    found = []
    for expr in map(Expr, nodes.conjuncts(whole.tree)):
        text = str(expr)
        found.append((_BY_TEXT.setdefault(text, expr), text))
    return found
