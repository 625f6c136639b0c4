"""Evicts running jobs for waiting ones, where the configuration asks for it.

Rank preemption: the slot's RANK puts the waiting job above the running one. Priority preemption:
the waiting job's user has a better priority and is further below their share, the slot ranks the
job no lower, and PREEMPTION_REQUIREMENTS is true. Nobody is evicted unless the job then fits.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from minipool.daemons.negotiator.ledger import Holding
from minipool.daemons.negotiator.settings import NICE_PREFIX
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.want import Promise, Want
from minipool.languages.classad import ClassAd, is_true
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.ids import SCHEDD
from minipool.protocol.message import Ad
from minipool.protocol.negotiation import Preempt
from minipool.scheduling.matching.job import Job, as_rank
from minipool.scheduling.matching.need import Seat
from minipool.scheduling.matching.origins import cited
from minipool.scheduling.matching.placement import occupy, place, place_after, suitable, vacate
from minipool.scheduling.matching.reading import read
from minipool.scheduling.matching.slots import Slot

MAX_PREEMPTIONS_PER_REVIEW = 200

_LEAVING, _OUTRANKED, _OUTPRIORITISED = range(3)  # the order in which victims are taken


class _Ground(NamedTuple):
    """Why one claim may be taken."""

    kind: int
    preference: float  # the lowest goes first
    holding: Holding
    slot: Slot
    rank: float


class Preemptor:
    """For one review. `is_possible` tells whether time alone might bring a preemption about."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._settings = state.settings
        # The weight promised to each user, less that being taken from them.
        self._moving: dict[str, float] = defaultdict(float)
        self._fruitless: set[Hashable] = set()
        self._left = MAX_PREEMPTIONS_PER_REVIEW
        self.is_possible = state.settings.preemption_rule is not None
        self.steps = 0

    @property
    def was_cut_short(self) -> bool:
        return not self._left

    def run(self) -> None:
        state = self._state
        if not (self._settings.considers_preemption and state.ledger.holdings):
            return
        lowest_rank = min(holding.claim.rank for holding in state.ledger.holdings.values())
        wants = [
            want
            for want in state.waiting.values()
            if (self._settings.preemption_rule or self._highest_rank(want) > lowest_rank)
            and want.is_viable()
        ]
        for holding in state.ledger.holdings.values() if wants else ():
            sign = holding.promised - holding.evicting
            self._moving[holding.claim.submitter] += sign * holding.weight
        wants.sort(
            key=lambda w: (-self._highest_rank(w), state.account(w.submitter).turn(), w.order)
        )
        for want in wants:
            self._serve(want)

    def _highest_rank(self, want: Want) -> float:
        whole = self._state.table.whole
        self.is_possible |= any(job.slot_rank.stability for job in want.need.kinds)
        ranks = [job.slot_rank.survey(whole).values[-1:] for job in want.need.kinds]
        return max(ranks)[0] if ranks[0] else 0.0

    def _serve(self, want: Want) -> None:
        state, need = self._state, want.need
        names = {name for expr in self._settings.expressions() for _, name in expr.references}
        kinds = [
            (job.key, count, read(job.ad, names).signature) for job, count in need.kinds.items()
        ]
        key = (want.submitter, want.reach(), *kinds)
        if key in self._fruitless or not want.unpromised:
            return
        if place(need, state.ledger.free, want.reach()):
            return  # it waits for a reservation or a limit, not for room
        grounds = sorted(self._grounds(want), key=lambda ground: ground[:2])
        while self._left and want.unpromised:
            closed = state.limits.shortage(need).closed
            if not self._preempt_for(want, want.reach() & ~closed, grounds):
                self._fruitless.add(key)
                return
            self._left -= 1

    def _grounds(self, want: Want) -> Iterator[_Ground]:
        state = self._state
        self.steps += len(state.ledger.holdings)
        masks = {job: suitable(job, want.reach()) for job in want.need.kinds}
        for name, holdings in state.ledger.on_slot.items():
            slot = state.table.by_name.get(name)
            job = next((job for job, mask in masks.items() if slot and mask & slot.bit), None)
            for holding in holdings.values():
                if slot and job and (ground := self._ground(want, job, slot, holding)):
                    yield ground

    def _ground(self, want: Want, job: Job, slot: Slot, holding: Holding) -> _Ground | None:
        if holding.promised:
            return None
        rank = job.slot_rank.value(slot, slot.whole)
        if holding.is_leaving:
            return _Ground(_LEAVING, 0.0, holding, slot, rank)
        if rank > holding.claim.rank and holding.demand != want.id:
            return _Ground(_OUTRANKED, holding.claim.rank, holding, slot, rank)
        rule, order = self._settings.preemption_rule, self._settings.preemption_rank
        if not rule or rank < holding.claim.rank or not self._is_due(want, holding):
            return None
        ads = self._claimed_ad(slot, holding), self._submitted_ad(want, job)
        if not is_true(rule.evaluate(*ads)):
            return None
        preference = -as_rank(order.evaluate(*ads)) if order else 0.0
        return _Ground(_OUTPRIORITISED, preference, holding, slot, rank)

    def _is_due(self, want: Want, holding: Holding) -> bool:
        """Whether fair share would give the want's user the claim, were it free."""
        mine, theirs = want.submitter, holding.claim.submitter
        winner, loser = self._state.account(mine), self._state.account(theirs)
        if winner.priority >= loser.priority:
            return False
        lost = sum(member.weight for member in self._members(holding))
        return winner.turn(self._moving[mine]) < loser.turn(self._moving[theirs] - lost)

    def _preempt_for(self, want: Want, allowed: int, grounds: list[_Ground]) -> bool:
        state, ledger = self._state, self._state.ledger
        victims: dict[Hashable, list[_Ground]] = defaultdict(list)
        for ground in grounds:
            holding = ground.holding
            if holding.evicting or ground.kind != _OUTPRIORITISED or self._is_due(want, holding):
                victims[holding.job if holding.gang and holding.job else holding].append(ground)
        if not victims:
            return False
        self.steps += len(grounds)
        ordered = sorted(victims.values(), key=lambda victim: not victim[0].holding.is_leaving)
        freed = [[seat for g in victim for seat in ledger.seats(g.holding)] for victim in ordered]
        room = ledger.free.copy()
        found = place_after(want.need, room, allowed, enumerate(freed))
        if found is None:
            return False
        last, seats = found
        occupy(room, seats)
        needed = []
        for position in range(last, -1, -1):  # spare those that it turns out not to need
            occupy(room, freed[position])
            if _overlaps(room.amounts, freed[position], seats):
                vacate(room, freed[position])
                needed.append(ordered[position])
        if all(victim[0].holding.is_idle for victim in needed):
            return False  # recalls will free them, for whoever's turn it is
        promise = Promise(state.draft(want, seats), [g.holding for v in needed for g in v])
        state.promise(want, promise)
        self._moving[want.submitter] += sum(h.weight for h in promise.holdings)
        for victim in needed:
            self._evict(want, victim[0])
        return True

    def _evict(self, want: Want, ground: _Ground) -> None:
        if ground.holding.is_leaving:
            return
        cause = self._cause(want, ground)
        self._state.ctx.log(f"Preempting claim {ground.holding.claim.id}: {cause.message}")
        for member in self._members(ground.holding):
            member.evicting = True
            self._moving[member.claim.submitter] -= member.weight
            self._state.ctx.send(SCHEDD, Preempt(member.claim.id, cause))

    def _cause(self, want: Want, ground: _Ground) -> Cause:
        _, _, holding, slot, rank = ground
        winner, loser = want.submitter, holding.claim.submitter
        if ground.kind == _OUTRANKED:
            setting = f"RANK{cited(slot.ad, 'Rank')}"
            return Cause(
                Evicted.RANK_PREEMPTION,
                f"{slot.name} ranks job {want.job} of {winner} at {rank:.10g}, above this job of "
                f"{loser} at {holding.claim.rank:.10g}: {setting} is {slot.ad.expr('Rank')}.",
                f"Remove {setting}, set NEGOTIATOR_CONSIDER_PREEMPTION = false, or let running "
                "jobs finish with MAXJOBRETIREMENTTIME.",
            )
        setting = self._settings.cited("PREEMPTION_REQUIREMENTS")
        better, worse = (self._state.account(name).priority for name in (winner, loser))
        return Cause(
            Evicted.PRIORITY_PREEMPTION,
            f"{winner} (priority {better:.2f}) displaced {loser} (priority {worse:.2f}; lower is "
            f"better) from {slot.name} for job {want.job}, as {setting} allows: "
            f"{self._settings.preemption_rule}.",
            f"Set {setting} to False, or let running jobs finish with MAXJOBRETIREMENTTIME.",
        )

    def _members(self, holding: Holding) -> list[Holding]:
        """A gang is one victim."""
        return self._gangs[holding.job] if holding.gang and holding.job else [holding]

    @cached_property
    def _gangs(self) -> dict[str, list[Holding]]:
        gangs = defaultdict(list)
        for holding in self._state.ledger.holdings.values():
            if holding.gang and holding.job and not holding.promised:
                gangs[holding.job].append(holding)
        return gangs

    @cached_property
    def _dynamic_ads(self) -> dict[str, Ad]:
        return self._state.dynamic_ads()

    def _claimed_ad(self, slot: Slot, holding: Holding) -> ClassAd:
        claim, wall = holding.claim, self._state.ctx.wall
        account = self._state.account(claim.submitter)
        known = {
            "State": "Claimed",
            "Activity": "Busy",
            "EnteredCurrentState": int(holding.started),
            "EnteredCurrentActivity": int(holding.started),
            "JobStart": int(holding.started),
            "RemoteUser": claim.submitter,
            **claim.resources,
        }
        current = {
            "CurrentRank": claim.rank,
            "TotalJobRunTime": int(wall - holding.started),
            "NiceUser": claim.submitter.startswith(NICE_PREFIX),
            "RemoteGroup": self._settings.group(claim.submitter),
            "RemoteUserPrio": account.priority,
            "RemoteUserResourcesInUse": account.usage,
        }
        if not slot.partitionable and slot.ad.get("ClaimName") == claim.id:
            known = {}
        return ClassAd(known | self._dynamic_ads.get(claim.id, {}) | current, slot.ad)

    def _submitted_ad(self, want: Want, job: Job) -> ClassAd:
        account = self._state.account(want.submitter)
        about = {
            "SubmitterGroup": self._settings.group(want.submitter),
            "SubmitterUserPrio": account.priority,
            "SubmittorPrio": account.priority,  # the spelling of older configurations
            "SubmitterUserResourcesInUse": account.usage,
        }
        return ClassAd(about, job.ad)


def _overlaps(amounts: dict[int, dict[str, int]], victim: list[Seat], seats: list[Seat]) -> bool:
    """Whether a slot that both use is now short of something that the seats need."""
    used = {slot for slot, _ in victim}
    return any(
        amounts[slot.index][name] < 0 for slot, charge in seats if slot in used for name in charge
    )
