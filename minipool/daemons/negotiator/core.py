"""The negotiator's core. Events only mark it dirty; `settle` runs one cycle for all of them.

Matching happens in the very turn of a change. The follow-up (preemption, claim reuse, idle reasons)
looks at every claim and request, so in a large pool it runs less often.
"""

import math
from typing import Never

from minipool.daemons.negotiator import running_limit
from minipool.daemons.negotiator.accounts import SaveAccounts, SavedAccount
from minipool.daemons.negotiator.claims import ClaimUsage
from minipool.daemons.negotiator.cycle import Cycle
from minipool.daemons.negotiator.follow_up import follow_up
from minipool.daemons.negotiator.questions import answer
from minipool.daemons.negotiator.request_state import RequestState
from minipool.daemons.negotiator.settings import Settings
from minipool.daemons.negotiator.state import State
from minipool.daemons.negotiator.survey import survey
from minipool.languages.config import Config
from minipool.protocol import negotiation as wire
from minipool.protocol.ads import Advertise, FromCollector, Invalidate
from minipool.protocol.ids import COLLECTOR, SCHEDD
from minipool.protocol.message import Synced
from minipool.protocol.survey import Survey
from minipool.runtime.core.advert import Identity, daemon_ad
from minipool.runtime.core.base import Core, Reconfigured, Shutdown
from minipool.runtime.core.context import Context, Timer

MIN_FOLLOW_UP_GAP = 0.01
FOLLOW_UP_GAP_PER_STEP = 50e-6  # about ten times what a claim or request costs there
FOLLOW_UP_GAP_PER_SECOND = 30  # that its turn took, where short jobs each need a match
LONGEST_REST_SECONDS = 0.05
SAVE_AFTER_CHANGE_SECONDS = 1.0
SAVE_WHILE_BUSY_SECONDS = 10.0

Question = wire.Explain | wire.ExplainMachine | wire.Priorities | Survey


