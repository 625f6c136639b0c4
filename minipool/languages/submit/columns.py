"""Values that are either the same for every job or a column with one entry per job."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import repeat
from typing import Any, TypeAlias

from minipool.errors import SubmitError


class Column(list[Any]):
    """One value for each job. Any other object, a plain list too, is every job's value."""

    __slots__ = ()


Values: TypeAlias = Any


class RowError(Exception):
    """A mistake that `each` found. `proc` is the first job that has it, or None if all do."""

    def __init__(self, cause: str, proc: int | None) -> None:
        self.cause = cause
        self.proc = proc


def each(function: Callable[..., Any], *arguments: Values) -> Values:
    """`function` of every job's arguments, called once for each distinct combination."""
    if Column not in map(type, arguments):
        try:
            return function(*arguments)
        except SubmitError as error:
            raise RowError(str(error), None) from None
    single = len(arguments) == 1
    keys: list[Hashable] = arguments[0] if single else list(rows(*arguments))
    results: dict[Any, Any] = dict.fromkeys(keys)
    for key in results:
        try:
            results[key] = function(key) if single else function(*key)
        except SubmitError as error:
            raise RowError(str(error), keys.index(key)) from None
    return collapsed(Column(map(results.__getitem__, keys)))


def spread(values: Values) -> Iterable[Any]:
    """One value for each job. Without end, if they all have the same."""
    return values if type(values) is Column else repeat(values)


def rows(*arguments: Values) -> Iterator[tuple[Any, ...]]:
    """Each job's value of every argument. Without end, if none is a column."""
    return zip(*map(spread, arguments), strict=False)


def transform(function: Callable[[Any], Any], values: Values) -> Values:
    """Like `each`, for a cheap function that cannot fail and values that may be unhashable."""
    return collapsed(Column(map(function, values))) if type(values) is Column else function(values)


def collapsed(column: Column) -> Values:
    """The one value of a column whose entries are all the same, or else the column."""
    first = column[0]
    same = first == column[-1] and column.count(first) == len(column)
    # Python holds 1, 1.0 and True equal, but ClassAds tell them apart.
    return first if same and len(set(map(type, column))) == 1 else column


def entries(values: Values) -> Iterable[Any]:
    """Every value that some job has."""
    return values if type(values) is Column else (values,)
