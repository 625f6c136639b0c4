from signal import SIGTERM

import pytest

from minipool.protocol.claims import Cause
from minipool.protocol.execution import (
    ClaimClosed,
    ClaimGranted,
    DrainMachine,
    RunEnded,
    RunEvicting,
    RunSuspended,
    StopRun,
    SuspendRun,
    Usage,
)
from minipool.protocol.message import Answer
from minipool.protocol.starter import Kill, Measured, Signal, Suspend
from tests.startd.bench import Bench

DRAIN = DrainMachine(7, True, Cause("drained", "node was drained."))
UNDRAIN = DrainMachine(8, False, Cause("drained", ""))
WORKER = """
DedicatedScheduler = "DedicatedScheduler@head"
START = Scheduler =?= $(DedicatedScheduler)
IS_OWNER = START =?= False
"""


def type_for(node, seconds):
    for _ in range(seconds // 5):
        node.typed_at = node.ctx.wall
        node.wait(5)


def test_the_default_policy_evicts_nothing():
    node = Bench()
    node.start()
    node.load = 50
    type_for(node, 600)
    assert node.state() == "Claimed/Busy"
    assert not node.take(Signal | Kill | Suspend)


def test_owner_does_not_block_a_job_that_start_admits():
    node = Bench(WORKER)
    assert node.state("slot1@node") == "Owner/Idle"
    assert "Scheduler = undefined" in node.claim().reason
    gang = {"Scheduler": "DedicatedScheduler@head"}
    assert isinstance(node.claim(job=gang), ClaimGranted)
    node.wait(30)  # as when the rest of its gang is slow to gather
    node.spawned(node.activate(**gang))
    node.wait(30)
    assert node.state() == "Claimed/Busy" and not node.take(ClaimClosed | RunEnded)


def test_is_owner_follows_the_keyboard_and_ends_an_idle_claim():
    node = Bench("use POLICY : Desktop")
    assert node.state("slot1@node") == "Unclaimed/Idle"
    node.claim()
    type_for(node, 5)
    assert "IS_OWNER" in node.one(ClaimClosed).reason
    assert node.state("slot1@node") == "Owner/Idle"
    node.wait(901)
    assert node.state("slot1@node") == "Unclaimed/Idle"


def test_the_desktop_policy_suspends_continues_and_at_last_evicts():
    node = Bench("use POLICY : Desktop")
    run = node.start()
    type_for(node, 5)
    assert node.state() == "Claimed/Suspended" and node.one(Suspend).suspended
    assert "SUSPEND = " in (cause := node.one(RunSuspended).cause).message
    assert "(pool.conf:1) is true, with KeyboardIdle = 5" in cause.message
    assert "It goes on when CONTINUE at pool.conf:1 is true" in cause.fix
    node.wait(305)
    assert node.state() == "Claimed/Busy" and node.one(RunSuspended).cause is None
    node.take(Suspend)
    type_for(node, 615)
    assert node.state() == "Preempting/Vacating"
    assert [order.suspended for order in node.take(Suspend)] == [True, False]
    assert node.signals[run] == [SIGTERM]
    node.end(run, signal=SIGTERM)
    ended = node.one(RunEnded)
    assert ended.evicted == node.one(RunEvicting).cause and not ended.claim_open
    assert ended.evicted.code == "policy_preempt" and "pool.conf:1" in ended.evicted.fix
    assert 'Activity = "Suspended", time() - EnteredCurrentActivity = 60' in ended.evicted.message
    assert [line.split(": ")[1] for line in node.lines if line.startswith("slot1_1")][3:] == [
        "Claimed/Busy -> Claimed/Suspended",
        "Claimed/Suspended -> Claimed/Busy",
        "Claimed/Busy -> Claimed/Suspended",
        "Claimed/Suspended -> Preempting/Vacating",
        "Preempting/Vacating -> Unclaimed/Idle",
    ]


def test_only_the_load_of_others_makes_the_machine_busy():
    node = Bench("PREEMPT = LoadAvg - CondorLoadAvg > 0.5")
    run = node.start()
    for second in range(1, 300):
        node.load = 2 * (1 - 2.718 ** (-second / 60))
        node.report(Measured(run, Usage(user_seconds=2.0 * second)))
        node.wait(1)
    assert node.slots["slot1_1@node"]["CondorLoadAvg"] == pytest.approx(2, abs=0.05)
    assert not node.signals[run]
    node.load = 3
    node.wait(5)
    assert "LoadAvg - CondorLoadAvg = 1." in node.one(RunEvicting).cause.message


def test_startd_attrs_override_what_is_measured():
    node = Bench("KeyboardIdle = 175\nSTARTD_ATTRS = KeyboardIdle")
    node.wait(100)
    assert node.slots["slot1@node"]["KeyboardIdle"] == 175


@pytest.mark.parametrize(
    ("job", "signal_at", "kill_at"),
    [
        ({}, 80, 100),
        ({"MaxJobRetirementTime": 50}, 30, 50),
        ({"MaxJobRetirementTime": 500}, 80, 100),
        ({"JobMaxVacateTime": 10}, 90, 100),
        ({"JobMaxVacateTime": 60}, 40, 100),
        ({"JobMaxVacateTime": 999}, 5, 100),
    ],
)
def test_retirement_and_vacate_times(job, signal_at, kill_at):
    node = Bench("PREEMPT = True\nMAXJOBRETIREMENTTIME = 100\nMachineMaxVacateTime = 20")
    run = node.start(**job)
    node.wait(signal_at - 0.5)
    assert not node.signals[run]
    node.wait(1)
    assert node.signals[run] == [SIGTERM]
    node.wait(kill_at - signal_at - 1)
    assert not node.take(Kill)
    node.wait(1)
    assert node.take(Kill) and node.state() == "Preempting/Killing"


def test_time_suspended_is_not_retirement_time():
    node = Bench("MAXJOBRETIREMENTTIME = 100\nMachineMaxVacateTime = 0")
    run = node.start()
    node.tell(StopRun(run, "preempt", Cause("rank_preemption", "Outranked.")))
    assert node.state() == "Claimed/Retiring"
    node.tell(SuspendRun(run, True))
    node.wait(500)
    node.tell(SuspendRun(run, False))
    node.wait(99)
    assert not node.take(Kill)
    node.wait(2)
    node.end(run, signal=9, stopped="kill")
    assert node.take(Kill) and node.one(RunEnded).evicted.code == "rank_preemption"


def test_a_job_that_finishes_in_its_retirement_is_not_evicted():
    node = Bench("PREEMPT = True\nMAXJOBRETIREMENTTIME = 9999")
    run = node.start()
    node.wait(60)
    node.end(run)
    ended = node.one(RunEnded)
    assert ended.evicted is None and not ended.claim_open


def test_want_vacate_false_skips_the_soft_signal():
    node = Bench("PREEMPT = True\nWANT_VACATE = False")
    run = node.start()
    node.wait(5)
    assert node.take(Kill) and not node.signals[run]


def test_kill_cuts_a_vacate_short():
    node = Bench("PREEMPT = True\nKILL = $(ActivityTimer) > 12")
    node.start()
    node.wait(16)
    assert not node.take(Kill)
    node.wait(5)
    assert node.take(Kill) and "KILL = " in node.lines[-1]


def test_undefined_expressions_change_nothing():
    node = Bench("WANT_SUSPEND = Nope\nSUSPEND = True\nPREEMPT = Nope > 1\nIS_OWNER = Nope")
    node.start()
    node.wait(60)
    assert (node.state(), node.state("slot1@node")) == ("Claimed/Busy", "Unclaimed/Idle")


def test_the_vanilla_form_replaces_an_expression_for_vanilla_jobs():
    node = Bench("PREEMPT = False\nPREEMPT_VANILLA = True")
    vanilla, parallel = node.start("c"), node.start("d", JobUniverse=11)
    node.wait(5)
    assert node.signals[vanilla] and not node.signals[parallel]


def test_want_hold_turns_an_eviction_into_a_hold():
    node = Bench("use POLICY : Hold_If_Memory_Exceeded")
    run = node.start(RequestMemoryDefaulted=True)
    node.report(Measured(run, Usage(memory_kb=300 * 1024)))
    node.wait(5)
    node.end(run, signal=SIGTERM)
    ended = node.one(RunEnded)
    assert (ended.fault.code, ended.fault.subcode, ended.evicted) == (21, 102, None)
    assert ended.fault.message == "the job used more memory than its slot has"


def test_a_job_stays_suspended_while_either_party_wants_it():
    node = Bench("WANT_SUSPEND = True\nSUSPEND = KeyboardIdle < 10\nCONTINUE = !SUSPEND")
    run = node.start()
    type_for(node, 5)
    node.tell(SuspendRun(run, True))
    node.wait(30)
    assert node.state() == "Claimed/Suspended"
    node.tell(SuspendRun(run, False))
    assert [order.suspended for order in node.take(Suspend)] == [True, False]


def test_a_drain_vacates_jobs_and_outlives_the_startd():
    node = Bench()
    run = node.start()
    node.claim("idle")
    node.tell(DRAIN)
    assert node.one(Answer).question == 7 and node.one(ClaimClosed).claim == "idle"
    assert node.state("slot1@node") == "Drained/Retiring"
    node.restart()
    assert node.state("slot1@node") == "Drained/Retiring"
    node.end(run, signal=SIGTERM)
    assert node.one(RunEnded).evicted.code == "drained"
    node.restart()
    assert node.state("slot1@node") == "Drained/Idle" and node.slots["slot1@node"]["Draining"]
    assert node.claim().reason == "node was drained."
    node.tell(UNDRAIN)
    assert isinstance(node.claim("d"), ClaimGranted)


def test_calling_off_a_drain_calls_off_its_retirements():
    node = Bench("MAXJOBRETIREMENTTIME = 1000")
    run = node.start()
    node.tell(DRAIN)
    assert node.state() == "Claimed/Retiring"
    node.tell(UNDRAIN)
    node.wait(2000)
    assert node.state() == "Claimed/Busy" and not node.signals[run]


def test_a_new_policy_applies_to_running_jobs():
    node = Bench()
    run = node.start()
    node.reconfigure("\nPREEMPT = TARGET.RequestMemory < 200")
    assert node.signals[run] == [SIGTERM]
    assert "(pool.conf:2) is true, with TARGET.RequestMemory = 128" in str(node.one(RunEvicting))
