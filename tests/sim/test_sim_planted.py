"""A checker that cannot fail proves nothing: each of these faults must be caught, by its effect."""

import msgspec
import pytest

from minipool.daemons.negotiator.cycle import Cycle
from minipool.daemons.negotiator.leads import Leads
from minipool.daemons.schedd import core
from minipool.daemons.schedd.handlers import checkpoints, machines, runs
from minipool.daemons.schedd.model.actions import SaveCluster
from minipool.daemons.schedd.storage.effects import Effects
from minipool.daemons.schedd.storage.log_writer import LogWriter
from minipool.daemons.startd.core import Startd
from minipool.daemons.startd.layout import SlotLayout
from minipool.daemons.startd.run import Run
from minipool.daemons.startd.slots import Slots
from minipool.protocol.execution import ForgetRun, Hello, RunEnded
from minipool.protocol.negotiation import ClaimEnded
from tests.sim.scenario import run_seed

MAX_SEEDS = 1000


def acknowledge_before_the_commit(patch):
    perform = Effects.perform

    def put_off_submits(self, actions):
        late, self.late = getattr(self, "late", []), [a for a in actions if type(a) is SaveCluster]
        perform(self, late + [action for action in actions if type(action) is not SaveCluster])

    patch.setattr(Effects, "perform", put_off_submits)
    return "not on the disk"


def accept_a_stale_attempt(patch):
    on_report = runs.on_report

    def ignore_the_attempt_number(state, machine, report):
        for where, live in list(state.runs.items()):
            for run in live:
                if (
                    type(report) is RunEnded
                    and run._replace(attempt=report.run.attempt) == report.run
                ):
                    state.ctx.send(f"startd:{machine}", ForgetRun(report.run))
                    return on_report(state, where, msgspec.structs.replace(report, run=run))
        return on_report(state, machine, report)

    patch.setitem(core._MESSAGES._table, RunEnded, ignore_the_attempt_number)
    return " lives"


def give_up_before_the_lease_ends(patch):
    patch.setattr(machines, "CLOCK_RATE_MARGIN", 0.0)
    patch.setattr(machines, "KILL_MARGIN_SECONDS", 0.0)
    return " lives"


def count_a_checkpoint_that_lacks_a_part(patch):
    settle = checkpoints.settle_if_ready

    def with_one_part(state, job, attempt):
        part = next((run.stored for run in attempt.runs if run.stored), None)
        for run in attempt.runs:
            run.stored = run.stored or part
        settle(state, job, attempt)

    patch.setattr(checkpoints, "settle_if_ready", with_one_part)
    return "counts, but holds"


def write_events_again_after_a_crash(patch):
    patch.setattr(LogWriter, "_missing_part", lambda self, entry: entry.text)
    return "repeated, torn"


def forget_a_result_before_it_is_acknowledged(patch):
    end = Run._end

    def end_and_forget(run):
        end(run)
        run.ctx.after(0, lambda: run.id in run.node.runs.all and run.node.runs.forget(run))

    def start(self, *arguments, make=Startd.__init__):
        make(self, *arguments)
        self.node.runs = self.runs

    patch.setattr(Run, "_end", end_and_forget)
    patch.setattr(Startd, "__init__", start)
    return "run again for no reason"


def forget_claims_in_a_restart(patch):
    on_hello = machines.on_hello

    def hide_claims(state, machine, hello):
        for claim in state.claims.on(machine):
            state.ctx.send("negotiator", ClaimEnded(claim.id))
        on_hello(state, machine, hello)

    patch.setitem(core._MESSAGES._table, Hello, hide_claims)
    patch.setattr(SlotLayout, "account", lambda *_: None)
    patch.setattr(Slots, "validate", lambda _: None)
    return "overcommitted"


@pytest.mark.parametrize(
    "plant",
    [
        acknowledge_before_the_commit,
        accept_a_stale_attempt,
        give_up_before_the_lease_ends,
        count_a_checkpoint_that_lacks_a_part,
        write_events_again_after_a_crash,
        forget_a_result_before_it_is_acknowledged,
        forget_claims_in_a_restart,
    ],
)
def test_a_planted_fault_is_caught(plant, monkeypatch):
    symptom = plant(monkeypatch)
    failures = (run_seed(seed) for seed in range(MAX_SEEDS))
    caught = next((each for each in failures if symptom in (each.failure or "")), None)
    assert caught is not None
    print(f"Seed {caught.seed}: {caught.failure}")
    monkeypatch.undo()
    assert run_seed(caught.seed).failure is None


@pytest.mark.parametrize(
    ("owner", "method", "value", "symptom"),
    [(Leads, "key", 0.0, "equal users have had"), (Cycle, "reserve", None, "has waited")],
)
def test_a_planted_unfairness_is_caught(owner, method, value, symptom, monkeypatch):
    monkeypatch.setattr(owner, method, lambda *_: value)
    assert any(symptom in (run_seed(seed, shares=True).failure or "") for seed in range(50))
