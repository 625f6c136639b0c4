"""One expression's value on every slot, for all the jobs that it cannot tell apart.

It is evaluated once for each kind of slot. Free amounts are part of the key where it reads them,
and whatever depends on the clock or on chance is forgotten at each `Columns.tick`.
"""

from bisect import insort
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct

from minipool.languages.classad import ERROR, ClassAd, Expr, Value
from minipool.languages.classad.limits import MAX_REGEX_SECONDS, MAX_STEPS, LimitError
from minipool.languages.classad.scope import EvalState
from minipool.scheduling.matching.change_log import EVERY_SLOT
from minipool.scheduling.matching.dependencies import Stability, read, sides, stability
from minipool.scheduling.matching.indexes import AttributeIndex, SlotKind
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.slots import Amounts, Slot, lowest
from minipool.scheduling.matching.table import SlotTable

MAX_COLUMNS = 20_000
# Tighter than the language's own limits, since a match may be tried for every job on every slot.
MAX_MATCH_STEPS = 20_000
MAX_MATCH_REGEX_SECONDS = 0.02
MAX_RUNAWAYS = 3  # after these, an expression is ERROR on every slot, for its whole cluster
_SPARE_VALUES = 1000  # remembered, beyond one for each slot

V = TypeVar("V", bool, float, str)


class Runaways:
    """Counts the evaluations that passed a limit."""

    count = 0


class SlotsByValue(Struct, Generic[V]):
    """The slots that have each value, as of certain positions in the change logs."""

    masks: dict[V, int] = {}
    values: list[V] = []  # rising
    table_position: int = 0
    free_position: int = 0
    tick: int = -1
    unknown: int = 0  # the slots that have not been looked at

    def add(self, value: V, mask: int) -> None:
        if value not in self.masks:
            insort(self.values, value)
        self.masks[value] = self.masks.get(value, 0) | mask

    def drop(self, stale: int) -> None:
        # From the top, where the slot that was last matched is likely to be.
        for position in range(len(self.values) - 1, -1, -1):
            value = self.values[position]
            if found := self.masks[value] & stale:
                self.masks[value] ^= found
                if not self.masks[value]:
                    del self.masks[value], self.values[position]
                stale ^= found
                if not stale:
                    return


class Column(Generic[V]):
    def __init__(
        self,
        columns: "Columns",
        evaluate: Callable[[ClassAd], Value],
        convert: Callable[[Value], V],
        indexes: list[AttributeIndex],
        least: Stability,
    ) -> None:
        self._columns: Columns = columns
        self._table: SlotTable = columns.table
        self._evaluate = evaluate
        self._convert: Callable[[Value], V] = convert
        self._indexes: list[AttributeIndex] = indexes
        self._values: dict[Hashable, V] = {}
        self._tick = columns.ticks
        self.cluster: int | None = None  # set while only that one uses it
        self.tally = Runaways()  # then shared with that cluster's other columns for the expression
        self.runaways = 0  # values that are ERROR because of a limit
        self.stability = least
        self.reads_capacity = any(index.capacity for index in indexes)
        self.reads_slots = bool(indexes) or least is Stability.OPAQUE

    def value(self, slot: Slot, amounts: Amounts) -> V:
        """The expression's value on this slot, if it had `amounts` free."""
        if self.stability and self._tick != self._columns.ticks:
            self._tick = self._columns.ticks
            self._values.clear()
        kinds: list[SlotKind] = [index.kind_of[slot.index] for index in self._indexes]
        key: list[Hashable] = [*kinds]
        if self.stability is Stability.OPAQUE:
            key += (slot, *amounts.values())
        elif self.reads_capacity:
            key += [amounts.get(name) for kind in kinds for name in kind.capacity]
        value = self._values.get(frozen := tuple(key))
        if value is None:
            if len(self._values) > len(self._table.by_index) + _SPARE_VALUES:
                self._values.clear()
            value = self._values[frozen] = self._convert(self._computed(slot, amounts))
        return value

    def _computed(self, slot: Slot, amounts: Amounts) -> Value:
        if self.tally.count < MAX_RUNAWAYS:
            try:
                return self._evaluate(slot.seen_with(amounts))
            except (LimitError, RecursionError):
                self.tally.count += 1
        self.runaways += 1
        return ERROR

    def where(self, value: V, free: FreeResources, among: int = EVERY_SLOT) -> int:
        return among & self.by_value(free, among).masks.get(value, 0)

    def descending(self, mask: int, free: FreeResources) -> Iterator[tuple[V, int]]:
        """Splits `mask` by value, the highest first."""
        by_value = self.by_value(free)
        for value in reversed(by_value.values):
            if found := mask & by_value.masks[value]:
                yield value, found

    def by_value(self, free: FreeResources, among: int = EVERY_SLOT) -> SlotsByValue[V]:
        """The slots that have each value. It covers at least those of `among`."""
        if not self.reads_capacity and self.stability is not Stability.OPAQUE:
            free = self._table.whole
        by_value = self._refreshed(free)
        while wanted := by_value.unknown & among:
            slot = self._table.by_index[lowest(wanted)]
            peers = by_value.unknown & self.peers(slot, free)
            by_value.add(self.value(slot, free.amounts[slot.index]), peers)
            by_value.unknown ^= peers
        return by_value

    def _refreshed(self, free: FreeResources) -> SlotsByValue[V]:
        """What is known for these amounts, without the slots that have changed since."""
        table = self._table
        by_value: SlotsByValue[V] | None = free.by_column.get(self)
        tick = self._columns.ticks if self.stability else 0
        stale = EVERY_SLOT
        if by_value is not None and by_value.tick == tick:
            stale = table.changes.since(by_value.table_position)
            stale |= free.changes.since(by_value.free_position)
            if not stale:
                return by_value
        if by_value is None or stale == EVERY_SLOT:
            if len(free.by_column) > MAX_COLUMNS:
                free.by_column.clear()
            by_value = free.by_column[self] = SlotsByValue()
        elif known := stale & ~by_value.unknown:
            by_value.drop(known)
        by_value.table_position = table.changes.position
        by_value.free_position = free.changes.position
        by_value.tick = tick
        by_value.unknown = (by_value.unknown | stale) & table.present
        return by_value

    def peers(self, slot: Slot, free: FreeResources) -> int:
        """The slots that are sure to have the same value as this one."""
        if self.stability is Stability.OPAQUE:
            return slot.bit
        mask = EVERY_SLOT
        for index in self._indexes:
            kind = index.kind_of[slot.index]
            mask &= kind.mask
            for name in kind.capacity:
                mask &= free.alike(slot, name)
        return mask


