"""Tokens to a syntax tree, no deeper than MAX_DEPTH, so that others may recurse over it."""

from __future__ import annotations

import re

from minipool.languages.classad import nodes
from minipool.languages.classad.lexer import ParseError, tokenize, unescape
from minipool.languages.classad.limits import MAX_DEPTH, MAX_TEXT, MAX_TOKENS
from minipool.languages.classad.nodes import PRECEDENCE, Node
from minipool.languages.classad.values import ERROR, MAX_INTEGER, MIN_INTEGER, UNDEFINED, Scalar

_CONSTANTS: dict[str, Scalar] = {
    "true": True,
    "false": False,
    "undefined": UNDEFINED,
    "error": ERROR,
}
_WORD_OPERATORS = {"is": "=?=", "isnt": "=!="}
RESERVED = frozenset({*_CONSTANTS, *_WORD_OPERATORS})
_TOO_DEEP = f"the expression is nested more than {MAX_DEPTH} levels deep"
_END = ("end", "", 0)


def parse_tree(text: str) -> Node:
    check_length(text)
    try:
        return _Parser(text).whole()
    except RecursionError:
        raise ParseError(_TOO_DEEP, text) from None


def check_length(text: str) -> None:
    if len(text) > MAX_TEXT:
        raise ParseError(f"the text has {len(text):,} characters, and the limit is {MAX_TEXT:,}")


def _height(tree: Node) -> int:
    level, height = [tree], 0
    while level := [child for node in level for child in nodes.children(node)]:
        height += 1
    return height


def _join(ops: list[str], operands: list[Node]) -> Node:
    if ops[0] in ("&&", "||"):
        return nodes.Logical(ops[0], tuple(operands))
    if len(ops) == 1:
        return nodes.Binary(ops[0], *operands)
    return nodes.Chain(tuple(ops), tuple(operands))


