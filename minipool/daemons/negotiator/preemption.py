"""Evicts running jobs for waiting ones, where the configuration asks for it.

Rank preemption: the slot's RANK puts the waiting job above the running one. Priority preemption:
the waiting job's user has a better priority and is further below their share, the slot ranks the
job no lower, and PREEMPTION_REQUIREMENTS is true. Nobody is evicted unless the job then fits.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from minipool.daemons.negotiator import caps
from minipool.daemons.negotiator.claims import ClaimUsage
from minipool.daemons.negotiator.request_state import Preemption, RequestState
from minipool.daemons.negotiator.state import State
from minipool.languages.classad import ClassAd, is_true
from minipool.languages.config.groups import NICE_PREFIX
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.ids import SCHEDD
from minipool.protocol.message import Ad
from minipool.protocol.negotiation import Preempt
from minipool.scheduling.matching.dependencies import read
from minipool.scheduling.matching.job import CompiledJob, as_rank
from minipool.scheduling.matching.origins import cited
from minipool.scheduling.matching.placement import allocate, place, place_after, release, suitable
from minipool.scheduling.matching.resources import FreeResources
from minipool.scheduling.matching.slots import Slot
from minipool.scheduling.matching.spec import Allocation

MAX_PREEMPTIONS_PER_CYCLE = 200

_LEAVING, _OUTRANKED, _OUTPRIORITISED = range(3)  # the order in which victims are taken


class _Candidate(NamedTuple):
    """A claim that may be taken, and why."""

    kind: int
    preference: float  # the lowest goes first
    usage: ClaimUsage
    slot: Slot
    rank: float


class Preemptor:
    """One cycle's preemptions. `is_possible` tells whether time alone might bring one about."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._settings = state.settings
        # The weight about to go to each user, less that being taken from them.
        self._moving: dict[str, float] = defaultdict(float)
        self._failed: set[Hashable] = set()
        self._left = MAX_PREEMPTIONS_PER_CYCLE
        self.is_possible = state.settings.preemption_rule is not None
        self.steps = 0

    @property
    def was_cut_short(self) -> bool:
        return not self._left

    def run(self) -> None:
        state = self._state
        if not (self._settings.considers_preemption and state.claims.usages):
            return
        lowest_rank = min(usage.claim.rank for usage in state.claims.usages.values())
        requests = [
            request
            for request in state.waiting.values()
            if (self._settings.preemption_rule or self._highest_rank(request) > lowest_rank)
            and request.is_viable()
        ]
        for usage in state.claims.usages.values() if requests else ():
            sign = usage.preempting - usage.evicting
            self._moving[usage.claim.submitter] += sign * usage.weight
        requests.sort(
            key=lambda r: (-self._highest_rank(r), state.account(r.submitter).share_key(), r.order)
        )
        for request in requests:
            self._serve(request)

    def _highest_rank(self, request: RequestState) -> float:
        whole = self._state.table.whole
        self.is_possible |= any(job.slot_rank.stability for job in request.spec.kinds)
        ranks = [job.slot_rank.by_value(whole).values[-1:] for job in request.spec.kinds]
        return max(ranks)[0] if ranks[0] else 0.0

    def _serve(self, request: RequestState) -> None:
        state, spec = self._state, request.spec
        names = {name for expr in self._settings.expressions() for _, name in expr.references}
        kinds = [
            (job.key, count, read(job.ad, names).signature) for job, count in spec.kinds.items()
        ]
        key = (request.submitter, request.suitable(), *kinds)
        if key in self._failed or not request.unserved:
            return
        if place(spec, state.claims.free, request.suitable()):
            return  # it waits for a reservation or a limit, not for room
        candidates = sorted(self._candidates(request), key=lambda candidate: candidate[:2])
        while self._left and request.unserved:
            if caps.in_the_way(state, request, self._moving):
                return
            closed = state.limits.shortage(spec).closed
            if not self._preempt_for(request, request.suitable() & ~closed, candidates):
                self._failed.add(key)
                return
            self._left -= 1

    def _candidates(self, request: RequestState) -> Iterator[_Candidate]:
        state = self._state
        self.steps += len(state.claims.usages)
        masks = {job: suitable(job, request.suitable()) for job in request.spec.kinds}
        for slot, usage in state.claims.on(request.suitable()):
            job = next((job for job, mask in masks.items() if mask & slot.bit), None)
            if job and (candidate := self._candidate(request, job, slot, usage)):
                yield candidate

    def _candidate(
        self, request: RequestState, job: CompiledJob, slot: Slot, usage: ClaimUsage
    ) -> _Candidate | None:
        if usage.preempting:
            return None
        rank = job.slot_rank.value(slot, slot.whole)
        if usage.is_leaving:
            return _Candidate(_LEAVING, 0.0, usage, slot, rank)
        if rank > usage.claim.rank and usage.request_id != request.id:
            return _Candidate(_OUTRANKED, usage.claim.rank, usage, slot, rank)
        rule, order = self._settings.preemption_rule, self._settings.preemption_rank
        if not rule or rank < usage.claim.rank or not self._is_due(request, usage):
            return None
        ads = self._claimed_ad(slot, usage), self._submitted_ad(request, job)
        if not is_true(rule.evaluate(*ads)):
            return None
        preference = -as_rank(order.evaluate(*ads)) if order else 0.0
        return _Candidate(_OUTPRIORITISED, preference, usage, slot, rank)

    def _is_due(self, request: RequestState, usage: ClaimUsage) -> bool:
        """Whether fair share would give the request's user the claim, were it free."""
        mine, theirs = request.submitter, usage.claim.submitter
        winner, loser = self._state.account(mine), self._state.account(theirs)
        if winner.priority >= loser.priority:
            return False
        lost = sum(member.weight for member in self._members(usage))
        return winner.share_key(self._moving[mine]) < loser.share_key(self._moving[theirs] - lost)

    def _preempt_for(
        self, request: RequestState, allowed: int, candidates: list[_Candidate]
    ) -> bool:
        state, claims = self._state, self._state.claims
        victims: dict[Hashable, list[_Candidate]] = defaultdict(list)
        for candidate in candidates:
            usage = candidate.usage
            if usage.evicting or candidate.kind != _OUTPRIORITISED or self._is_due(request, usage):
                victims[usage.job if usage.gang and usage.job else usage].append(candidate)
        if not victims:
            return False
        self.steps += len(candidates)
        ordered = sorted(victims.values(), key=lambda victim: not victim[0].usage.is_leaving)
        freed = [[a for c in victim for a in claims.allocations(c.usage)] for victim in ordered]
        free = claims.free.copy()
        found = place_after(request.spec, free, allowed, enumerate(freed))
        if found is None:
            return False
        last, allocations = found
        allocate(free, allocations)
        needed = []
        for position in range(last, -1, -1):  # spare those that it turns out not to need
            allocate(free, freed[position])
            if _overlaps(free, freed[position], allocations):
                release(free, freed[position])
                needed.append(ordered[position])
        if all(victim[0].usage.is_idle for victim in needed):
            return False  # they are not reused, so they go to whoever's turn it is
        awaited = [candidate.usage for victim in needed for candidate in victim]
        preemption = Preemption(state.new_claims(request, allocations), awaited)
        state.add_preemption(request, preemption)
        self._moving[request.submitter] += sum(usage.weight for usage in preemption.usages)
        for victim in needed:
            self._evict(request, victim[0])
        return True

    def _evict(self, request: RequestState, candidate: _Candidate) -> None:
        if candidate.usage.is_leaving:
            return
        cause = self._cause(request, candidate)
        self._state.ctx.log(f"Preempting claim {candidate.usage.claim.id}: {cause.message}")
        for member in self._members(candidate.usage):
            member.evicting = True
            self._moving[member.claim.submitter] -= member.weight
            self._state.ctx.send(SCHEDD, Preempt(member.claim.id, cause))

    def _cause(self, request: RequestState, candidate: _Candidate) -> Cause:
        _, _, usage, slot, rank = candidate
        winner, loser = request.submitter, usage.claim.submitter
        if candidate.kind == _OUTRANKED:
            setting = f"RANK{cited(slot.ad, 'Rank')}"
            return Cause(
                Evicted.RANK_PREEMPTION,
                f"{slot.name} ranks job {request.job} of {winner} at {rank:.10g}, above this job "
                f"of {loser} at {usage.claim.rank:.10g}: {setting} is {slot.ad.expr('Rank')}.",
                f"Remove {setting}, set NEGOTIATOR_CONSIDER_PREEMPTION = false, or let running "
                "jobs finish with MAXJOBRETIREMENTTIME.",
            )
        setting = self._settings.cited("PREEMPTION_REQUIREMENTS")
        better, worse = (self._state.account(name).priority for name in (winner, loser))
        return Cause(
            Evicted.PRIORITY_PREEMPTION,
            f"{winner} (priority {better:.2f}) displaced {loser} (priority {worse:.2f}; lower is "
            f"better) from {slot.name} for job {request.job}, as {setting} allows: "
            f"{self._settings.preemption_rule}.",
            f"Set {setting} to False, or let running jobs finish with MAXJOBRETIREMENTTIME.",
        )

    def _members(self, usage: ClaimUsage) -> list[ClaimUsage]:
        """The claims that are evicted together with this one: a gang is one victim."""
        return self._gangs[usage.job] if usage.gang and usage.job else [usage]

    @cached_property
    def _gangs(self) -> dict[str, list[ClaimUsage]]:
        gangs = defaultdict(list)
        for usage in self._state.claims.usages.values():
            if usage.gang and usage.job and not usage.preempting:
                gangs[usage.job].append(usage)
        return gangs

    @cached_property
    def _dynamic_ads(self) -> dict[str, Ad]:
        """By the id of the claim that each was made for."""
        return {str(ad.get("ClaimName")): ad for ad in self._state.dynamic_ads.values()}

    def _claimed_ad(self, slot: Slot, usage: ClaimUsage) -> ClassAd:
        claim, wall = usage.claim, self._state.ctx.wall
        account = self._state.account(claim.submitter)
        known = {
            "State": "Claimed",
            "Activity": "Busy",
            "EnteredCurrentState": int(usage.started),
            "EnteredCurrentActivity": int(usage.started),
            "JobStart": int(usage.started),
            "RemoteUser": claim.submitter,
            **claim.resources,
        }
        current = {
            "CurrentRank": claim.rank,
            "TotalJobRunTime": int(wall - usage.started),
            "NiceUser": claim.submitter.startswith(NICE_PREFIX),
            "RemoteGroup": self._settings.group(claim.submitter),
            "RemoteUserPrio": account.priority,
            "RemoteUserResourcesInUse": account.usage,
        }
        if not slot.partitionable and slot.ad.get("ClaimName") == claim.id:
            known = {}
        return ClassAd(known | self._dynamic_ads.get(claim.id, {}) | current, slot.ad)

    def _submitted_ad(self, request: RequestState, job: CompiledJob) -> ClassAd:
        account = self._state.account(request.submitter)
        about = {
            "SubmitterGroup": self._settings.group(request.submitter),
            "SubmitterUserPrio": account.priority,
            "SubmittorPrio": account.priority,  # the spelling of older configurations
            "SubmitterUserResourcesInUse": account.usage,
        }
        return ClassAd(about, job.ad)


def _overlaps(free: FreeResources, victim: list[Allocation], wanted: list[Allocation]) -> bool:
    """Whether a slot that both use is now short of something that is wanted."""
    used = {slot for slot, _ in victim}
    shared = ((free.amounts[slot.index], charge) for slot, charge in wanted if slot in used)
    return any(amounts[name] < 0 for amounts, charge in shared for name in charge)