class Negotiator(Core[SaveAccounts, Never, FromCollector | wire.ToNegotiator, Never]):
    accepts = {COLLECTOR: FromCollector, SCHEDD: wire.ToNegotiator}

    def __init__(
        self,
        ctx: Context[SaveAccounts],
        identity: Identity,
        config: Config,
        saved: dict[str, SavedAccount],
    ) -> None:
        super().__init__(ctx)
        self.state = State(ctx, Settings(config), saved)
        self._ad = daemon_ad("Negotiator", identity.machine, identity, ctx.wall, config.stamp)
        self._synced: set[str] = set()
        self._unconfirmed: set[str] = set()  # slots known only from an earlier link
        self._questions: list[Question] = []
        self._significant: list[str] | None = None
        self._significant_as_of: object = None
        self._rechecked_as_of = 0
        self._dirty = False
        self._follow_up_owed = False
        self._follow_up_from = -math.inf
        self._alarms: dict[str, tuple[float, Timer]] = {}

    def on_connect(self, peer: str) -> None:
        if peer == COLLECTOR:
            self._unconfirmed = {*self.state.table.by_name, *self.state.dynamic_ads}
            self.ctx.send(COLLECTOR, Advertise(self._ad))
        else:
            self._significant = self._significant_as_of = None

    def on_disconnect(self, peer: str) -> None:
        self._synced.discard(peer)
        if peer == SCHEDD:
            self._questions.clear()
            self.state.forget_schedd()

    def on_message(self, peer: str, message: FromCollector | wire.ToNegotiator) -> None:
        if isinstance(message, Synced):
            self._synced.add(peer)
            self._dirty = True
            for name in sorted(self._unconfirmed) if peer == COLLECTOR else ():
                self.state.remove_slot(name)
        elif isinstance(message, Advertise):
            if message.ad.get("MyType") == "Machine":
                self._unconfirmed.discard(message.ad["Name"])
                self._dirty |= self.state.put_slot(message.ad)
        elif isinstance(message, Invalidate):
            self._dirty |= message.my_type == "Machine" and self.state.remove_slot(message.name)
        else:
            self._dirty = True
            self._from_schedd(message)

    def on_event(self, event: Reconfigured | Shutdown) -> None:
        if isinstance(event, Shutdown):
            self._save()
            self.ctx.finished = True
            return
        self.state.configure(Settings(event.config))
        self._ad = {**self._ad, "ConfigStamp": event.config.stamp}
        self.ctx.send(COLLECTOR, Advertise(self._ad))
        self._dirty = True

    def on_clock_jump(self, stepped: float, slept: float) -> None:
        self.state.accounts.skip(stepped + slept)
        for usage in self.state.claims.usages.values():
            usage.started += stepped + slept

    def settle(self) -> None:
        if self.ctx.finished:
            return
        if len(self._synced) == len(self.accepts):
            if self._dirty or (self._follow_up_owed and self.ctx.now >= self._follow_up_from):
                self._negotiate()
            if self._follow_up_owed:
                self._alarm("follow_up", self._follow_up_from - self.ctx.now)
        if self.state.accounts.is_unsaved:
            self._alarm("save", SAVE_AFTER_CHANGE_SECONDS)

    def validate(self) -> None:
        self.state.validate()

    def _from_schedd(self, message: wire.ToNegotiator) -> None:
        state = self.state
        match message:
            case wire.ResourceRequest():
                if known := state.requests.get(message.id):
                    state.withdraw(known)
                site = state.settings.site
                state.requests[message.id] = RequestState(message, state.columns, site)
            case wire.RequestCount() if request := state.requests.get(message.request_id):
                request.update(message)
                state.enqueue(request)
            case wire.Withdraw() if request := state.requests.get(message.request_id):
                state.withdraw(request)
            case wire.ClaimEnded() if usage := state.claims.usages.get(message.claim):
                state.claims.remove(usage)
                state.claims.note_gang_ending(usage)
                if message.refusal is not None:
                    self._back_off(usage, message.refusal)
            case wire.ClaimBusy() if usage := state.claims.usages.get(message.claim):
                usage.job, usage.gang = message.job, message.gang
                usage.started = message.started
                usage.predicted, usage.stated = message.predicted, message.stated
            case wire.ClaimExists(claim) if claim.resources and claim.id not in state.claims.usages:
                amounts = {name.lower(): amount for name, amount in claim.resources.items()}
                state.claims.add(ClaimUsage(claim, amounts, self.ctx.wall))
            case wire.NodeUp(machine) | wire.NodeDown(machine):
                state.table.set_linked(machine, isinstance(message, wire.NodeUp))
            case wire.Explain() | wire.ExplainMachine() | wire.Priorities() | Survey():
                self._questions.append(message)
            case wire.RequestCount() | wire.Withdraw() | wire.ClaimEnded() | wire.ClaimBusy():
                pass  # about something that has gone
            case wire.ClaimExists() | Synced():
                pass  # nothing new

    def _back_off(self, usage: ClaimUsage, reason: str) -> None:
        state, slot = self.state, usage.claim.slot
        request = None if usage.request_id is None else state.requests.get(usage.request_id)
        if request is None or slot in request.refusing:
            return
        self.ctx.log(f"{slot} refused job {request.job}: {reason}")

        def offer_again() -> None:
            request.refusing.discard(slot)
            if request.id in state.unmatchable and state.requests[request.id] is request:
                state.enqueue(request)
            self._dirty = True

        self.ctx.after(request.refused(slot, reason, self.ctx.now), offer_again)

    def _negotiate(self) -> None:
        state = self.state
        self._dirty = False
        state.columns.tick()
        self._recheck_unmatchable()
        self._send_significant()
        running_limit.evict_excess(state)
        is_due = self.ctx.now >= self._follow_up_from
        # With no CPU idle nothing can start, and a cycle would only renew the reservation.
        thorough = is_due or bool(self._questions)
        if thorough or state.preempting or state.claims.free.cpus:
            cycle = Cycle(state, thorough).run()
            if is_due and (state.waiting or state.limits.used):
                self._follow_up(cycle)
            questions, self._questions = self._questions, []
            for question in questions:
                self._answer(question, cycle)
        self._follow_up_owed = not is_due and bool(state.waiting or state.limits.used)

    def _recheck_unmatchable(self) -> None:
        state = self.state
        if self._rechecked_as_of != state.table.changes.position:
            self._rechecked_as_of = state.table.changes.position
            for request in list(state.unmatchable.values()):
                if request.is_viable() or request.spec.is_timed or not request.spec.is_plain:
                    state.enqueue(request)

    def _follow_up(self, cycle: Cycle) -> None:
        steps, again_in = follow_up(self.state, cycle)
        rest = min(FOLLOW_UP_GAP_PER_SECOND * self.ctx.elapsed(), LONGEST_REST_SECONDS)
        gap = max(MIN_FOLLOW_UP_GAP, steps * FOLLOW_UP_GAP_PER_STEP, rest)
        self._follow_up_from = self.ctx.now + gap
        if again_in is not None:
            self._alarm("cycle", again_in)

    def _send_significant(self) -> None:
        state, table = self.state, self.state.table
        for name in {"requirements", "rank", "dedicatedscheduler"} & table.defined:
            table.index(name)
        as_of = (table.epoch, len(table.indexes), state.settings)
        if as_of == self._significant_as_of:
            return
        self._significant_as_of = as_of
        names = {"requiregpus", "scheduler"}
        for expr in state.settings.expressions():
            names.update(name for scope, name in expr.references if scope != "my")
        for index in table.indexes.values():
            names |= index.job_names
        if sorted(names) != self._significant:
            self._significant = sorted(names)
            self.ctx.send(SCHEDD, wire.SignificantAttributes(self._significant))

    def _answer(self, question: Question, cycle: Cycle) -> None:
        if isinstance(question, Survey):
            self.ctx.send(SCHEDD, survey(self.state, question))
            return
        self.ctx.send(SCHEDD, reply := answer(self.state, cycle, question))
        if not isinstance(question, wire.Priorities) or reply.error:
            return
        if question.changes:
            self._save()
            self._alarm("cycle", 0.0)

    def _alarm(self, purpose: str, seconds: float) -> None:
        """Sets the timer for a purpose, unless it is already set to ring sooner."""
        due = self.ctx.now + seconds
        if (known := self._alarms.get(purpose)) and known[1].pending:
            if known[0] <= due:
                return
            known[1].cancel()
        ring = self._save if purpose == "save" else self._mark_dirty
        self._alarms[purpose] = due, self.ctx.after(seconds, ring)

    def _mark_dirty(self) -> None:
        self._dirty = True

    def _save(self) -> None:
        self.ctx.act(self.state.accounts.snapshot(self.ctx.wall))
        if self.state.claims.usages:
            self._alarm("save", SAVE_WHILE_BUSY_SECONDS)
