"""Places a gang's nodes on slots.

Each kind of node first takes the slots that it prefers. Any node left over then displaces others
along an augmenting path, which finds an assignment whenever one exists if all nodes are the same
size. Nodes of different sizes are a packing problem, and get a bounded exhaustive search.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator

from minipool.scheduling.matching.job import CompiledJob
from minipool.scheduling.matching.ordering import best_fit_first, preferred, tiers
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.slots import CPUS, MEMORY, Amounts, Slot, less
from minipool.scheduling.matching.spec import Allocation, MatchSpec

MAX_SEARCH_STEPS = 20_000

Load = dict[CompiledJob, int]  # how many nodes of each kind one slot holds
Move = tuple[Slot, CompiledJob, CompiledJob | None]  # on this slot, the first replaces the second


class GangPlacement:
    """As many of the gang as could be placed within `allowed`. `free` is not changed."""

    def __init__(self, spec: MatchSpec, free: FreeResources, allowed: int) -> None:
        self._spec = spec
        self._free = free
        self._order = {job: position for position, job in enumerate(spec.kinds)}
        self._masks = {job: self._fitting(job, allowed) for job in spec.kinds}
        self._loads: dict[Slot, Load] = {}
        self.missing = dict(spec.kinds)
        for job in sorted(spec.kinds, key=self._difficulty):
            (self._spread if spec.spreads else self._pack)(job)
        if len(spec.kinds) > 1 and not self.is_complete:
            self._rearrange()

    @property
    def is_complete(self) -> bool:
        return not any(self.missing.values())

    @property
    def placed(self) -> int:
        return self._spec.nodes - sum(self.missing.values())

    @property
    def mask(self) -> int:
        return sum(slot.bit for slot, load in self._loads.items() if any(load.values()))

    def allocations(self) -> list[Allocation]:
        """One allocation for each node of a complete placement, in the order of the parts."""
        by_kind: dict[CompiledJob, deque[Allocation]] = {job: deque() for job in self._spec.kinds}
        for slot, load in self._loads.items():
            for job, charge in self._charges(slot, load) or ():
                by_kind[job].append(Allocation(slot, charge))
        parts = zip(self._spec.kind_of, self._spec.parts, strict=True)
        return [by_kind[kind].popleft() for kind, (_, count) in parts for _ in range(count)]

    def _fitting(self, job: CompiledJob, allowed: int) -> int:
        mask = job.candidates(self._free, allowed)
        for name, amount in job.least.items():
            mask &= self._free.roughly(name, amount)
        return job.accepted_now(self._free, mask)

    def _difficulty(self, job: CompiledJob) -> tuple[int, ...]:
        return self._masks[job].bit_count(), -job.least[CPUS], -job.least.get(MEMORY, 0)

    def _charges(self, slot: Slot, load: Load) -> list[tuple[CompiledJob, Amounts]] | None:
        """What each node takes of the slot, in the order of the parts. None if they do not fit."""
        amounts = self._free.amounts[slot.index]
        found: list[tuple[CompiledJob, Amounts]] = []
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

    def _capacity(self, slot: Slot, job: CompiledJob) -> int:
        """How many of a kind that has not been placed yet the slot could add."""
        alone = len(job.charges(slot, self._free.amounts[slot.index], self.missing[job]))
        load = self._loads.get(slot)
        if not load:
            return alone
        counts = range(1, alone + 1)
        return bisect_left(counts, True, key=lambda n: not self._holds(slot, {**load, job: n}))

    def _offers(self, job: CompiledJob, slots: Iterator[Slot]) -> dict[str, list[Slot]]:
        """By machine, each slot once for every node that it could hold."""
        offers: dict[str, list[Slot]] = {}
        for slot in slots:
            if capacity := self._capacity(slot, job):
                offers.setdefault(slot.machine, []).extend([slot] * capacity)
        return offers

    def _place(self, slot: Slot, job: CompiledJob) -> None:
        self._loads[slot] = _changed(self._loads.get(slot, {}), job, None)
        self.missing[job] -= 1

    def _pack(self, job: CompiledJob) -> None:
        """Fills the largest machines first, then the tightest that holds all the rest."""
        for tier in tiers(job, self._free, self._masks[job]):
            offers = self._offers(job, best_fit_first(job, self._free, tier))
            in_use = {slot.machine for slot in self._loads}
            unused = [name for name in offers if name not in in_use]
            shared = [name for name in offers if name in in_use]
            for largest in shared + sorted(unused, key=lambda name: -len(offers[name])):
                if largest not in in_use and len(offers[largest]) >= self.missing[job]:
                    largest = next(m for m in unused if len(offers.get(m, ())) >= self.missing[job])
                for slot in offers.pop(largest)[: self.missing[job]]:
                    self._place(slot, job)
                if not self.missing[job]:
                    return

    def _spread(self, job: CompiledJob) -> None:
        offers = self._offers(job, preferred(job, self._free, self._masks[job]))
        held = dict.fromkeys(offers, 0)
        for slot, load in self._loads.items():
            held[slot.machine] = held.get(slot.machine, 0) + sum(load.values())
        turns = [
            (held[machine] + turn, slot)
            for machine, slots in offers.items()
            for turn, slot in enumerate(slots)
        ]
        for _, slot in sorted(turns, key=lambda turn: turn[0])[: self.missing[job]]:
            self._place(slot, job)

    def _rearrange(self) -> None:
        for job in self.missing:
            while self.missing[job] and self._augment(job):
                self.missing[job] -= 1
        first = self._spec.first
        same_size = self._spec.is_plain and all(job.least == first.least for job in self.missing)
        if not (self.is_complete or same_size) and (loads := self._search()):
            self._loads = loads
            self.missing = dict.fromkeys(self.missing, 0)

    def _augment(self, unplaced: CompiledJob) -> bool:
        paths: dict[CompiledJob, list[Move]] = {unplaced: []}
        pending = deque([unplaced])
        while pending:
            job = pending.popleft()
            for slot in self._spec.table.slots(self._masks[job]):
                load = self._loads.get(slot, {})
                if self._holds(slot, _changed(load, job, None)):
                    return self._apply([*paths[job], (slot, job, None)])
                for other in (kind for kind, count in load.items() if count and kind not in paths):
                    if self._holds(slot, _changed(load, job, other)):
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
        """Slot by slot, keeps one way to reach each combination of nodes still unplaced."""
        kinds = list(self._spec.kinds)
        ways: dict[tuple[int, ...], dict[Slot, Load]] = {tuple(self._spec.kinds.values()): {}}
        anywhere = 0
        for mask in self._masks.values():
            anywhere |= mask
        steps = MAX_SEARCH_STEPS
        for slot in self._spec.table.slots(anywhere):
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
        for job, wanted in self._spec.kinds.items():
            for load in loads.copy() if self._masks[job] & slot.bit else ():
                for count in range(1, wanted + 1):
                    if len(loads) > most or not self._holds(slot, {**load, job: count}):
                        break
                    loads.append({**load, job: count})
        return loads


def _changed(load: Load, coming: CompiledJob, going: CompiledJob | None) -> Load:
    changed = {**load, coming: load.get(coming, 0) + 1}
    if going is not None:
        changed[going] -= 1
    return changed


def gang_placements(spec: MatchSpec, free: FreeResources, allowed: int) -> Iterator[GangPlacement]:
    """The placement, or one for each ParallelSchedulingGroup if the gang asks, the best first."""
    if spec.groups is None:
        yield GangPlacement(spec, free, allowed)
        return
    groups = spec.groups.by_value(free).masks
    for slot in list(preferred(spec.first, free, allowed)):
        if allowed & slot.bit:
            group = groups[spec.groups.value(slot, free.amounts[slot.index])]
            yield GangPlacement(spec, free, allowed & group)
            allowed &= ~group
