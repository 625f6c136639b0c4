"""The table of built-in functions, and how a call to one is compiled.

A function takes its arguments' values. Its Python signature gives the number of them, and a
wrong number, like an unknown name, is ERROR. A first parameter `state` gets the `EvalState`.
A form takes the syntax of its arguments instead, and returns a closure.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from minipool.languages.classad import nodes
from minipool.languages.classad.compiler import compile_node, constant
from minipool.languages.classad.scope import Code, EvalState
from minipool.languages.classad.values import ERROR, NUMBERS, Value

if TYPE_CHECKING:
    from minipool.languages.classad.ad import ClassAd

_Function = TypeVar("_Function", bound=Callable[..., Any])

_TAKES_ANY_NUMBER = 0x04  # inspect.CO_VARARGS; that module is slow to import

_functions: dict[str, Callable[..., Value]] = {}
_forms: dict[str, Callable[..., Code]] = {}


def builtin(*names: str) -> Callable[[_Function], _Function]:
    return _registrar(_functions, names)


def form(*names: str) -> Callable[[_Function], _Function]:
    return _registrar(_forms, names)


def _registrar(table: dict[str, Any], names: tuple[str, ...]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update({name.lower(): function for name in names})
        return function

    return register


def compile_call(call: nodes.Call) -> Code:
    name = call.name.lower()
    if name in _forms and _accepts(_forms[name], len(call.arguments)):
        return _forms[name](*call.arguments)
    if name in _functions:
        function = _functions[name]
        wants_state = function.__code__.co_varnames[:1] == ("state",)
        if _accepts(function, len(call.arguments) + wants_state):
            return _call(function, wants_state, list(map(compile_node, call.arguments)))
    return constant(ERROR)


def _accepts(function: Callable[..., Any], count: int) -> bool:
    named = function.__code__.co_argcount
    if count > named:
        return bool(function.__code__.co_flags & _TAKES_ANY_NUMBER)
    return count >= named - len(function.__defaults__ or ())


def _call(function: Callable[..., Value], wants_state: bool, arguments: list[Code]) -> Code:
    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        values = []
        for argument in arguments:
            value = argument(my, target, state)
            if type(value) not in NUMBERS:
                state.spend_on(value)
            values.append(value)
        return function(state, *values) if wants_state else function(*values)

    return code
