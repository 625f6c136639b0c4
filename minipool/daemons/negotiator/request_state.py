"""A resource request of the schedd's, with all that the negotiator has worked out about it."""

from typing import NamedTuple

from minipool.daemons.negotiator.claims import ClaimUsage
from minipool.languages.classad import ClassAd
from minipool.languages.config.groups import NICE_PREFIX
from minipool.protocol.negotiation import IdleReason, RequestCount, ResourceRequest
from minipool.scheduling.matching.column import Columns
from minipool.scheduling.matching.job import SiteRanks
from minipool.scheduling.matching.placement import fits_empty_pool, suitable_for_any
from minipool.scheduling.matching.spec import MatchSpec
from minipool.scheduling.planning import Entry

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 60.0
_ID_BITS = 48


class Refusal(NamedTuple):
    """A startd turned the request down, so that slot is not offered to it for a while."""

    reason: str
    pause: float
    until: float


class Preemption(NamedTuple):
    """Resources that go to one job or gang as soon as its victims' claims have ended."""

    usages: list[ClaimUsage]
    victims: list[ClaimUsage]


class RequestState:
    """One `ResourceRequest`: its place in the queue, its matches and the slots that refused it."""

    def __init__(self, request: ResourceRequest, columns: Columns, site: SiteRanks) -> None:
        self.id = request.id
        self.gang = request.gang
        self._parts = [(ClassAd(part.ad), part.count) for part in request.parts]
        self._columns = columns
        self._site = site
        self._spec: MatchSpec | None = None
        self.submitter = request.submitter
        if self._parts[0][0].boolean("NiceUser") and not self.submitter.startswith(NICE_PREFIX):
            self.submitter = NICE_PREFIX + self.submitter
        self.entry = Entry(self.id, self.submitter, 0.0, 1, priority=request.priority, count=0)
        self.job = ""
        self.arrival = self.id
        self._first_proc: int | None = None
        self.matches = 0
        self.preemptions: list[Preemption] = []
        self.refusals: dict[str, Refusal] = {}  # by slot name
        self.refusing: set[str] = set()  # the slots whose pause has not ended
        self.reported: IdleReason | None = None
        self.rejection: tuple[object, str] = (None, "")  # in brief, and as of when
        self.least_weight: tuple[object, float] = (None, 0.0)  # as of when, and its slot weight
        self._suitability = (0, False)
        self._suitability_key: object = None

    @property
    def spec(self) -> MatchSpec:
        if self._spec is None or self._spec.epoch != self._columns.table.epoch:
            self._spec = MatchSpec(self._parts, self.gang, self._columns, self._site)
        return self._spec

    @property
    def order(self) -> tuple[float, ...]:
        """The sort key among one submitter's requests: the lowest comes first."""
        entry = self.entry
        return -entry.priority, entry.submitted if entry.count else float("inf"), self.arrival

    @property
    def unserved(self) -> int:
        """How many of its jobs no preemption is making room for."""
        return max(self.entry.count - len(self.preemptions), 0)

    def configure(self, site: SiteRanks) -> None:
        self._site, self._spec = site, None

    def update(self, latest: RequestCount) -> None:
        self.job = latest.job
        cluster, _, proc = latest.job.partition(".")
        if self._first_proc is None and proc.isdecimal():
            self._first_proc = int(proc)  # it stays, or requests would keep changing places
        # Submit times are whole seconds, so the job's id settles ties.
        place = (int(cluster) if cluster.isdecimal() else 0) << _ID_BITS | (self._first_proc or 0)
        self.arrival = place << _ID_BITS | self.id
        self.entry = Entry(
            self.id,
            self.submitter,
            latest.submitted,
            self.spec.width,
            latest.predicted,
            latest.stated,
            self.entry.priority,
            self.gang,
            max(latest.count - (self.matches - latest.matches_seen), 0),
        )

    def refused(self, slot: str, reason: str, now: float) -> float:
        """Notes a startd's refusal. Returns the pause, which doubles while refusals go on."""
        last = self.refusals.get(slot)
        pause = FIRST_PAUSE_SECONDS
        if last and now - last.until < LONGEST_PAUSE_SECONDS:
            pause = min(2 * last.pause, LONGEST_PAUSE_SECONDS)
        self.refusals[slot] = Refusal(reason, pause, now + pause)
        self.refusing.add(slot)
        return pause

    def allowed(self) -> int:
        """The slots that it may be offered."""
        table = self._columns.table
        mask = table.usable
        for name in self.refusing:
            if slot := table.by_name.get(name):
                mask &= ~slot.bit
        return mask

    def suitable(self) -> int:
        """The slots that it could use if they were empty."""
        return self._suitability_now()[0]

    def is_viable(self) -> bool:
        """Whether it would start in an empty pool."""
        return self._suitability_now()[1]

    def _suitability_now(self) -> tuple[int, bool]:
        spec, columns = self.spec, self._columns
        key = (columns.table.changes.position, spec.is_timed and columns.ticks, *self.refusing)
        if key != self._suitability_key:
            mask = suitable_for_any(spec, self.allowed())
            is_viable = bool(mask) and (spec.nodes == 1 or fits_empty_pool(spec, mask))
            self._suitability = mask, is_viable
            self._suitability_key = key
        return self._suitability
