"""The values in a clause that fails, and how long it will go on failing."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

from minipool.languages.classad import ClassAd, Expr, Value, ambient, is_true, nodes, unparse
from minipool.languages.spelling import nearest
from minipool.scheduling.matching.dependencies import Stability, read, sides, stability
from minipool.scheduling.matching.explain.reason import clipped, listing
from minipool.wording import duration

MAX_VALUES = 8
IDLE_TIMERS = ("keyboardidle", "consoleidle")
_CLOCKS = frozenset({*IDLE_TIMERS, "clockmin", "clockday"})
_DAY = 86400
# A policy's window of time is taken to be open for at least a quarter of an hour.
_PROBES = (*(2**power for power in range(10)), *range(900, 8 * _DAY, 900), 365 * _DAY)


def _references(expr: Expr, my: ClassAd, seen: set[str]) -> Iterator[nodes.Reference]:
    """The attributes that a clause reads, each followed by those that it is computed from."""
    for node in nodes.walk(expr.tree):
        if isinstance(node, nodes.Reference) and node.key not in seen and len(seen) < MAX_VALUES:
            seen.add(node.key)
            yield node
            if node.scope != "target" and (inner := my.expr(node.key)):
                yield from _references(inner, my, seen)


def values_in(expr: Expr, pairs: Sequence[tuple[ClassAd, ClassAd]]) -> str:
    """What a clause reads in these pairs of MY and TARGET: `KeyboardIdle = 175, Owner = "ann"`."""
    phrases = []
    for reference in _references(expr, pairs[0][0], set()):
        evaluate = Expr(reference).evaluate
        phrases.append(f"{reference.name} {summary([evaluate(*pair) for pair in pairs])}")
    return ", ".join(phrases)


def summary(values: list[Value]) -> str:
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) == len(values) and len(set(numbers)) > 2:
        return f"= {unparse(min(numbers))} to {unparse(max(numbers))}"
    texts = [clipped(text) for text, _ in Counter(map(unparse, values)).most_common()]
    return "is undefined" if texts == ["undefined"] else "= " + listing(texts, "or")


def misspelling(name: str, known: Sequence[str]) -> str:
    meant = nearest(name, known, 0.8)
    return f" (did you mean {meant}?)" if meant else ""


def time_left(expr: Expr, slot: ClassAd, job: ClassAd, *, in_slot: bool) -> str:
    """A sentence on when the clause comes true, if waiting is enough; otherwise empty."""
    my, other = (slot, job) if in_slot else (job, slot)
    own_names, other_names = sides(expr, my)
    mine = read(my, own_names)
    theirs = read(other, other_names | mine.other)
    clocks = _CLOCKS & (mine if in_slot else theirs).own
    least = max(stability(expr), mine.stability, theirs.stability)
    if least is Stability.OPAQUE or not (clocks or least):
        return ""
    now = ambient.now()

    def holds_after(seconds: int) -> bool:
        later = _aged(slot, seconds)
        with ambient.replaced(lambda: now + seconds, ambient.generator()):
            return is_true(expr.evaluate(later, job) if in_slot else expr.evaluate(job, later))

    bound = next(filter(holds_after, _PROBES), None)
    if bound is None:
        return ""
    start = max([0, *[probe for probe in _PROBES if probe < bound]])
    seconds = start + bisect_left(range(start, bound), True, key=holds_after)
    exact = f" ({seconds} s)" if seconds >= 60 else ""
    proviso = " if nobody uses the keyboard" if clocks.intersection(IDLE_TIMERS) else ""
    return f"It comes true in {duration(seconds)}{exact}{proviso}."


def _aged(slot: ClassAd, seconds: int) -> ClassAd:
    later = {name: slot.integer(name) + seconds for name in IDLE_TIMERS if name in slot}
    if "ClockMin" in slot:
        days, later["ClockMin"] = divmod(slot.integer("ClockMin") + seconds // 60, _DAY // 60)
        later["ClockDay"] = (slot.integer("ClockDay") + days) % 7
    return ClassAd(later, slot)
