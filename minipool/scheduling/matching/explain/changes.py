"""The smallest change to a job that gets it past one constraint."""

import heapq
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from minipool.languages.classad import ClassAd, Expr, Plain, Value, nodes, unparse, value_to_plain
from minipool.protocol import attributes
from minipool.scheduling.matching.dependencies import Clause, clauses, read, sides
from minipool.scheduling.matching.explain.reason import Change, clipped
from minipool.scheduling.matching.job import CompiledJob
from minipool.scheduling.matching.origins import cited
from minipool.scheduling.matching.placement import suitable
from minipool.scheduling.matching.slots import CPUS, Slot
from minipool.wording import plural

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "=?=": "=?="}
_NOT_THE_USERS_TO_SET = attributes.keys("pool", "both", "fixed") | {"filesystemdomain"}


class Fix(NamedTuple):
    text: str
    change: Change | None = None


class _Comparison(NamedTuple):
    """`offered op asked`, where only `offered` differs from slot to slot."""

    offered: nodes.Node
    op: str
    asked: nodes.Node


def would_match(action: str, machines: int) -> str:
    if machines:
        return f"{action} would match {plural(machines, 'machine')}."
    return f"{action} would remove this obstacle, but others remain."


def tried(job: CompiledJob, attribute: str, value: Plain, action: str, among: int) -> Fix:
    changed = job.with_attribute(attribute, value)
    machines = len(job.table.machines(suitable(changed, among)))
    return Fix(would_match(action, machines), Change("job", attribute, value, machines))


def largest_request(job: CompiledJob, name: str, count: int, among: int) -> int | None:
    """The most of a resource that `count` such jobs could each ask for, all else being the same."""
    modest = job.with_attribute("request" + name, 0)
    shares = [
        slot.whole.get(name, 0) // sharers
        for slot in job.table.slots(suitable(modest, among))
        for sharers in range(1, len(modest.charges(slot, slot.whole, count)) + 1)
    ]
    return heapq.nlargest(count, shares)[-1] if len(shares) >= count else None


def smaller_request(job: CompiledJob, name: str, count: int, nearest: int, among: int) -> Fix:
    """A request that fits one of `nearest`, and a whole gang of `count` too if that can be."""
    amount = largest_request(job, name, 1, nearest)
    if amount is None:
        amount = max(slot.whole.get(name, 0) for slot in job.table.slots(nearest))
    elif count > 1:
        amount = min(amount, largest_request(job, name, count, among) or amount)
    if name == CPUS and not amount:
        return Fix("Give a machine a CPU to offer, with NUM_CPUS.")
    action = f"request_{name} = {amount}" if amount else f"Removing request_{name}"
    return tried(job, "Request" + job.resources[name], amount, action, among)


def looser_requirement(job: CompiledJob, clause: Clause, nearest: list[Slot], among: int) -> Fix:
    """Moves the bound of a comparison to what the `nearest` slots offer, or drops the clause."""
    where = cited(job.ad, "Requirements")
    comparison = _comparison(clause, lambda side: _reads_slots(side, job))
    if comparison:
        offered = Expr(comparison.offered)
        bound = _best(comparison.op, [offered.evaluate(job.ad, slot.ad) for slot in nearest])
        if bound is not None:
            if fix := _set_attribute(job, comparison, bound, among):
                return fix
            op = comparison.op + "=" * (comparison.op in "<>")
            text = str(Expr(nodes.Binary(op, comparison.offered, nodes.Literal(bound))))
            action = f"Changing {clipped(clause.text)}{where} to {clipped(text)}"
            return tried(job, "Requirements", _rewritten(job.ad, clause, text), action, among)
    action = f"Removing {clipped(clause.text)}{where}"
    return tried(job, "Requirements", _rewritten(job.ad, clause, "true"), action, among)


def acceptable_attribute(
    job: CompiledJob, clause: Clause, nearest: list[Slot], among: int
) -> Fix | None:
    """A value for the job's attribute that would satisfy a slot's clause that compares it."""
    ad = nearest[0].ad
    comparison = _comparison(clause, lambda side: not reads_other(Expr(side), ad))
    if comparison is None:
        return None
    offered = Expr(comparison.offered)
    bound = _best(comparison.op, [offered.evaluate(slot.ad, job.ad) for slot in nearest])
    asked = comparison.asked
    if bound is None or not isinstance(asked, nodes.Reference) or not sides(Expr(asked), ad)[1]:
        return None
    return _set_attribute(job, comparison, bound, among)


def _rewritten(ad: ClassAd, clause: Clause, text: str) -> Plain:
    """The job's Requirements, with `text` in place of one of its clauses."""
    found = clauses(ad, "Requirements")
    texts = [text if each.text == clause.text else each.text for each in found]
    return {"expr": " && ".join(f"({each})" for each in texts)}


def reads_other(expr: Expr, ad: ClassAd) -> bool:
    """Whether an expression of this ad's can read the other ad."""
    own, other = sides(expr, ad)
    return bool((other | read(ad, own).other) - {"currenttime"})


def _reads_slots(side: nodes.Node, job: CompiledJob) -> bool:
    return job.columns.get(Expr(side), job.ad, unparse).reads_slots


def _comparison(clause: Clause, is_offer: Callable[[nodes.Node], bool]) -> _Comparison | None:
    node = clause.expr.tree
    if not isinstance(node, nodes.Binary) or node.op not in _MIRRORED:
        return None
    left, right = nodes.ungroup(node.left), nodes.ungroup(node.right)
    if is_offer(left) == is_offer(right):
        return None
    if is_offer(left):
        return _Comparison(left, node.op, right)
    return _Comparison(right, _MIRRORED[node.op], left)


def _best(op: str, values: list[Value]) -> int | float | str | None:
    """The offer that comes nearest to satisfying the comparison."""
    if op in ("==", "=?="):
        common = Counter(value for value in values if isinstance(value, int | float | str))
        return common.most_common(1)[0][0] if common else None
    numbers = [value for value in values if isinstance(value, int | float) and value == value]
    return (max if op[0] == ">" else min)(numbers, default=None)


def _set_attribute(
    job: CompiledJob, comparison: _Comparison, bound: int | float | str, among: int
) -> Fix | None:
    asked = comparison.asked
    if not isinstance(asked, nodes.Reference) or asked.key in _NOT_THE_USERS_TO_SET:
        return None
    if comparison.op in "<>" and not isinstance(bound, str):
        bound += 1 if comparison.op == "<" else -1
    resource = asked.key.removeprefix("request")
    is_request = resource != asked.key and resource in job.resources
    command = f"request_{resource}" if is_request else f"+{asked.name}"
    action = f"{command} = {clipped(unparse(bound))}"
    return tried(job, asked.name, value_to_plain(bound), action, among)
