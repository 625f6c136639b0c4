"""What a name means, and the state of one evaluation: its cycles, its results and its budget.

An unscoped name is sought in the current ad, then in the target; in a nested ad, in the ads around
it instead. An attribute is evaluated in the ad where it was found, so MY and TARGET swap on
crossing to the target.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from minipool.languages.classad import ambient, limits
from minipool.languages.classad.values import SCALARS, UNDEFINED, Special, Value

if TYPE_CHECKING:
    from minipool.languages.classad.ad import ClassAd
    from minipool.languages.classad.expr import Expr

Code: TypeAlias = Callable[["ClassAd", "ClassAd | None", "EvalState"], Value]


class EvalState(dict[tuple["ClassAd", str], "Value | None"]):
    """One evaluation. Maps each computed attribute to its value, or to None while in progress.

    The defaults are on the class, so that making one costs no more than a dict.
    """

    steps = 0
    depth = 0
    regex_seconds = 0.0
    unrepeatable = 0  # counts cycles and random numbers: what met one is not remembered

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > limits.MAX_STEPS:
            raise limits.LimitError

    def spend_on(self, value: Value, depth: int = 0) -> None:
        """Pay for a value as if it were written out, since lists can share their parts."""
        if type(value) is str:
            self.spend(1 + len(value) // limits.CHARACTERS_PER_STEP)
        elif type(value) is list:
            if depth >= limits.MAX_DEPTH:
                raise limits.LimitError
            self.spend(1 + len(value))
            for item in value:
                if type(item) is not int:
                    self.spend_on(item, depth + 1)
        elif not isinstance(value, (Special, int, float, str, tuple, list)):
            self.spend(value.steps())

    def compute(self, expr: Expr, ad: ClassAd, key: str, target: ClassAd | None) -> Value:
        """The value of an attribute that is not a literal. One inside its own is undefined."""
        place = (ad, key)
        if place in self:
            known = self[place]
            if known is not None:
                return known
            self.unrepeatable += 1
            return UNDEFINED
        self.steps += expr.steps
        self.depth += 1
        if self.steps > limits.MAX_STEPS or self.depth > limits.MAX_REFERENCE_DEPTH:
            raise limits.LimitError
        unrepeatable = self.unrepeatable
        self[place] = None
        value = expr.code(ad, target, self)
        self.depth -= 1
        if unrepeatable == self.unrepeatable:
            self[place] = value
        else:
            del self[place]
        return value


def attribute(ad: ClassAd, key: str, target: ClassAd | None, state: EvalState) -> Value | None:
    """The value of one of this ad's own or inherited attributes; None if there is none."""
    holder: ClassAd | None = ad
    while holder is not None:
        entry = holder.entries.get(key)
        if entry is not None:
            if type(entry[1]) in SCALARS:
                return entry[1]  # type: ignore[no-any-return]
            return state.compute(entry[2] or holder.compile(key), ad, key, target)
        holder = holder.parent
    return None


def outermost(ad: ClassAd) -> ClassAd:
    while ad.outer is not None:
        ad = ad.outer
    return ad


def enclosed(ad: ClassAd, key: str, target: ClassAd | None, state: EvalState) -> Value | None:
    """The value of a name in this ad or the nearest around it that has one."""
    while (value := attribute(ad, key, target, state)) is None and ad.outer is not None:
        ad = ad.outer
    return value


def resolve(my: ClassAd, key: str, target: ClassAd | None, state: EvalState) -> Value:
    """The value of an unscoped name."""
    if my.outer is None:
        value = attribute(my, key, target, state)
    else:
        value = enclosed(my, key, target, state)
        # A nested ad does not see the target. A context of countMatches, which alone has both a
        # parent and an outer ad, sees what its caller does.
        if my.parent is None or my.outer.outer is not None:
            return implicit(my, key, target) if value is None else value
    if value is None and target is not None:
        value = attribute(target, key, outermost(my), state)
    return implicit(my, key, target) if value is None else value


def implicit(my: ClassAd, key: str, target: ClassAd | None) -> Value:
    """The value of a name that no ad defines."""
    ad: ClassAd | None = None
    match key:
        case "currenttime":
            return ambient.now()
        case "my" | "self":
            ad = my
        case "root" | "toplevel":
            ad = outermost(my)
        case "parent":
            ad = my.outer
        case "target" | "other":
            ad = target
    return UNDEFINED if ad is None else ad


def target_of(ad: ClassAd, my: ClassAd, target: ClassAd | None) -> ClassAd | None:
    """The target for attributes of `ad`, an ad that was reached as a value from `my`."""
    return outermost(my) if outermost(ad) is target else target