class _Parser:
    """Recursive descent with precedence climbing. `token` is the text of the next token."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = tokenize(text)
        self.kind, self.token, self.offset = next(self.tokens)
        self.count = 0
        self.depth = 0

    def whole(self) -> Node:
        if self.kind == "end":
            raise self.error("the expression is empty")
        tree = self.expression()
        if self.kind != "end":
            raise self.expected("an operator")
        if self.count > MAX_DEPTH and _height(tree) > MAX_DEPTH:
            raise ParseError(_TOO_DEEP, self.text)
        return tree

    def expression(self) -> Node:
        branches = []
        node = self.binary(self.operand(), 1)
        while self.accept("?"):
            chosen = self.expression()
            self.expect(":")
            branches.append((node, chosen))
            node = self.binary(self.operand(), 1)
        return nodes.Conditional(tuple(branches), node) if branches else node

    def binary(self, left: Node, lowest: int) -> Node:
        """Extend `left` by every operator of precedence `lowest` or more."""
        while (level := self.precedence()) >= lowest:
            ops, operands = [], [left]
            while self.precedence() == level:
                op = self.take()
                ops.append(_WORD_OPERATORS.get(op.lower(), op))
                operands.append(self.binary(self.operand(), level + 1))
            left = _join(ops, operands)
        return left

    def precedence(self) -> int:
        if self.kind == "name":
            return PRECEDENCE.get(_WORD_OPERATORS.get(self.token.lower(), ""), 0)
        return PRECEDENCE.get(self.token, 0)

    def operand(self) -> Node:
        """A primary with its prefixes and suffixes. All nesting passes through here."""
        self.depth += 1
        if self.depth > MAX_DEPTH + 1:
            raise self.error(_TOO_DEEP)
        node: Node
        if self.token in ("-", "+", "!", "~"):
            op = self.take()
            if op == "-" and self.kind == "number":
                node = self.suffixes(self.number("-"))
            else:
                node = nodes.Unary(op, self.operand())
        else:
            node = self.suffixes(self.primary())
        self.depth -= 1
        return node

    def suffixes(self, node: Node) -> Node:
        while self.kind == "symbol":
            if self.accept("."):
                node = self.selection(node)
            elif self.accept("["):
                node = nodes.Subscript(node, self.expression())
                self.expect("]")
            elif self.accept("?:"):
                node = nodes.Binary("?:", node, self.operand())
            else:
                break
        return node

    def selection(self, base: Node) -> Node:
        if isinstance(base, nodes.Reference) and not base.prefix and base.key in nodes.SCOPES:
            return nodes.Reference(self.name(), base.name)
        return nodes.Select(base, self.name())

    def primary(self) -> Node:
        if self.kind == "number":
            return self.number("")
        if self.kind == "string":
            pieces = []
            while self.kind == "string":
                pieces.append(self.unquoted())
            return nodes.Literal("".join(pieces))
        if self.kind in ("name", "quoted"):
            if self.token.lower() in _CONSTANTS:
                return nodes.Literal(_CONSTANTS[self.take().lower()])
            name = self.name()
            return nodes.Call(name, self.items(")")) if self.accept("(") else nodes.Reference(name)
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return nodes.Parentheses(inner)
        if self.accept("{"):
            return nodes.ListOf(self.items("}"))
        if self.accept("["):
            return self.record()
        if self.accept("."):
            return nodes.Select(None, self.name())
        raise self.expected("a value")

    def items(self, closing: str) -> tuple[Node, ...]:
        items = []
        if self.token != closing:
            items.append(self.expression())
            while self.accept(","):
                items.append(self.expression())
        self.expect(closing)
        return tuple(items)

    def record(self) -> Node:
        attributes: dict[str, tuple[str, Node]] = {}
        while not self.accept("]"):
            name = self.name()
            self.expect("=")
            spelling, _ = attributes.get(name.lower(), (name, None))
            attributes[name.lower()] = (spelling, self.expression())
            if self.token not in (";", "]"):
                raise self.expected("';' or ']'")
            while self.accept(";"):
                pass
        return nodes.Record(tuple(attributes.values()))

    def name(self) -> str:
        if self.kind == "quoted" and self.token != "''":
            return self.unquoted()
        if self.kind != "name" or self.token.lower() in RESERVED:
            raise self.expected("an attribute name")
        return self.take()

    def unquoted(self) -> str:
        text = unescape(self.token[1:-1])
        if "\0" in text:
            raise self.error("a string cannot hold a NUL character")
        self.take()
        return text

    def number(self, sign: str) -> Node:
        text = self.token
        if text.isdigit() and (text[0] != "0" or not text.strip("01234567")):
            value: float = self.integer(sign, text, 10)
        elif re.fullmatch(r"0[xX][0-9a-fA-F]+", text):
            value = self.integer(sign, text[2:], 16)
        elif text.isdigit():
            raise self.error(f"{text} is not a number; drop the leading zero")
        elif re.fullmatch(r"(?:\d*+\.)?\d++(?:[eE][-+]?\d+)?", text):
            value = float(sign + text)
        else:
            raise self.error(
                "this is not a number; an expression takes no units, and text needs quotes"
            )
        self.take()
        return nodes.Literal(value)

    def integer(self, sign: str, digits: str, base: int) -> int:
        # Twenty-one digits are out of range already, and Python refuses to convert thousands.
        value = int(sign + (digits.lstrip("0")[:21] or "0"), base)
        if not MIN_INTEGER <= value <= MAX_INTEGER:
            raise self.error("the integer does not fit in 64 bits")
        return value

    def take(self) -> str:
        taken = self.token
        self.kind, self.token, self.offset = next(self.tokens, _END)
        self.count += 1
        if self.count > MAX_TOKENS:
            raise self.error(f"the expression has more than {MAX_TOKENS:,} tokens")
        if self.kind == "elvis":
            self.kind, self.token = "symbol", "?:"
        return taken

    def accept(self, symbol: str) -> bool:
        if self.token != symbol:
            return False
        self.take()
        return True

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self.expected(f"'{symbol}'")

    def expected(self, wanted: str) -> ParseError:
        if self.kind == "end":
            return self.error(f"expected {wanted} but the expression ends")
        hint = " (to compare, write ==)" if self.token == "=" else ""
        return self.error(f"expected {wanted} but found '{self.token[:40]}'{hint}")

    def error(self, cause: str) -> ParseError:
        return ParseError(cause, self.text, self.offset)
