"""Says why a policy expression has its value: its text, its origin and the values that decide."""

from collections.abc import Iterator

from minipool.daemons.startd.rules import ATTRIBUTES, Rules
from minipool.languages.classad import ClassAd, Expr, is_true, nodes, unparse, unparse_plain
from minipool.wording import clipped

MAX_VALUES = 12
MAX_NESTING = 8
MAX_TEXT_CHARACTERS = 600

_SETTINGS = {attribute: setting for setting, attribute in ATTRIBUTES.items()}


def explain(attribute: str, rules: Rules, slot: ClassAd, job: ClassAd | None) -> str:
    """Gives, say, `PREEMPT = KeyboardIdle < 60 (pool.conf:3) is true, with KeyboardIdle = 2`."""
    text = clipped(unparse_plain(slot.get(attribute)), MAX_TEXT_CHARACTERS)
    origin = rules.origins.get(attribute, "the default")
    outcome = unparse(slot.evaluate(attribute, job))
    sentence = f"{_SETTINGS.get(attribute, attribute)} = {text} ({origin}) is {outcome}"
    values: dict[str, str] = {}
    for term in _deciding_terms(nodes.Reference(attribute), slot, job, set()):
        expr = Expr(term)
        value = clipped(unparse(expr.evaluate(slot, job)), MAX_TEXT_CHARACTERS)
        values[clipped(str(expr), MAX_TEXT_CHARACTERS)] = value
        if len(values) > MAX_VALUES:
            break
    values.pop(attribute, None)
    listed = ", ".join(f"{term} = {value}" for term, value in values.items())
    return f"{sentence}, with {listed}" if listed else sentence


def _deciding_terms(
    node: nodes.Node, slot: ClassAd, job: ClassAd | None, seen: set[str]
) -> Iterator[nodes.Node]:
    """The attributes and computed operands that the value rests on, without idle alternatives."""
    node = nodes.ungroup(node)
    parts = nodes.children(node)
    if isinstance(node, nodes.Reference):
        computed = node.scope != "target" and isinstance(slot.get(node.name), dict)
        if computed and node.key not in seen and len(seen) < MAX_NESTING:
            seen.add(node.key)
            parts = tuple(expr.tree for expr in [slot.expr(node.name)] if expr)
        yield node
    elif isinstance(node, nodes.Logical):
        settles = node.op == "||"
        deciders = (part for part in parts if is_true(Expr(part).evaluate(slot, job)) is settles)
        parts = (first,) if (first := next(deciders, None)) else parts
    elif isinstance(node, nodes.Binary) and node.op in nodes.COMPARISONS:
        for side in map(nodes.ungroup, parts):
            if Expr(side).references or Expr(side).volatile:
                yield side
    for part in parts:
        yield from _deciding_terms(part, slot, job, seen)
