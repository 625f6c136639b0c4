"""A demand of the schedd's, with all that the negotiator has worked out about it."""

from typing import NamedTuple

from minipool.daemons.negotiator.ledger import Holding
from minipool.daemons.negotiator.settings import NICE_PREFIX
from minipool.languages.classad import ClassAd
from minipool.protocol.negotiation import Backlog, Demand, Waiting
from minipool.scheduling.matching.column import Columns
from minipool.scheduling.matching.job import SiteRanks
from minipool.scheduling.matching.need import Need
from minipool.scheduling.matching.placement import could_ever, reach
from minipool.scheduling.planning import Entry

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 60.0
_DEMAND_BITS = 48


class Refusal(NamedTuple):
    """A startd turned the demand down, so that slot is not offered to it for a while."""

    reason: str
    pause: float
    until: float


class Promise(NamedTuple):
    """Resources that go to one job or gang as soon as its victims' claims have ended."""

    holdings: list[Holding]
    victims: list[Holding]


class Want:
    def __init__(self, demand: Demand, columns: Columns, site: SiteRanks) -> None:
        self.id = demand.id
        self.gang = demand.gang
        self._parts = [(ClassAd(part.ad), part.count) for part in demand.parts]
        self._columns = columns
        self._site = site
        self._need: Need | None = None
        self.submitter = demand.submitter
        if self._parts[0][0].boolean("NiceUser") and not self.submitter.startswith(NICE_PREFIX):
            self.submitter = NICE_PREFIX + self.submitter
        self.entry = Entry(self.id, self.submitter, 0.0, 1, priority=demand.priority, count=0)
        self.job = ""
        self.arrival = self.id
        self.matches = 0
        self.promises: list[Promise] = []
        self.refusals: dict[str, Refusal] = {}  # by slot name
        self.shunned: set[str] = set()  # the slots whose pause has not ended
        self.reported: Waiting | None = None
        self.obstacle: tuple[object, str] = (None, "")  # in brief, and as of when
        self._prospects = (0, False)
        self._prospects_key: object = None

    @property
    def need(self) -> Need:
        if self._need is None or self._need.epoch != self._columns.table.epoch:
            self._need = Need(self._parts, self.gang, self._columns, self._site)
        return self._need

    @property
    def order(self) -> tuple[float, ...]:
        """Among one submitter's demands, the lowest comes first."""
        entry = self.entry
        return -entry.priority, entry.submitted if entry.count else float("inf"), self.arrival

    @property
    def unpromised(self) -> int:
        """How many of its jobs no preemption is making room for."""
        return max(self.entry.count - len(self.promises), 0)

    def configure(self, site: SiteRanks) -> None:
        self._site, self._need = site, None

    def update(self, backlog: Backlog) -> None:
        self.job = backlog.job
        cluster = backlog.job.partition(".")[0]
        # Submit times are whole seconds, so the cluster number settles ties.
        self.arrival = (int(cluster) if cluster.isdecimal() else 0) << _DEMAND_BITS | self.id
        self.entry = Entry(
            self.id,
            self.submitter,
            backlog.submitted,
            self.need.width,
            backlog.predicted,
            backlog.stated,
            self.entry.priority,
            self.gang,
            max(backlog.count - (self.matches - backlog.matches_seen), 0),
        )

    def refused(self, slot: str, reason: str, now: float) -> float:
        """Returns the pause, which doubles for as long as refusals follow one another."""
        last = self.refusals.get(slot)
        pause = FIRST_PAUSE_SECONDS
        if last and now - last.until < LONGEST_PAUSE_SECONDS:
            pause = min(2 * last.pause, LONGEST_PAUSE_SECONDS)
        self.refusals[slot] = Refusal(reason, pause, now + pause)
        self.shunned.add(slot)
        return pause

    def allowed(self) -> int:
        """The slots that it may be offered."""
        table = self._columns.table
        mask = table.usable
        for name in self.shunned:
            if slot := table.by_name.get(name):
                mask &= ~slot.bit
        return mask

    def reach(self) -> int:
        """The slots that it could use if they were empty."""
        return self._prospects_now()[0]

    def is_viable(self) -> bool:
        """Whether it would start in an empty pool."""
        return self._prospects_now()[1]

    def _prospects_now(self) -> tuple[int, bool]:
        need, columns = self.need, self._columns
        key = (columns.table.journal.position, need.is_timed and columns.ticks, *self.shunned)
        if key != self._prospects_key:
            mask = reach(need, self.allowed())
            self._prospects = mask, bool(mask) and (need.nodes == 1 or could_ever(need, mask))
            self._prospects_key = key
        return self._prospects
