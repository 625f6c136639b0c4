"""The claims on each slot. Its free amounts are its whole less its claims, not what its ad says."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from minipool.daemons.negotiator.accounts import Accounts, SaveAccounts
from minipool.daemons.negotiator.limits import ConcurrencyLimits
from minipool.languages.classad import ClassAd, Value, parse
from minipool.protocol.claims import Claim
from minipool.runtime.core.context import Context
from minipool.scheduling.matching.column import Column, Columns
from minipool.scheduling.matching.placement import allocate, release
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.slots import CPUS, Amounts, Slot, less
from minipool.scheduling.matching.spec import Allocation

# Why a job could pass a reservation: it should end in time, it takes only what can be spared, its
# submitter has the better priority, or its run time is to be learnt.
Right = Literal["gap", "spare", "priority", "trial"]


class Passed(NamedTuple):
    """The reservation that a claim went ahead of."""

    request_id: int
    matches: int  # the request's at that time
    right: Right
    executable: str


@dataclass(slots=True, eq=False)
class ClaimUsage:
    """A claim as the negotiator counts it, and what is known of the job on it."""

    claim: Claim
    amounts: Amounts
    started: float
    request_id: int | None = None  # None for one that was made before this link came up
    job: str | None = None  # empty while it is idle
    gang: bool = False
    predicted: float | None = None
    stated: float | None = None
    weight: float = 0.0
    preempting: bool = False  # no claim yet: it keeps a victim's resources for the preemptor
    no_reuse: bool = False
    evicting: bool = False
    first_ended: float = -math.inf  # when the first claim of its gang did
    passed: Passed | None = None

    @property
    def is_idle(self) -> bool:
        return self.job == ""

    @property
    def is_leaving(self) -> bool:
        """Whether its resources can be had without evicting anything more."""
        return self.evicting or self.is_idle


def _as_weight(value: Value) -> float:
    """A SlotWeight as a number: negative where the slot gives no usable one."""
    return float(value) if isinstance(value, int | float) and 0 <= value < 2**63 else -1.0


class ClaimTable:
    """Every claim, charged to its slot, its submitter's account and its concurrency limits."""

    def __init__(
        self,
        ctx: Context[SaveAccounts],
        columns: Columns,
        accounts: Accounts,
        limits: ConcurrencyLimits,
    ) -> None:
        self._ctx = ctx
        self._columns = columns
        self._table = columns.table
        self._accounts = accounts
        self._limits = limits
        self._weights: tuple[int, Column[float]] | None = None
        self._pool_weight = (-1, 0.0)  # as of which change to the slots
        self.free = FreeResources()
        self.usages: dict[str, ClaimUsage] = {}  # by claim id
        self.on_slot: dict[str, dict[str, ClaimUsage]] = {}  # by slot name, advertised or not

    def add(self, usage: ClaimUsage) -> None:
        claim = usage.claim
        self.usages[claim.id] = usage
        self.on_slot.setdefault(claim.slot, {})[claim.id] = usage
        allocate(self.free, self.allocations(usage))
        self._limits.charge(claim.limits, +1)
        self._weigh(usage, claims=1)

    def remove(self, usage: ClaimUsage) -> None:
        claim = usage.claim
        del self.usages[claim.id], self.on_slot[claim.slot][claim.id]
        if not self.on_slot[claim.slot]:
            del self.on_slot[claim.slot]
        release(self.free, self.allocations(usage))
        self._limits.charge(claim.limits, -1)
        if not usage.preempting:
            self._accounts.charge(claim.submitter, -usage.weight, -1, self._ctx.wall)

    def note_gang_ending(self, ended: ClaimUsage) -> None:
        """A gang's claims end one by one, so the first to go tells that the rest soon will."""
        if ended.gang and ended.job and ended.first_ended == -math.inf:
            for usage in self.usages.values():
                if usage.job == ended.job:
                    usage.first_ended = self._ctx.now

    def allocations(self, usage: ClaimUsage) -> list[Allocation]:
        """What the claim takes of its slot: nothing if that is not advertised."""
        slot = self._table.by_name.get(usage.claim.slot)
        return [Allocation(slot, slot.charge(usage.amounts))] if slot else []

    def on(self, mask: int) -> Iterator[tuple[Slot, ClaimUsage]]:
        """The claims on these slots, each with its slot."""
        for name, usages in self.on_slot.items():
            if (slot := self._table.by_name.get(name)) and slot.bit & mask:
                for usage in usages.values():
                    yield slot, usage

    def slot_changed(self, slot: Slot) -> None:
        self.free.set(slot, self._unclaimed(slot))
        for usage in self.on_slot.get(slot.name, {}).values():
            self._weigh(usage, claims=0)

    def weight(self, slot: Slot, amounts: Amounts) -> float:
        if self._weights is None or self._weights[0] != self._table.epoch:
            column = self._columns.get(parse("TARGET.SlotWeight"), ClassAd(), _as_weight)
            self._weights = (self._table.epoch, column)
        weight = self._weights[1].value(slot, amounts)
        return weight if weight >= 0 else amounts.get(CPUS, 0)

    def pool_weight(self) -> float:
        table = self._table
        if self._pool_weight[0] != table.changes.position:
            weights = (self.weight(slot, slot.whole) for slot in table.by_index.values())
            self._pool_weight = table.changes.position, sum(weights)
        return self._pool_weight[1]

    def validate(self) -> None:
        assert sum(map(len, self.on_slot.values())) == len(self.usages)
        for slot in self._table.by_index.values():
            assert self.free.amounts[slot.index] == self._unclaimed(slot), slot.name

    def _unclaimed(self, slot: Slot) -> Amounts:
        amounts = slot.whole
        for usage in self.on_slot.get(slot.name, {}).values():
            amounts = less(amounts, slot.charge(usage.amounts))
        return amounts

    def _weigh(self, usage: ClaimUsage, claims: int) -> None:
        slot, before = self._table.by_name.get(usage.claim.slot), usage.weight
        amounts = usage.amounts
        usage.weight = self.weight(slot, amounts) if slot else amounts.get(CPUS, 0)
        if not usage.preempting and (claims or usage.weight != before):
            change = usage.weight - before
            self._accounts.charge(usage.claim.submitter, change, claims, self._ctx.wall)
