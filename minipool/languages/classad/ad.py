"""An ad: attributes by case-insensitive name, over an optional parent that supplies the rest."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from minipool.languages.classad import nodes
from minipool.languages.classad.expr import Expr
from minipool.languages.classad.limits import LimitError
from minipool.languages.classad.plain import plain_to_expr
from minipool.languages.classad.printer import unparse
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import (
    ERROR,
    NUMBERS,
    SCALARS,
    UNDEFINED,
    Plain,
    PlainAd,
    Value,
)

# The name as it was spelled, the plain form, and the expression once it has been needed.
Entry = tuple[str, Plain, Expr | None]

_MAX_SHARED_KEYS = 10_000


class _Keys(dict[str, str]):
    """Names in lower case, shared so that a large queue holds each one once."""

    def __missing__(self, name: str) -> str:
        if len(self) >= _MAX_SHARED_KEYS:
            self.clear()
        key = self[name] = sys.intern(name.lower())
        return key


_KEYS = _Keys()


class Dependencies(NamedTuple):
    """The lower-case names that an evaluation can read in this ad and in the other."""

    own: frozenset[str]
    other: frozenset[str]
    volatile: bool


class ClassAd:
    """A set of attributes. Changes never reach `parent`. `outer` is the ad around a nested one."""

    __slots__ = ("entries", "outer", "parent")

    def __init__(
        self, plain: Mapping[str, Plain] | None = None, parent: ClassAd | None = None
    ) -> None:
        self.parent = parent
        self.outer: ClassAd | None = None
        entries: dict[str, Entry] = {}
        self.entries = entries
        if plain:
            for name, value in plain.items():
                entries[_KEYS[name]] = (name, value, None)

    def __setitem__(self, name: str, plain: Plain) -> None:
        key = _KEYS[name]
        known = self.entries.get(key)
        self.entries[key] = (name if known is None else known[0], plain, None)

    def __getitem__(self, name: str) -> Plain:
        key = _KEYS[name]
        holder = self._holder(key)
        if holder is None:
            raise KeyError(name)
        return holder.entries[key][1]

    def __delitem__(self, name: str) -> None:
        """Remove this ad's own attribute, if it has one; the parent's then shows again."""
        self.entries.pop(_KEYS[name], None)

    def __contains__(self, name: str) -> bool:
        return self._holder(_KEYS[name]) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.to_plain())

    def __repr__(self) -> str:
        return unparse(self)

    def update(self, plain: Mapping[str, Plain]) -> None:
        for name, value in plain.items():
            self[name] = value

    def get(self, name: str, default: Plain = None) -> Plain:
        """The attribute, unevaluated."""
        key = _KEYS[name]
        holder = self._holder(key)
        return default if holder is None else holder.entries[key][1]

    def expr(self, name: str) -> Expr | None:
        key = _KEYS[name]
        holder = self._holder(key)
        return None if holder is None else holder.compile(key)

    def evaluate(self, name: str, target: ClassAd | None = None) -> Value:
        key = _KEYS[name]
        holder = self
        while (entry := holder.entries.get(key)) is None:
            if holder.parent is None:
                return UNDEFINED
            holder = holder.parent
        if type(entry[1]) in SCALARS:
            return entry[1]  # type: ignore[no-any-return]
        state = EvalState()
        state[self, key] = None
        try:
            return (entry[2] or holder.compile(key)).code(self, target, state)
        except (LimitError, RecursionError):
            return ERROR

    def string(self, name: str, default: str = "", target: ClassAd | None = None) -> str:
        value = self.evaluate(name, target)
        return value if type(value) is str else default

    def integer(self, name: str, default: int = 0, target: ClassAd | None = None) -> int:
        """The value as an integer: a real is truncated, and a boolean is 0 or 1."""
        value = self.evaluate(name, target)
        if type(value) is int:
            return value
        return int(value) if isinstance(value, int | float) and abs(value) < 2**63 else default

    def real(self, name: str, default: float = 0.0, target: ClassAd | None = None) -> float:
        """The value as a finite number, a boolean included: a Rank can always be sorted."""
        value = self.evaluate(name, target)
        return float(value) if isinstance(value, int | float) and math.isfinite(value) else default

    def boolean(self, name: str, default: bool = False, target: ClassAd | None = None) -> bool:
        value = self.evaluate(name, target)
        return value != 0 if type(value) in NUMBERS else default

    def to_plain(self) -> PlainAd:
        """Every attribute, the parent's included."""
        return {name: plain for name, plain, _ in self._flattened().values()}

    def tree(self) -> nodes.Record:
        """The ad as an expression."""
        entries = self._flattened().values()
        return nodes.Record(
            tuple([(name, (expr or plain_to_expr(plain)).tree) for name, plain, expr in entries])
        )

    def steps(self) -> int:
        """What it costs to write the ad out."""
        return Expr(self.tree()).steps

    def dependencies(self, names: Iterable[str]) -> Dependencies:
        """What evaluating these attributes can read; `own` includes the names themselves."""
        own = {name.lower() for name in names}
        other: set[str] = set()
        volatile = False
        pending = list(own)
        while pending:
            key = pending.pop()
            holder = self._holder(key)
            if holder is None or type(holder.entries[key][1]) in SCALARS:
                continue
            expr = holder.compile(key)
            volatile = volatile or expr.volatile
            for scope, name in expr.references:
                if scope == "target" or (scope is None and self._holder(name) is None):
                    other.add(name)
                if scope != "target" and name not in own:
                    own.add(name)
                    pending.append(name)
        return Dependencies(frozenset(own), frozenset(other), volatile)

    def compile(self, key: str) -> Expr:
        """The expression of one of this ad's own entries, kept for the next use."""
        name, plain, expr = self.entries[key]
        if expr is None:
            expr = plain_to_expr(plain)
            self.entries[key] = (name, plain, expr)
        return expr

    def _holder(self, key: str) -> ClassAd | None:
        ad: ClassAd | None = self
        while ad is not None and key not in ad.entries:
            ad = ad.parent
        return ad

    def _flattened(self) -> dict[str, Entry]:
        return self.entries if self.parent is None else self.parent._flattened() | self.entries
