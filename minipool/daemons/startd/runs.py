"""All of a node's runs that the schedd has not yet forgotten, and the messages about each."""

from minipool.daemons.startd import policy
from minipool.daemons.startd.gpus.meter import GpuMeter
from minipool.daemons.startd.host import RemoveNotes, SweepNotes
from minipool.daemons.startd.launch import client_at
from minipool.daemons.startd.node import Node
from minipool.daemons.startd.record import from_memo, to_memo
from minipool.daemons.startd.run import Run
from minipool.daemons.startd.slots import Slots
from minipool.protocol import execution, starter, transfer
from minipool.protocol.claims import Cause
from minipool.protocol.codes import Evicted
from minipool.protocol.ids import SCHEDD, RunId
from minipool.protocol.message import Answer
from minipool.runtime.core.context import Timer

TICK_SECONDS = 0.5


class Runs:
    def __init__(self, node: Node, slots: Slots) -> None:
        self._node = node
        self._ctx = node.ctx
        self._slots = slots
        self.all: dict[RunId, Run] = {}
        self.gpu_meter = GpuMeter(node)
        self._unwanted: list[Run] = []  # to forget as soon as they have ended
        self._orphans: list[Run] = []  # of a starter whose link has closed
        self._questions: dict[int, bool] = {}  # those yet to be answered, and whether by the mover
        self._tick: Timer | None = None
        self._renewed_from = 0.0

    def live(self) -> list[Run]:
        return [run for run in self.all.values() if run.record.phase != "ended"]

    def activate(self, order: execution.Activate) -> None:
        if order.run not in self.all and (refusal := self._start(order)):
            self._ctx.log(f"Refused job {order.run}: {refusal}")
            is_open, usage = order.claim in self._slots.claims, execution.Usage()
            self._node.tell_schedd(
                execution.RunEnded(order.run, None, usage, is_open, refusal=refusal)
            )

    def forget(self, run: Run) -> None:
        if run.record.phase == "ended":
            del self.all[run.id]
            self._node.changed_records.pop(run.id, None)
            self._ctx.act(starter.Forget(run.id))
            if run.record.order.sandbox:
                self._ctx.act(RemoveNotes(run.id))
        elif run not in self._unwanted:
            self._unwanted.append(run)
            run.stopper.stop("kill", policy.STOPPED, 0)

    def ask(self, question: execution.PeekOutput) -> None:
        run = self.all.get(question.run)
        if run is None or run.record.phase == "ended" or not run.record.has_begun:
            self._node.tell_schedd(question.answer(None))
        else:
            self._questions[question.question] = True
            self._ctx.act(transfer.Ask(run.site, question))

    def ask_starter(self, question: starter.RunQuestion) -> None:
        """Passes on a question of the schedd's, and later its answer."""
        self._questions[question.question] = False
        self._ctx.act(question)

    def open_session(self, order: execution.OpenSession) -> None:
        client = client_at(self._node.host, order.token, order.socket, order.streams)
        if not client.direct and (run := self.all.get(order.run)):
            run.need_bridge()
        self.ask_starter(
            starter.StartSession(order.question, order.run, client, order.command, order.variables)
        )

    def on_answer(self, answer: Answer) -> None:
        if answer.question in self._questions:
            del self._questions[answer.question]
            self._node.tell_schedd(answer)

    def on_schedd_lost(self) -> None:
        self._questions.clear()
        self._renew()

    def on_mover_lost(self) -> None:
        for question in [number for number, is_movers in self._questions.items() if is_movers]:
            self.on_answer(Answer(question))
        for run in self.live():
            run.staging.repeat()

    def on_starter_lost(self) -> None:
        """Stops every run. They end only once a starter says that their processes are dead."""
        self._orphans = self.live()
        for run in self._orphans:
            run.stopper.stop("kill", self._node_failure(), 0)

    def on_attached(self, attached: starter.Attached) -> None:
        kept = dict(attached.runs)
        orphans, self._orphans = self._orphans, []
        for run in orphans:
            if run.id in kept:
                self._ctx.act(starter.Kill(run.id))
            else:
                run.stopper.on_starter_lost(self._node_failure())
        records = []
        for run_id, memo in kept.items():
            if run_id not in self.all:
                if record := from_memo(memo):
                    records.append(record)
                else:
                    self._ctx.log(f"Killed job {run_id}: another release of minipool started it")
                    self._ctx.act(starter.Forget(run_id))
        # A claim's earlier runs have ended, so its latest must be adopted last.
        for record in sorted(records, key=lambda record: record.since):
            grant = record.grant
            claim = self._slots.claims.get(grant.claim.id) or self._slots.admit(grant)
            run = self.all[record.order.run] = claim.adopt(record)
            run.resume()
            claim.show_activity(f"job {run.id} was found again")
            self._keep_ticking()
        self._ctx.act(SweepNotes(list(self.all)))

    def settle(self) -> None:
        for run in [run for run in self._unwanted if run.record.phase == "ended"]:
            self._unwanted.remove(run)
            if self.all.get(run.id) is run:
                self.forget(run)
        if changed := self._node.changed_records:
            for run_id, record in changed.items():
                self._ctx.act(starter.SetMemo(run_id, to_memo(record)))
            changed.clear()

    def validate(self) -> None:
        on_claims = [claim.run for claim in self._slots.claims.values() if claim.run]
        assert all(self.all[run.id] is run and run.record.phase != "ended" for run in on_claims)
        assert all(run in on_claims or run.claim.closing for run in self.live())

    def _start(self, order: execution.Activate) -> str | None:
        """Starts a run, or says why not. A claim whose slot turns its job down is closed."""
        claim = self._slots.claims.get(order.claim)
        if claim is None or claim.run:
            return "the claim is in use" if claim else "the claim has ended"
        outcome = claim.activate(order, self._slots.layout.slots.get(claim.grant.claim.slot))
        if isinstance(outcome, str):
            claim.close(outcome)
            return outcome
        self.all[order.run] = outcome
        self._keep_ticking()
        return None

    def _keep_ticking(self) -> None:
        if self._tick is None:
            self._tick = self._ctx.after(TICK_SECONDS, self._on_tick)

    def _on_tick(self) -> None:
        self._tick = None
        if live := self.live():
            self._keep_ticking()
            self._renew()
            self.gpu_meter.tick(live)
            for run in live:
                run.checkpointer.tick()

    def _renew(self) -> None:
        confirmed = self._ctx.confirmed.get(SCHEDD, self._renewed_from)
        if confirmed > self._renewed_from and (live := self.live()):
            self._renewed_from = confirmed
            leases = [(run.id, confirmed + run.record.order.lease) for run in live]
            self._ctx.act(starter.Renew(leases))

    def _node_failure(self) -> Cause:
        machine = self._node.machine
        return Cause(
            Evicted.NODE_FAILED,
            f"The starter of {machine} died, and the job's processes with it.",
            f"See log/starter-{machine}.log in that host's pool home.",
        )
