"""To and from the plain form, in which an attribute is sent, stored and shown as JSON."""

from __future__ import annotations

import math

from minipool.languages.classad import nodes
from minipool.languages.classad.expr import Expr, parse, parse_or_error
from minipool.languages.classad.nodes import Node
from minipool.languages.classad.printer import CANONICAL, value_tree
from minipool.languages.classad.values import ERROR, UNDEFINED, Plain, Value, wrap


class _NotLiteralError(Exception):
    pass


def _json_value(node: Node) -> Plain:
    if isinstance(node, nodes.ListOf):
        return list(map(_json_value, node.items))
    if not isinstance(node, nodes.Literal) or node.value is ERROR:
        raise _NotLiteralError
    if isinstance(node.value, float) and not math.isfinite(node.value):
        raise _NotLiteralError
    return None if node.value is UNDEFINED else node.value


def tree_to_plain(tree: Node, text: str = "") -> Plain:
    try:
        return _json_value(tree)
    except _NotLiteralError:
        return {"expr": text or CANONICAL.text(tree)}


def to_plain(text: str) -> Plain:
    """A literal's JSON value, or else {"expr": text}. Raises ParseError."""
    return tree_to_plain(parse(text).tree, text.strip())


def value_to_plain(value: Value) -> Plain:
    return tree_to_plain(value_tree(value))


def plain_to_expr(plain: Plain) -> Expr:
    """A plain value as an expression. What is malformed is `error`, and never raises."""
    if isinstance(plain, dict) and isinstance(text := plain.get("expr"), str):
        return parse_or_error(text)
    return Expr(_literal_tree(plain))


def _literal_tree(plain: Plain) -> Node:
    # The conversions turn members of an enum into the exact types that evaluation expects.
    match plain:
        case None:
            return nodes.Literal(UNDEFINED)
        case bool():
            return nodes.Literal(plain)
        case int():
            return nodes.Literal(wrap(int(plain)))
        case float():
            return nodes.Literal(float(plain))
        case str():
            return nodes.Literal(str.__str__(plain))
        case list() | tuple():
            return nodes.ListOf(tuple(map(_literal_tree, plain)))
        case {"expr": str(text)}:
            return parse_or_error(text).tree
    return nodes.Literal(ERROR)


def unparse_plain(plain: Plain) -> str:
    """An attribute as ClassAd text. An expression keeps its author's spelling."""
    if isinstance(plain, dict) and isinstance(text := plain.get("expr"), str):
        return text
    return CANONICAL.text(_literal_tree(plain))
