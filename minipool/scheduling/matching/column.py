"""One expression's value on every slot, for all the jobs that it cannot tell apart.

It is evaluated once for each kind of slot. Free amounts are part of the key where it reads them,
and whatever depends on the clock or on chance is forgotten at each `Columns.tick`.
"""

from bisect import insort
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from minipool.languages.classad import ERROR, ClassAd, Expr, Value
from minipool.languages.classad.limits import MAX_REGEX_SECONDS, MAX_STEPS, LimitError
from minipool.languages.classad.scope import Run
from minipool.scheduling.matching.journal import EVERY_SLOT
from minipool.scheduling.matching.reading import Stability, read, sides, stability
from minipool.scheduling.matching.room import Room
from minipool.scheduling.matching.slots import Amounts, Slot, lowest
from minipool.scheduling.matching.table import SlotTable
from minipool.scheduling.matching.traits import Kind, Trait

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


class Survey(Generic[V]):
    """The slots that have each value, as of certain positions in the journals."""

    __slots__ = ("masks", "room_position", "table_position", "tick", "unknown", "values")

    def __init__(self) -> None:
        self.masks: dict[V, int] = {}
        self.values: list[V] = []  # rising
        self.table_position = self.room_position = 0
        self.tick = -1
        self.unknown = 0  # the slots that have not been looked at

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
        traits: list[Trait],
        least: Stability,
    ) -> None:
        self._columns: Columns = columns
        self._table: SlotTable = columns.table
        self._evaluate = evaluate
        self._convert: Callable[[Value], V] = convert
        self._traits: list[Trait] = traits
        self._values: dict[Hashable, V] = {}
        self._tick = columns.ticks
        self.cluster: int | None = None  # set while only that one uses it
        self.tally = Runaways()  # then shared with that cluster's other columns for the expression
        self.runaways = 0  # values that are ERROR because of a limit
        self.stability = least
        self.reads_capacity = any(trait.capacity for trait in traits)
        self.reads_slots = bool(traits) or least is Stability.OPAQUE

    def value(self, slot: Slot, amounts: Amounts) -> V:
        """On this slot, if it had `amounts` free."""
        if self.stability and self._tick != self._columns.ticks:
            self._tick = self._columns.ticks
            self._values.clear()
        kinds: list[Kind] = [trait.kind_of[slot.index] for trait in self._traits]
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

    def where(self, value: V, room: Room, among: int = EVERY_SLOT) -> int:
        return among & self.survey(room, among).masks.get(value, 0)

    def falling(self, mask: int, room: Room) -> Iterator[tuple[V, int]]:
        """Splits `mask` by value, the highest first."""
        survey = self.survey(room)
        for value in reversed(survey.values):
            if found := mask & survey.masks[value]:
                yield value, found

    def survey(self, room: Room, among: int = EVERY_SLOT) -> Survey[V]:
        """It covers at least the slots of `among`."""
        if not self.reads_capacity and self.stability is not Stability.OPAQUE:
            room = self._table.whole
        survey = self._mended(room)
        while wanted := survey.unknown & among:
            slot = self._table.by_index[lowest(wanted)]
            peers = survey.unknown & self.peers(slot, room)
            survey.add(self.value(slot, room.amounts[slot.index]), peers)
            survey.unknown ^= peers
        return survey

    def _mended(self, room: Room) -> Survey[V]:
        """The room's survey, without the slots that have changed since it was made."""
        table = self._table
        survey: Survey[V] | None = room.surveys.get(self)
        tick = self._columns.ticks if self.stability else 0
        stale = EVERY_SLOT
        if survey is not None and survey.tick == tick:
            stale = table.journal.since(survey.table_position)
            stale |= room.journal.since(survey.room_position)
            if not stale:
                return survey
        if survey is None or stale == EVERY_SLOT:
            if len(room.surveys) > MAX_COLUMNS:
                room.surveys.clear()
            survey = room.surveys[self] = Survey()
        elif known := stale & ~survey.unknown:
            survey.drop(known)
        survey.table_position, survey.room_position = table.journal.position, room.journal.position
        survey.tick = tick
        survey.unknown = (survey.unknown | stale) & table.present
        return survey

    def peers(self, slot: Slot, room: Room) -> int:
        """The slots that are sure to have the same value as this one."""
        if self.stability is Stability.OPAQUE:
            return slot.bit
        mask = EVERY_SLOT
        for trait in self._traits:
            kind = trait.kind_of[slot.index]
            mask &= kind.mask
            for name in kind.capacity:
                mask &= room.alike(slot, name)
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
        """Time has passed."""
        self.ticks += 1

    def get(
        self, expr: Expr, job: ClassAd, convert: Callable[[Value], V], *, in_slot: bool = False
    ) -> Column[V]:
        """MY is the job, or with `in_slot` the slot."""
        if self._epoch != self.table.epoch or len(self._known) > MAX_COLUMNS:
            self._epoch = self.table.epoch
            self._known.clear()
        job_names, slot_names = _slot_sides(expr) if in_slot else sides(expr, job)
        signature, traits, least = self._follow(job, job_names, slot_names)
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
                run = Run()
                run.steps = MAX_STEPS - MAX_MATCH_STEPS
                run.regex_seconds = MAX_REGEX_SECONDS - MAX_MATCH_REGEX_SECONDS
                return expr.code(slot, job, run) if in_slot else expr.code(job, slot, run)

            column = self._known[key] = Column(self, evaluate, convert, traits, least)
            column.cluster = cluster
            column.tally = self._runaways.setdefault((expr, cluster), column.tally)
        return column

    def _follow(
        self, job: ClassAd, job_names: set[str], slot_names: set[str]
    ) -> tuple[Hashable, list[Trait], Stability]:
        """References may go back and forth between the two ads."""
        table = self.table
        while True:
            reading = read(job, job_names)
            slot_names |= reading.other
            traits = [table.trait(name) for name in sorted(slot_names & table.defined)]
            asked = {name for trait in traits for name in trait.job_names}
            if asked <= reading.own:
                least = max([reading.stability, *[trait.stability for trait in traits]])
                return reading.signature, traits, least
            job_names |= asked


def _slot_sides(expr: Expr) -> tuple[set[str], set[str]]:
    """What an expression of the slot's may read of the job, and of the slot."""
    return (
        {name for scope, name in expr.references if scope != "my"},
        {name for scope, name in expr.references if scope != "target"},
    )
