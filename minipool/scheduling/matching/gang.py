"""Seats a gang's nodes on slots.

Each kind of node first takes the slots that it prefers. Any node left over then displaces others
along an augmenting path, which finds an assignment whenever one exists if all nodes are the same
size. Nodes of different sizes are a packing problem, and get a bounded exhaustive search.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator

from minipool.scheduling.matching.job import Job
from minipool.scheduling.matching.need import Need, Seat
from minipool.scheduling.matching.ordering import best_fit_first, preferred, tiers
from minipool.scheduling.matching.room import Room
from minipool.scheduling.matching.slots import CPUS, MEMORY, Amounts, Slot, less

MAX_SEARCH_STEPS = 20_000

Load = dict[Job, int]  # how many nodes of each kind one slot holds
Move = tuple[Slot, Job, Job | None]  # on this slot, one of that kind replaces one of the other


class Seating:
    """As many of the gang as could be seated within `allowed`. The room is not changed."""

    def __init__(self, need: Need, room: Room, allowed: int) -> None:
        self._need = need
        self._room = room
        self._order = {job: position for position, job in enumerate(need.kinds)}
        self._masks = {job: self._with_room(job, allowed) for job in need.kinds}
        self._loads: dict[Slot, Load] = {}
        self.missing = dict(need.kinds)
        for job in sorted(need.kinds, key=self._difficulty):
            (self._spread if need.spreads else self._pack)(job)
        if len(need.kinds) > 1 and not self.is_complete:
            self._rearrange()

    @property
    def is_complete(self) -> bool:
        return not any(self.missing.values())

    @property
    def seated(self) -> int:
        return self._need.nodes - sum(self.missing.values())

    @property
    def mask(self) -> int:
        return sum(slot.bit for slot, load in self._loads.items() if any(load.values()))

    def seats(self) -> list[Seat]:
        """For a complete seating: one for each node, in the order of the parts."""
        by_kind: dict[Job, deque[Seat]] = {job: deque() for job in self._need.kinds}
        for slot, load in self._loads.items():
            for job, charge in self._charges(slot, load) or ():
                by_kind[job].append(Seat(slot, charge))
        parts = zip(self._need.kind_of, self._need.parts, strict=True)
        return [by_kind[kind].popleft() for kind, (_, count) in parts for _ in range(count)]

    def _with_room(self, job: Job, allowed: int) -> int:
        mask = job.candidates(self._room, allowed)
        for name, amount in job.least.items():
            mask &= self._room.roughly(name, amount)
        return job.agreeable(self._room, mask)

    def _difficulty(self, job: Job) -> tuple[int, ...]:
        return self._masks[job].bit_count(), -job.least[CPUS], -job.least.get(MEMORY, 0)

    def _charges(self, slot: Slot, load: Load) -> list[tuple[Job, Amounts]] | None:
        """None if the slot cannot hold the load. Claims are made in the order of the parts."""
        amounts = self._room.amounts[slot.index]
        found: list[tuple[Job, Amounts]] = []
        for job in sorted(load, key=self._order.__getitem__):
            charges = job.charges(slot, amounts, load[job])
            if len(charges) < load[job]:
                return None
            for charge in charges:
                amounts = less(amounts, charge)
                found.append((job, charge))
        return found

    def _holds(self, slot: Slot, load: Load) -> bool:
        return self._charges(slot, load) is not None

    def _capacity(self, slot: Slot, job: Job) -> int:
        """How many of a kind that has not been seated yet the slot could add."""
        alone = len(job.charges(slot, self._room.amounts[slot.index], self.missing[job]))
        load = self._loads.get(slot)
        if not load:
            return alone
        counts = range(1, alone + 1)
        return bisect_left(counts, True, key=lambda n: not self._holds(slot, {**load, job: n}))

    def _offers(self, job: Job, slots: Iterator[Slot]) -> dict[str, list[Slot]]:
        """By machine, each slot once for every node that it could hold."""
        offers: dict[str, list[Slot]] = {}
        for slot in slots:
            if capacity := self._capacity(slot, job):
                offers.setdefault(slot.machine, []).extend([slot] * capacity)
        return offers

    def _seat(self, slot: Slot, job: Job) -> None:
        self._loads[slot] = _changed(self._loads.get(slot, {}), job, None)
        self.missing[job] -= 1

    def _pack(self, job: Job) -> None:
        """The largest machines first, and for the remainder the tightest that holds it all."""
        for tier in tiers(job, self._room, self._masks[job]):
            offers = self._offers(job, best_fit_first(job, self._room, tier))
            in_use = {slot.machine for slot in self._loads}
            unused = [name for name in offers if name not in in_use]
            shared = [name for name in offers if name in in_use]
            for largest in shared + sorted(unused, key=lambda name: -len(offers[name])):
                if largest not in in_use and len(offers[largest]) >= self.missing[job]:
                    largest = next(m for m in unused if len(offers.get(m, ())) >= self.missing[job])
                for slot in offers.pop(largest)[: self.missing[job]]:
                    self._seat(slot, job)
                if not self.missing[job]:
                    return

    def _spread(self, job: Job) -> None:
        offers = self._offers(job, preferred(job, self._room, self._masks[job]))
        held = dict.fromkeys(offers, 0)
        for slot, load in self._loads.items():
            held[slot.machine] = held.get(slot.machine, 0) + sum(load.values())
        turns = [
            (held[machine] + turn, slot)
            for machine, slots in offers.items()
            for turn, slot in enumerate(slots)
        ]
        for _, slot in sorted(turns, key=lambda turn: turn[0])[: self.missing[job]]:
            self._seat(slot, job)

    def _rearrange(self) -> None:
        for job in self.missing:
            while self.missing[job] and self._augment(job):
                self.missing[job] -= 1
        first = self._need.first
        same_size = self._need.is_plain and all(job.least == first.least for job in self.missing)
        if not (self.is_complete or same_size) and (loads := self._search()):
            self._loads = loads
            self.missing = dict.fromkeys(self.missing, 0)

    def _augment(self, unseated: Job) -> bool:
        paths: dict[Job, list[Move]] = {unseated: []}
        pending = deque([unseated])
        while pending:
            job = pending.popleft()
            for slot in self._need.table.slots(self._masks[job]):
                load = self._loads.get(slot, {})
                if self._holds(slot, _changed(load, job, None)):
                    return self._apply([*paths[job], (slot, job, None)])
                for other, count in load.items():
                    if (
                        count
                        and other not in paths
                        and self._holds(slot, _changed(load, job, other))
                    ):
                        paths[other] = [*paths[job], (slot, job, other)]
                        pending.append(other)
        return False

    def _apply(self, moves: list[Move]) -> bool:
        loads: dict[Slot, Load] = {}
        for slot, coming, going in moves:
            loads[slot] = _changed(loads.get(slot) or self._loads.get(slot, {}), coming, going)
        if not all(self._holds(slot, load) for slot, load in loads.items()):
            return False  # two moves on one slot that do not fit together
        self._loads |= loads
        return True

    def _search(self) -> dict[Slot, Load] | None:
        """Slot by slot, keeps one way to reach each combination of nodes still unseated."""
        kinds = list(self._need.kinds)
        ways: dict[tuple[int, ...], dict[Slot, Load]] = {tuple(self._need.kinds.values()): {}}
        anywhere = 0
        for mask in self._masks.values():
            anywhere |= mask
        steps = MAX_SEARCH_STEPS
        for slot in self._need.table.slots(anywhere):
            loads = self._possible_loads(slot, steps)
            steps -= len(loads) * len(ways)
            if steps < 0:
                break
            for left, way in list(ways.items()):
                for load in loads:
                    rest = tuple([n - load.get(k, 0) for k, n in zip(kinds, left, strict=True)])
                    if rest not in ways and min(rest) >= 0:
                        ways[rest] = {**way, slot: load}
            if done := ways.get((0,) * len(kinds)):
                return done
        return None

    def _possible_loads(self, slot: Slot, most: int) -> list[Load]:
        loads: list[Load] = [{}]
        for job, wanted in self._need.kinds.items():
            for load in loads.copy() if self._masks[job] & slot.bit else ():
                for count in range(1, wanted + 1):
                    if len(loads) > most or not self._holds(slot, {**load, job: count}):
                        break
                    loads.append({**load, job: count})
        return loads


def _changed(load: Load, coming: Job, going: Job | None) -> Load:
    changed = {**load, coming: load.get(coming, 0) + 1}
    if going is not None:
        changed[going] -= 1
    return changed


def seatings(need: Need, room: Room, allowed: int) -> Iterator[Seating]:
    """One, or for a gang that must stay within a scheduling group one for each, the best first."""
    if need.groups is None:
        yield Seating(need, room, allowed)
        return
    groups = need.groups.survey(room).masks
    for slot in list(preferred(need.first, room, allowed)):
        if allowed & slot.bit:
            group = groups[need.groups.value(slot, room.amounts[slot.index])]
            yield Seating(need, room, allowed & group)
            allowed &= ~group
