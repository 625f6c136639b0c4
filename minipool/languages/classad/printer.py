"""Trees and values to text that parses back to the same thing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minipool.languages.classad import nodes
from minipool.languages.classad.nodes import PRECEDENCE, Node
from minipool.languages.classad.parser import RESERVED
from minipool.languages.classad.times import time_text
from minipool.languages.classad.values import AbsTime, RelTime, Scalar, Special, Value

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {
    ord(character): f"\\{letter}"
    for character, letter in zip("\a\b\f\n\r\t\v\\", "abfnrtv\\", strict=True)
}
_UNARY, _SUFFIX = 11, 12


def quote(text: str, mark: str = '"') -> str:
    """A string literal."""
    return mark + text.translate(_ESCAPES).replace(mark, "\\" + mark) + mark


def quote_name(name: str) -> str:
    if name.isascii() and name.isidentifier() and name.lower() not in RESERVED:
        return name
    return quote(name, "'")


def value_tree(value: Value) -> Node:
    """The expression that stands for a value."""
    if isinstance(value, Special | int | float | str):
        return nodes.Literal(value)
    if isinstance(value, list):
        return nodes.ListOf(tuple(map(value_tree, value)))
    if isinstance(value, RelTime):
        return nodes.Call("relTime", (nodes.Literal(value.seconds),))
    if isinstance(value, AbsTime):
        return nodes.Call("absTime", (nodes.Literal(time_text(value)),))
    return value.tree()


class Printer:
    """The canonical style. A subclass changes how the small parts are written."""

    comma = ", "

    def string(self, text: str) -> str:
        return quote(text)

    def real(self, number: float) -> str:
        return repr(number)

    def operator(self, op: str) -> str:
        return op

    def prefix(self, op: str) -> str:
        return op

    def order(self, attributes: Sequence[tuple[str, Node]]) -> Sequence[tuple[str, Node]]:
        return attributes

    def literal(self, value: Scalar) -> str:
        if isinstance(value, str):
            return self.string(value)
        if not isinstance(value, float):
            return repr(value).lower()
        if math.isfinite(value):
            return self.real(value)
        return f'real("{"NaN" if value != value else repr(value).upper()}")'

    def text(self, node: Node, lowest: int = 0) -> str:
        """The node's text, in parentheses if it binds less tightly than `lowest`."""
        level = _SUFFIX
        match node:
            case nodes.Literal(value):
                text = self.literal(value)
            case nodes.Reference(name, prefix):
                text = f"{prefix}.{quote_name(name)}" if prefix else quote_name(name)
            case nodes.Parentheses(inner):
                text = f"({self.text(inner)})"
            case nodes.Unary(op, operand):
                level, text = _UNARY, self.prefix(op) + self.text(operand, _UNARY)
            case nodes.Binary("?:", left, right):
                level, text = _UNARY, f"{self.text(left, _SUFFIX)} ?: {self.text(right, _UNARY)}"
            case nodes.Binary(op, left, right):
                level = PRECEDENCE[op]
                text = f"{self.text(left, level)} {self.operator(op)} {self.text(right, level + 1)}"
            case nodes.Logical(op, operands):
                level = PRECEDENCE[op]
                text = f" {op} ".join([self.text(operand, level) for operand in operands])
            case nodes.Chain(ops, (first, *rest)):
                level = PRECEDENCE[ops[0]]
                steps = [
                    f" {self.operator(op)} {self.text(x, level + 1)}"
                    for op, x in zip(ops, rest, strict=True)
                ]
                text = self.text(first, level) + "".join(steps)
            case nodes.Conditional(branches, otherwise):
                steps = [f"{self.text(test, 1)} ? {self.text(then)} : " for test, then in branches]
                level, text = 0, "".join(steps) + self.text(otherwise)
            case nodes.Call(name, arguments):
                text = f"{quote_name(name)}({self.comma.join(map(self.text, arguments))})"
            case nodes.Select(base, name):
                text = "" if base is None else self.text(base, _SUFFIX)
                # The space keeps the dot from joining a number.
                text += (" ." if isinstance(base, nodes.Literal) else ".") + quote_name(name)
            case nodes.Subscript(base, position):
                text = f"{self.text(base, _SUFFIX)}[{self.text(position)}]"
            case nodes.ListOf(items):
                text = f"{{ {self.comma.join(map(self.text, items))} }}"
            case nodes.Record(attributes):
                pairs = [
                    f"{quote_name(name)} = {self.text(value)}"
                    for name, value in self.order(attributes)
                ]
                text = f"[ {'; '.join(pairs)} ]"
        return text if level >= lowest else f"({text})"


CANONICAL = Printer()


def unparse(value: Value) -> str:
    """A value as ClassAd text."""
    return CANONICAL.text(value_tree(value))
