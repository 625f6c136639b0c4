"""When and where a waiting need will fit, and what may start meanwhile without delaying it."""

import math
from collections import defaultdict
from collections.abc import Hashable

from minipool.daemons.negotiator.ledger import Holding
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.want import Want
from minipool.scheduling.matching.need import Need, Seat
from minipool.scheduling.matching.placement import occupy, place, place_after, vacate
from minipool.scheduling.matching.room import Room


class Forecast:
    """`future` is what will be free at `start`, once the want has taken its `seats`."""

    def __init__(
        self, state: State, want: Want, start: float, seats: list[Seat], future: Room
    ) -> None:
        self.want = want
        self.start = start
        self.seats = seats
        self.future = future
        self.awaited: list[Holding] = []  # the claims on those slots that must end first
        self._free = state.ledger.free
        self._spare: Room | None = None
        self._delaying: set[Hashable] = set()
        occupy(future, seats)

    def place_beside(self, need: Need, allowed: int) -> list[Seat] | None:
        """Seats for work that may outlast `start`, if the want still fits then."""
        if self._spare is None:
            self._spare = self._free.copy()
            self._trim(self.seats)
        return place(need, self._spare, allowed) or self._make_way(need, allowed)

    def note_started(self, seats: list[Seat], outlasts: bool) -> None:
        if outlasts:
            occupy(self.future, seats)
        self._trim(seats)

    def _trim(self, seats: list[Seat]) -> None:
        """What is spare is free both now and then."""
        if self._spare is None:
            return
        for slot, _ in seats:
            now, then = self._free.amounts[slot.index], self.future.amounts[slot.index]
            self._spare.set(slot, {name: min(now[name], then[name]) for name in now})

    def _make_way(self, need: Need, allowed: int) -> list[Seat] | None:
        """Takes some of the want's seats, if it can have others at the same time."""
        key = tuple((job.key, count) for job, count in need.kinds.items())
        seats = None if key in self._delaying else place(need, self._free, allowed)
        if seats is None:
            return None
        vacate(self.future, self.seats)
        occupy(self.future, seats)
        moved = place(self.want.need, self.future, self.want.allowed())
        vacate(self.future, seats)
        before, self.seats = self.seats, moved or self.seats
        occupy(self.future, self.seats)
        if moved is None:
            self._delaying.add(key)
            return None
        self._trim(before + moved)
        return seats


def forecast(state: State, want: Want, cutoff: float = math.inf) -> Forecast | None:
    """None if the want would not fit even after every claim has ended."""
    ledger, now, expected_end = state.ledger, state.ctx.wall, state.settings.policy.expected_end
    reach, by_name = want.reach(), state.table.by_name
    ending: dict[float, list[Holding]] = defaultdict(list, {now: []})
    for name, holdings in ledger.on_slot.items():
        if name in by_name and reach & by_name[name].bit:
            for h in holdings.values():
                end = (
                    now
                    if h.is_idle
                    else expected_end(h.started, h.predicted, h.stated, now, cutoff)
                )
                ending[end].append(h)
    departures = (
        (end, [seat for holding in ending[end] for seat in ledger.seats(holding)])
        for end in sorted(ending)
    )
    future = ledger.free.copy()
    found = place_after(want.need, future, reach, departures)
    if found is None:
        return None
    made = Forecast(state, want, *found, future)
    taken = {slot.name for slot, _ in made.seats}
    made.awaited = [
        holding
        for end, holdings in ending.items()
        if end <= made.start
        for holding in holdings
        if holding.claim.slot in taken
    ]
    return made
