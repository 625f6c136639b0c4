"""A syntax tree to closures. Each gives a value from the current ad, the target and the state.

The shapes that fill real policies, such as a comparison with a literal, have closures of their own.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from minipool.languages import classad  # for the modules that import this one in turn
from minipool.languages.classad import nodes, scope
from minipool.languages.classad.limits import CHARACTERS_PER_STEP
from minipool.languages.classad.nodes import Node
from minipool.languages.classad.operators import BINARY, ORDERINGS, UNARY, mismatch
from minipool.languages.classad.scope import Code, EvalState
from minipool.languages.classad.values import ERROR, SCALARS, UNDEFINED, Value, fold, truth

if TYPE_CHECKING:
    from minipool.languages.classad.ad import ClassAd


def compile_node(node: Node) -> Code:
    match node:
        case nodes.Literal(value):
            return constant(value)
        case nodes.Reference():
            return _REFERENCES[node.scope](sys.intern(node.key))
        case nodes.Parentheses(inner):
            return compile_node(inner)
        case nodes.Unary(op, operand):
            apply, code = UNARY[op], compile_node(operand)
            return lambda my, target, state: apply(code(my, target, state))
        case nodes.Binary("?:", left, right):
            return _elvis(compile_node(left), compile_node(right))
        case nodes.Binary(op, left, nodes.Literal(value)):
            return _with_literal(op, compile_node(left), value)
        case nodes.Binary(op, left, right):
            return _binary(op, compile_node(left), compile_node(right))
        case nodes.Chain(ops, operands):
            return _chain(ops, list(map(compile_node, operands)))
        case nodes.Logical(op, operands):
            return _logical(op == "||", list(map(compile_node, operands)))
        case nodes.Conditional(branches, otherwise):
            compiled = [(compile_node(test), compile_node(then)) for test, then in branches]
            return conditional(compiled, compile_node(otherwise))
        case nodes.Call():
            return classad.functions.calls.compile_call(node)
    return classad.structures.compile_structure(node)


def constant(value: Value) -> Code:
    return lambda my, target, state: value


def _unscoped(key: str) -> Code:
    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        entry = my.entries.get(key)
        if entry is not None and type(value := entry[1]) in SCALARS:
            return value  # type: ignore[no-any-return]
        return scope.resolve(my, key, target, state)

    return code


def _in_my(key: str) -> Code:
    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        value = scope.attribute(my, key, target, state)
        if value is None and my.outer is not None:
            value = scope.enclosed(my, key, target, state)
        return _missing(my, key) if value is None else value

    return code


def _in_target(key: str) -> Code:
    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        if target is None:
            return UNDEFINED
        entry = target.entries.get(key)
        if entry is not None and type(literal := entry[1]) in SCALARS:
            return literal  # type: ignore[no-any-return]
        value = scope.attribute(target, key, my if my.outer is None else scope.outermost(my), state)
        return _missing(target, key) if value is None else value

    return code


def _missing(ad: ClassAd, key: str) -> Value:
    return scope.implicit(ad, key, None) if key == "currenttime" else UNDEFINED


_REFERENCES = {None: _unscoped, "my": _in_my, "target": _in_target}


def _elvis(first: Code, fallback: Code) -> Code:
    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        value = first(my, target, state)
        return fallback(my, target, state) if value is UNDEFINED else value

    return code


def _with_literal(op: str, left: Code, literal: Value) -> Code:
    apply, compare = BINARY[op], ORDERINGS.get(op)
    if compare is None:
        return lambda my, target, state: apply(left(my, target, state), literal)
    if type(literal) is not str:
        return _binary(op, left, constant(literal))
    folded = fold(literal)
    enough = len(folded) + 1  # no more of the other string can affect the order

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        value = left(my, target, state)
        if type(value) is not str:
            return mismatch(value)
        value = value[:enough]
        return compare(value.lower() if value.isascii() else fold(value), folded)

    return code


def _binary(op: str, left: Code, right: Code) -> Code:
    apply = BINARY[op]
    on_integers = ORDERINGS.get(op, apply)

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        first, second = left(my, target, state), right(my, target, state)
        if type(first) is int and type(second) is int:
            return on_integers(first, second)
        if type(first) is str and type(second) is str:
            state.spend((len(first) + len(second)) // CHARACTERS_PER_STEP)
        return apply(first, second)

    return code


def _chain(ops: Sequence[str], operands: Sequence[Code]) -> Code:
    first = _binary(ops[0], operands[0], operands[1])
    rest = [(BINARY[op], operand) for op, operand in zip(ops[1:], operands[2:], strict=True)]

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        value = first(my, target, state)
        for apply, operand in rest:
            value = apply(value, operand(my, target, state))
        return value

    return code


def _logical(decisive: bool, operands: Sequence[Code]) -> Code:
    """|| if `decisive` is true, else &&. The first decisive or erroneous operand ends it."""
    neutral = not decisive

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        result: Value = neutral
        for operand in operands:
            value = operand(my, target, state)
            if value is neutral:
                continue
            if value is decisive:
                return value
            value = truth(value)
            if value is decisive or value is ERROR:
                return value
            if value is UNDEFINED:
                result = value
        return result

    return code


def conditional(branches: Sequence[tuple[Code, Code]], otherwise: Code) -> Code:
    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        for test, then in branches:
            value = test(my, target, state)
            if type(value) is not bool:
                value = truth(value)
            if value is True:
                return then(my, target, state)
            if value is not False:
                return value
        return otherwise(my, target, state)

    return code
