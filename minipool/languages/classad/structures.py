"""Closures for lists and nested ads: making them, and reaching into them."""

from __future__ import annotations

from minipool.languages.classad import nodes, scope
from minipool.languages.classad.ad import ClassAd, Entry
from minipool.languages.classad.compiler import compile_node
from minipool.languages.classad.expr import Expr
from minipool.languages.classad.operators import mismatch
from minipool.languages.classad.plain import tree_to_plain
from minipool.languages.classad.scope import Code, EvalState
from minipool.languages.classad.values import ERROR, UNDEFINED, Value


def compile_structure(node: nodes.ListOf | nodes.Record | nodes.Select | nodes.Subscript) -> Code:
    match node:
        case nodes.ListOf(items):
            return _list(list(map(compile_node, items)))
        case nodes.Record():
            return _record(node)
        case nodes.Select(base, name):
            return _selection(_outermost if base is None else compile_node(base), name.lower())
        case nodes.Subscript(container, position):
            return _subscript(compile_node(container), compile_node(position))


def _list(items: list[Code]) -> Code:
    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        values = [item(my, target, state) for item in items]
        state.spend_on(values)
        return values

    return code


def _record(node: nodes.Record) -> Code:
    entries: dict[str, Entry] = {
        name.lower(): (name, tree_to_plain(tree), Expr(tree)) for name, tree in node.attributes
    }

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        ad = ClassAd()
        ad.entries.update(entries)
        ad.outer = my
        return ad

    return code


def _outermost(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
    return scope.outermost(my)


def _selection(base: Code, key: str) -> Code:
    return lambda my, target, state: _select(base(my, target, state), key, my, target, state)


def _select(base: Value, key: str, my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
    if isinstance(base, ClassAd):
        value = scope.enclosed(base, key, scope.target_of(base, my, target), state)
        return scope.implicit(base, key, None) if value is None else value
    if isinstance(base, list):
        values = [_select(item, key, my, target, state) for item in base]
        state.spend_on(values)
        return values
    return mismatch(base)


def _subscript(container: Code, position: Code) -> Code:
    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        base, index = container(my, target, state), position(my, target, state)
        if type(base) is list and type(index) is int:
            return base[index] if 0 <= index < len(base) else ERROR
        if type(base) is ClassAd and type(index) is str:
            state.spend_on(index)
            value = scope.attribute(base, index.lower(), scope.target_of(base, my, target), state)
            return UNDEFINED if value is None else value
        return mismatch(base, index)

    return code
