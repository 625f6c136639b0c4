"""Functions that control how their arguments are evaluated."""

from minipool.classad import ambient
from minipool.classad.compiler import compile_node, conditional
from minipool.classad.functions import builtin, form
from minipool.classad.nodes import Node
from minipool.classad.scope import Code
from minipool.classad.values import UNDEFINED, Value


@form("ifThenElse")
def if_then_else(test: Node, then: Node, otherwise: Node) -> Code:
    return conditional([(compile_node(test), compile_node(then))], compile_node(otherwise))


@builtin("isUndefined")
def is_undefined(value: Value) -> Value:
    return value is UNDEFINED


@builtin("time")
def time() -> Value:
    return ambient.now()