class Columns:
    """Makes columns, and shares each among the jobs that agree on all that it reads."""

    def __init__(self, table: SlotTable) -> None:
        self.table = table
        self.ticks = 0
        self._known: dict[Hashable, Column[Any]] = {}
        self._runaways: WeakValueDictionary[Hashable, Runaways] = WeakValueDictionary()
        self._epoch = table.epoch

    def tick(self) -> None:
        """Notes that time has passed, so that what depends on the clock is evaluated again."""
        self.ticks += 1

    def get(
        self, expr: Expr, job: ClassAd, convert: Callable[[Value], V], *, in_slot: bool = False
    ) -> Column[V]:
        """The column of an expression in which MY is the job, or with `in_slot` the slot."""
        if self._epoch != self.table.epoch or len(self._known) > MAX_COLUMNS:
            self._epoch = self.table.epoch
            self._known.clear()
        job_names, slot_names = _slot_sides(expr) if in_slot else sides(expr, job)
        signature, indexes, least = self._follow(job, job_names, slot_names)
        least = max(least, stability(expr))
        key = (expr, in_slot, convert, job if least is Stability.OPAQUE else signature)
        cluster = job.integer("ClusterId")
        column: Column[V] | None = self._known.get(key)
        if column is not None and column.cluster not in (cluster, None):
            if column.runaways:
                column = None
            else:  # this cluster must not suffer for the first one's other jobs
                column.cluster, column.tally = None, Runaways()
        if column is None:

            def evaluate(slot: ClassAd) -> Value:
                state = EvalState()
                state.steps = MAX_STEPS - MAX_MATCH_STEPS
                state.regex_seconds = MAX_REGEX_SECONDS - MAX_MATCH_REGEX_SECONDS
                return expr.code(slot, job, state) if in_slot else expr.code(job, slot, state)

            column = self._known[key] = Column(self, evaluate, convert, indexes, least)
            column.cluster = cluster
            column.tally = self._runaways.setdefault((expr, cluster), column.tally)
        return column

    def _follow(
        self, job: ClassAd, job_names: set[str], slot_names: set[str]
    ) -> tuple[Hashable, list[AttributeIndex], Stability]:
        """All that is read of both ads, as references may go back and forth between them."""
        table = self.table
        while True:
            found = read(job, job_names)
            slot_names |= found.other
            indexes = [table.index(name) for name in sorted(slot_names & table.defined)]
            asked = {name for index in indexes for name in index.job_names}
            if asked <= found.own:
                least = max([found.stability, *[index.stability for index in indexes]])
                return found.signature, indexes, least
            job_names |= asked


def _slot_sides(expr: Expr) -> tuple[set[str], set[str]]:
    """What an expression of the slot's may read of the job, and of the slot."""
    return (
        {name for scope, name in expr.references if scope != "my"},
        {name for scope, name in expr.references if scope != "target"},
    )
