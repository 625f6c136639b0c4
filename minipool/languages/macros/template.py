"""A value compiled over the per-job ("live") variables, rendered a column of jobs at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from minipool.languages.macros.limits import MAX_REFERENCES, MAX_VALUE_LENGTH
from minipool.languages.macros.origin import MacroError, Origin

Column = Sequence[str] | Sequence[int]
Columns = Mapping[str, Column]


class Varying(NamedTuple):
    """A part that differs between jobs. `cost` counts the references behind it."""

    column: Callable[[Columns, int], Column]
    variables: frozenset[str]
    cost: int


class Template:
    """Fixed text and varying parts, in order."""

    __slots__ = ("_format", "_varying", "constant", "cost", "length", "parts", "variables")

    def __init__(self, parts: Iterable[str | Varying], origin: Origin | None = None) -> None:
        self.parts: list[str | Varying] = []
        self.length = self.cost = 0
        for fixed, run in groupby(self._counted(parts, origin), lambda part: type(part) is str):
            if fixed:
                self.parts.append("".join(map(str, run)))
            else:
                self.parts.extend(run)
        self._varying = [part for part in self.parts if isinstance(part, Varying)]
        self.variables = frozenset[str]().union(*(part.variables for part in self._varying))
        self.constant = None if self._varying else "".join(map(str, self.parts))
        self._format = self._varying and "".join(
            part.replace("%", "%%") if isinstance(part, str) else "%s" for part in self.parts
        )

    def _counted(
        self, parts: Iterable[str | Varying], origin: Origin | None
    ) -> Iterable[str | Varying]:
        for part in parts:
            if isinstance(part, str):
                self.length += len(part)
            else:
                self.cost += part.cost
            check_size(self.length, self.cost, origin)
            yield part

    def render(self, job: Mapping[str, str | int]) -> str:
        """The text for one job, whose variables are keyed in lower case."""
        if self.constant is not None:
            return self.constant
        return self.render_column({name: [str(value)] for name, value in job.items()}, 1)[0]

    def render_column(self, columns: Columns, count: int) -> list[str]:
        """The text for each of `count` jobs. Every column holds `count` values."""
        if not isinstance(self._format, str):
            return [self.constant or ""] * count
        pattern = self._format
        values = [part.column(columns, count) for part in self._varying]
        if len(values) == 1:
            return [pattern % value for value in values[0]]
        return [pattern % row for row in zip(*values, strict=True)]


def check_size(length: int, cost: int, origin: Origin | None) -> None:
    """Refuse a value of too many characters or references."""
    if length > MAX_VALUE_LENGTH:
        raise MacroError(f"this value expands to more than {MAX_VALUE_LENGTH:,} characters", origin)
    if cost > MAX_REFERENCES:
        raise MacroError(f"this value needs more than {MAX_REFERENCES:,} macro references", origin)


def apply(
    function: Callable[..., str],
    arguments: Sequence[Template],
    origin: Origin | None,
    *,
    random: bool = False,
) -> Template:
    """`function` of the arguments' texts: called now if it can be, else once for each job."""

    def column(columns: Columns, count: int) -> list[str]:
        texts = [argument.render_column(columns, count) for argument in arguments]
        try:
            return list(map(function, *texts))
        except MacroError as error:
            raise MacroError(error.cause, error.origin or origin) from None

    if not random and all(argument.constant is not None for argument in arguments):
        return Template(column({}, 1), origin)
    variables = frozenset[str]().union(*(argument.variables for argument in arguments))
    # Fixed text counts too, or doubling it through a function would slip past the length limit.
    cost = 1 + sum(
        each.cost + each.length * MAX_REFERENCES // MAX_VALUE_LENGTH for each in arguments
    )
    return Template([Varying(column, variables, cost)], origin)
