"""Functions that choose whether, or where, their arguments are evaluated."""

from __future__ import annotations

from collections.abc import Callable

from minipool.languages.classad import nodes
from minipool.languages.classad.ad import ClassAd
from minipool.languages.classad.compiler import compile_node, conditional, constant
from minipool.languages.classad.expr import Expr, parse_or_error
from minipool.languages.classad.functions.calls import form
from minipool.languages.classad.functions.conversions import HTCONDOR_STYLE, as_text
from minipool.languages.classad.functions.patterns import regexp_member
from minipool.languages.classad.nodes import Node
from minipool.languages.classad.scope import Code, EvalState
from minipool.languages.classad.values import ERROR, UNDEFINED, Value, is_true

_STEPS_PER_PARSED_CHARACTER = 4


@form("ifThenElse")
def if_then_else(test: Node, then: Node, otherwise: Node) -> Code:
    return conditional([(compile_node(test), compile_node(then))], compile_node(otherwise))


@form("debug")
def debug(argument: Node) -> Code:
    return compile_node(argument)


@form("eval")
def evaluate_text(argument: Node) -> Code:
    source = compile_node(argument)

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        text = as_text(source(my, target, state))
        if not isinstance(text, str):
            return ERROR
        state.spend(len(text) * _STEPS_PER_PARSED_CHARACTER)
        return parse_or_error(text).code(my, target, state)

    return code


def _definition(name: Node, my: ClassAd, target: ClassAd | None) -> tuple[Expr | None, ClassAd]:
    """The unevaluated expression that a name stands for, and the ad to carry on in."""
    if not isinstance(name, nodes.Reference):
        return None, my
    ad = None if name.scope == "target" else my
    while ad is not None:
        if expr := ad.expr(name.key):
            return expr, ad
        ad = ad.outer
    return (None if target is None or name.scope == "my" else target.expr(name.key)), my


@form("unparse")
def unparse(name: Node) -> Code:
    if not isinstance(name, nodes.Reference):
        return constant(ERROR)

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        expr = None if name.prefix else my.expr(name.key)
        if expr is None:
            return ""
        state.spend(expr.steps)
        return HTCONDOR_STYLE.text(expr.tree)

    return code


def _external_names(ad: ClassAd, expr: Expr, state: EvalState) -> list[str]:
    """The names that an expression leads to and this ad does not supply."""
    external: dict[str, str] = {}
    followed: set[str] = set()
    pending = [expr]
    while pending:
        expr = pending.pop()
        state.spend(expr.steps)
        for node in nodes.walk(expr.tree):
            if not isinstance(node, nodes.Reference) or (node.key in followed and not node.prefix):
                continue
            own = None if node.scope == "target" else ad.expr(node.key)
            if own is None:
                external.setdefault(node.key, node.name)
            elif node.key not in followed:
                followed.add(node.key)
                pending.append(own)
    return [external[key] for key in sorted(external)]


@form("unresolved")
def unresolved(name: Node, pattern: Node | None = None) -> Code:
    if not isinstance(name, nodes.Reference):
        return constant(ERROR)
    wanted = None if pattern is None else compile_node(pattern)

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        expr = my.expr(name.key)
        if expr is None:
            return UNDEFINED
        names = _external_names(my, expr, state)
        if wanted is None:
            return ",".join(names)
        return regexp_member(state, wanted(my, target, state), list(names), "i")

    return code


def _in_each_context(
    question: Node, contexts: Node, absent: Value, finish: Callable[[list[Value]], Value]
) -> Code:
    """Evaluates in each ad of a list. A bare name, like MY.RequireGPUs, means its definition."""
    written, listed = Expr(question), compile_node(contexts)

    def code(my: ClassAd, target: ClassAd | None, state: EvalState) -> Value:
        named, my = _definition(question, my, target)
        ads = listed(my, target, state)
        if not isinstance(ads, list):
            return absent if ads is UNDEFINED else ERROR
        expr = named or written
        state.spend(len(ads) * expr.steps)
        results: list[Value] = []
        for ad in ads:
            if isinstance(ad, ClassAd):
                context = ClassAd(parent=ad)
                context.outer = my
                results.append(expr.code(context, target, state))
            else:
                results.append(ad if ad is UNDEFINED else ERROR)
        state.spend_on(results)
        return finish(results)

    return code


@form("evalInEachContext")
def eval_in_each_context(question: Node, contexts: Node) -> Code:
    return _in_each_context(question, contexts, UNDEFINED, lambda results: results)


@form("countMatches")
def count_matches(question: Node, contexts: Node) -> Code:
    return _in_each_context(question, contexts, 0, lambda results: sum(map(is_true, results)))
