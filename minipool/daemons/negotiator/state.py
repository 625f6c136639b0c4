"""Everything that the negotiator knows, and the few ways in which decisions change it."""

from minipool.daemons.negotiator.accounts import Accounts, SaveAccounts, SavedAccount, ShareAccount
from minipool.daemons.negotiator.claims import ClaimTable, ClaimUsage
from minipool.daemons.negotiator.leads import Leads
from minipool.daemons.negotiator.limits import ConcurrencyLimits, parse_limits
from minipool.daemons.negotiator.quotas import Quotas
from minipool.daemons.negotiator.request_state import Preemption, RequestState
from minipool.daemons.negotiator.settings import Settings
from minipool.protocol.claims import Claim
from minipool.protocol.ids import SCHEDD
from minipool.protocol.message import Ad
from minipool.protocol.negotiation import Match
from minipool.runtime.core.context import Context
from minipool.scheduling.matching.column import Columns
from minipool.scheduling.matching.slots import is_matchable
from minipool.scheduling.matching.spec import Allocation
from minipool.scheduling.matching.table import SlotTable
from minipool.scheduling.planning import Entry, Planner


class State:
    def __init__(
        self, ctx: Context[SaveAccounts], settings: Settings, saved: dict[str, SavedAccount]
    ) -> None:
        self.ctx = ctx
        self.settings = settings
        self.table = SlotTable()
        self.columns = Columns(self.table)
        self.accounts = Accounts(settings, saved)
        self.limits = ConcurrencyLimits(settings)
        self.claims = ClaimTable(ctx, self.columns, self.accounts, self.limits)
        self.quotas = Quotas(settings, self.accounts, self.claims.pool_weight)
        self.kept_caps: dict[str, RequestState] = {}  # for a wide job, until it starts
        self.too_heavy: dict[int, float] = {}  # placements that passed a cap, in the last cycle
        self.overran: dict[str, float] = {}  # until when each submitter's estimates are doubted
        self.leads = Leads(self.accounts)
        self.planner = Planner(settings.policy)
        self.requests: dict[int, RequestState] = {}
        self.waiting: dict[int, RequestState] = {}  # those with jobs
        self.unmatchable: dict[int, RequestState] = {}  # waiting, but kept from the planner
        self.preempting: dict[int, RequestState] = {}  # those with preemptions under way
        self.dynamic_ads: dict[str, Ad] = {}  # by slot name

    def configure(self, settings: Settings) -> None:
        if settings.policy != self.settings.policy:
            self.planner = Planner(settings.policy)
        self.settings = settings
        self.accounts.configure(settings, self.ctx.wall)
        self.limits.configure(settings)
        self.quotas = Quotas(settings, self.accounts, self.claims.pool_weight)
        for request in self.requests.values():
            request.configure(settings.site)
            self.enqueue(request)

    def account(self, submitter: str) -> ShareAccount:
        return self.accounts.at(submitter, self.ctx.wall)

    def share(self, submitter: str, change: float = 0.0) -> tuple[float, ...]:
        """The sort key among one-CPU jobs, if the submitter's usage were to change so much."""
        order = self.quotas.order(submitter, 1)
        return (*order, self.account(submitter).share_key(change))

    def turn(self, submitter: str, width: int, change: float = 0.0) -> tuple[float, ...]:
        """Likewise where either of two jobs is wide."""
        account = self.account(submitter)
        lead = self.leads.key(submitter, account.usage + change)
        return (*self.quotas.order(submitter, width), lead, account.share_key(change))

    def passes(self, rival: Entry, holder: Entry) -> bool:
        """Whether a job goes ahead of a reservation. A group's place alone would never lapse."""
        mine, theirs = (self.turn(entry.submitter, entry.width) for entry in (rival, holder))
        return mine < theirs and mine[-2:] < theirs[-2:]

    def is_in_turn(self, usage: ClaimUsage) -> bool:
        """False for a claim that went ahead of a reservation whose job still waits."""
        passed = usage.passed
        request = self.waiting.get(passed.request_id) if passed else None
        return not (passed and request and request.matches == passed.matches)

    def matchable(self) -> list[RequestState]:
        return [request for request in self.waiting.values() if request.id not in self.unmatchable]

    def put_slot(self, ad: Ad) -> bool:
        """Adds or updates a slot. False if nothing has changed that matters to a match."""
        if not is_matchable(ad):
            self.dynamic_ads[ad["Name"]] = ad
            return False
        changed = self.table.put(ad)
        if changed:
            self.claims.slot_changed(self.table.by_name[ad["Name"]])
        return changed

    def remove_slot(self, name: str) -> bool:
        self.dynamic_ads.pop(name, None)
        slot = self.table.by_name.get(name)
        if slot:
            self.claims.free.set(slot, {})
            self.table.remove(slot)
        return bool(slot)

    def enqueue(self, request: RequestState) -> None:
        """Gives the request to the planner, as is needed after any change to its entry."""
        self.unmatchable.pop(request.id, None)
        self.planner.put(request.entry, request.arrival)
        self.recount(request)

    def mark_unmatchable(self, request: RequestState) -> None:
        self.planner.remove(request.id)
        self.unmatchable[request.id] = request

    def withdraw(self, request: RequestState) -> None:
        request.entry.count = 0
        self.enqueue(request)
        del self.requests[request.id]

    def forget_schedd(self) -> None:
        for request in list(self.requests.values()):
            self.withdraw(request)
        for usage in list(self.claims.usages.values()):
            self.claims.remove(usage)
        self.table.unlink_all()

    def new_claims(self, request: RequestState, allocations: list[Allocation]) -> list[ClaimUsage]:
        """The claims for a placement. They take nothing until a grant or a preemption adds them."""
        entry, free, usages = request.entry, self.claims.free.amounts, []
        for job, (slot, charge) in zip(request.spec.jobs, allocations, strict=True):
            claim = Claim(
                self.ctx.fresh_id(),
                slot.machine,
                slot.name,
                request.submitter,
                {slot.spelling[name]: amount for name, amount in charge.items() if amount},
                job.slot_rank.value(slot, free[slot.index]),
                parse_limits(job.limits.value(slot, slot.whole)) if job.limits else {},
            )
            job_id = request.job if request.gang else None
            about = (request.id, job_id, request.gang, entry.predicted, entry.stated)
            usages.append(ClaimUsage(claim, charge, self.ctx.wall, *about))
        return usages

    def grant(self, request: RequestState, usages: list[ClaimUsage]) -> None:
        """Sends a match. The caller lowers the request's count, and then calls `recount`."""
        for usage in usages:
            self.claims.add(usage)
        request.matches += 1
        self.leads.note_start(request.submitter, request.entry.width > 1, self.ctx.wall)
        self._release_caps(request)
        self.ctx.send(SCHEDD, Match(request.id, [usage.claim for usage in usages]))

    def add_preemption(self, request: RequestState, preemption: Preemption) -> None:
        for usage in preemption.usages:
            usage.preempting = True
            self.claims.add(usage)
        request.preemptions.append(preemption)
        self.preempting[request.id] = request

    def drop_preemption(self, request: RequestState, preemption: Preemption) -> None:
        for usage in preemption.usages:
            self.claims.remove(usage)
        request.preemptions.remove(preemption)
        if not request.preemptions:
            del self.preempting[request.id]

    def validate(self) -> None:
        self.claims.validate()
        assert self.waiting == {id: r for id, r in self.requests.items() if r.entry.count}
        assert self.unmatchable.keys() <= self.waiting.keys() >= self.preempting.keys()
        preempting = [u for r in self.preempting.values() for p in r.preemptions for u in p.usages]
        assert set(preempting) == {u for u in self.claims.usages.values() if u.preempting}
        claims = sum(self.account(name).claims for name in self.accounts.names())
        assert claims == len(self.claims.usages) - len(preempting)

    def recount(self, request: RequestState) -> None:
        if request.entry.count:
            self.waiting[request.id] = request
        else:
            self.waiting.pop(request.id, None)
            request.reported = None
            self._release_caps(request)
        while len(request.preemptions) > request.entry.count:
            self.drop_preemption(request, request.preemptions[-1])

    def _release_caps(self, request: RequestState) -> None:
        if self.kept_caps:
            self.kept_caps = {name: r for name, r in self.kept_caps.items() if r is not request}
