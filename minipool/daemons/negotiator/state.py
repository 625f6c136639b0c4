"""Everything that the negotiator knows, and the few ways in which decisions change it."""

from minipool.daemons.negotiator.accounts import Account, Accounts, SavedAccount
from minipool.daemons.negotiator.ledger import Holding, Ledger
from minipool.daemons.negotiator.limits import Limits, parse_limits
from minipool.daemons.negotiator.settings import Settings
from minipool.daemons.negotiator.want import Promise, Want
from minipool.protocol.claims import Claim
from minipool.protocol.ids import SCHEDD
from minipool.protocol.message import Ad
from minipool.protocol.negotiation import Match
from minipool.runtime.core.context import Context
from minipool.scheduling.matching.column import Columns
from minipool.scheduling.matching.need import Seat
from minipool.scheduling.matching.slots import is_matchable
from minipool.scheduling.matching.table import SlotTable
from minipool.scheduling.planning import Planner


class State:
    def __init__(self, ctx: Context, settings: Settings, saved: dict[str, SavedAccount]) -> None:
        self.ctx = ctx
        self.settings = settings
        self.table = SlotTable()
        self.columns = Columns(self.table)
        self.accounts = Accounts(settings, saved)
        self.limits = Limits(settings)
        self.ledger = Ledger(ctx, self.columns, self.accounts, self.limits)
        self.planner = Planner(settings.policy)
        self.wants: dict[int, Want] = {}
        self.waiting: dict[int, Want] = {}  # those with jobs
        self.parked: dict[int, Want] = {}  # waiting, but kept from the planner: nothing suits them
        self.promised: dict[int, Want] = {}  # those with promises
        self._dynamic_ads: dict[str, Ad] = {}  # by slot name

    def configure(self, settings: Settings) -> None:
        if settings.policy != self.settings.policy:
            self.planner = Planner(settings.policy)
        self.settings = settings
        self.accounts.configure(settings, self.ctx.wall)
        self.limits.configure(settings)
        for want in self.wants.values():
            want.configure(settings.site)
            self.enqueue(want)

    def account(self, submitter: str) -> Account:
        return self.accounts.at(submitter, self.ctx.wall)

    def put_slot(self, ad: Ad) -> bool:
        """False if nothing has changed that matters to a match."""
        if not is_matchable(ad):
            self._dynamic_ads[ad["Name"]] = ad
            return False
        changed = self.table.put(ad)
        if changed:
            self.ledger.slot_changed(self.table.by_name[ad["Name"]])
        return changed

    def remove_slot(self, name: str) -> bool:
        self._dynamic_ads.pop(name, None)
        slot = self.table.by_name.get(name)
        if slot:
            self.ledger.slot_removed(slot)
            self.table.remove(slot)
        return bool(slot)

    def slot_names(self) -> list[str]:
        return [*self.table.by_name, *self._dynamic_ads]

    def dynamic_ads(self) -> dict[str, Ad]:
        """By the id of the claim that each was cut for."""
        return {str(ad.get("ClaimName")): ad for ad in self._dynamic_ads.values()}

    def enqueue(self, want: Want) -> None:
        """After any change to its entry."""
        self.parked.pop(want.id, None)
        self.planner.put(want.entry, want.arrival)
        self.recount(want)

    def park(self, want: Want) -> None:
        self.planner.remove(want.id)
        self.parked[want.id] = want

    def withdraw(self, want: Want) -> None:
        want.entry.count = 0
        self.enqueue(want)
        del self.wants[want.id]

    def forget_schedd(self) -> None:
        for want in list(self.wants.values()):
            self.withdraw(want)
        for holding in list(self.ledger.holdings.values()):
            self.ledger.remove(holding)
        self.table.unlink_all()

    def draft(self, want: Want, seats: list[Seat]) -> list[Holding]:
        """The claims for a placement. They take nothing until they are granted or promised."""
        entry, free, holdings = want.entry, self.ledger.free.amounts, []
        for job, (slot, charge) in zip(want.need.jobs, seats, strict=True):
            claim = Claim(
                self.ctx.fresh_id(),
                slot.machine,
                slot.name,
                want.submitter,
                {slot.spelling[name]: amount for name, amount in charge.items() if amount},
                job.slot_rank.value(slot, free[slot.index]),
                parse_limits(job.limits.value(slot, slot.whole)) if job.limits else {},
            )
            job_id = want.job if want.gang else None
            about = (want.id, job_id, want.gang, entry.predicted, entry.stated)
            holdings.append(Holding(claim, charge, self.ctx.wall, *about))
        return holdings

    def grant(self, want: Want, holdings: list[Holding]) -> None:
        """The caller lowers the want's count, and then calls `recount`."""
        for holding in holdings:
            self.ledger.add(holding)
        want.matches += 1
        self.ctx.send(SCHEDD, Match(want.id, [holding.claim for holding in holdings]))

    def promise(self, want: Want, promise: Promise) -> None:
        for holding in promise.holdings:
            holding.promised = True
            self.ledger.add(holding)
        want.promises.append(promise)
        self.promised[want.id] = want

    def drop_promise(self, want: Want, promise: Promise) -> None:
        for holding in promise.holdings:
            self.ledger.remove(holding)
        want.promises.remove(promise)
        if not want.promises:
            del self.promised[want.id]

    def validate(self) -> None:
        self.ledger.validate()
        assert self.waiting == {id: want for id, want in self.wants.items() if want.entry.count}
        assert self.parked.keys() <= self.waiting.keys() >= self.promised.keys()
        promised = [h for want in self.promised.values() for p in want.promises for h in p.holdings]
        assert set(promised) == {h for h in self.ledger.holdings.values() if h.promised}
        claims = sum(self.account(name).claims for name in self.accounts.names())
        assert claims == len(self.ledger.holdings) - len(promised)

    def recount(self, want: Want) -> None:
        if want.entry.count:
            self.waiting[want.id] = want
        else:
            self.waiting.pop(want.id, None)
            want.reported = None
        while len(want.promises) > want.entry.count:
            self.drop_promise(want, want.promises[-1])
