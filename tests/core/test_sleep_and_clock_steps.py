"""Time asleep, and a clock that is set, count neither against a job's limits nor as usage."""

import pytest

from minipool.protocol import execution
from minipool.protocol.codes import Hold, Status
from minipool.runtime.core.driver import Driver
from tests.negotiator import rig as negotiator
from tests.schedd.rig import Rig
from tests.startd.bench import Bench

NIGHT = 30_000
LIMITS = {"execute": Hold.EXECUTE_DURATION, "job": Hold.JOB_DURATION}


class JumpingRig(Rig):
    offset = 0

    def jump(self, stepped=0, slept=0):
        self.offset += stepped + slept
        driver = Driver(self.core, "schedd")
        driver.advance(self.now, self.ctx.wall + stepped + slept, self.ctx.asleep + slept)
        self.turn()

    def turn(self):
        self.ctx.wall = 1e9 + self.now + self.offset
        super().turn()

    def join(self, runs=(), *reports):
        self.hear("far", execution.Hello("10.0.0.2", "far.joined", False, list(runs)), *reports)


def assert_held_after_100_more_seconds(rig, limit):
    rig.advance(90)
    [ad] = rig.ads()
    assert ad["JobStatus"] == Status.RUNNING
    assert ad["RemoteWallClockTime"] == pytest.approx(590)
    rig.advance(20)
    assert rig.ads()[0]["HoldReasonCode"] == LIMITS[limit]


def started(limit, machine):
    rig = JumpingRig(config="PERIODIC_EXPR_INTERVAL = 5")
    rig.join()
    rig.submit(f"allowed_{limit}_duration = 600\njob_lease_duration = {2 * NIGHT}\nqueue")
    [activation] = rig.start(machine)
    rig.advance(500)
    return rig, activation.run


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("jump", [{"slept": NIGHT}, {"stepped": NIGHT}, {"stepped": -NIGHT}])
def test_the_head_sleeps_or_its_clock_is_set(limit, jump):
    rig, run = started(limit, "a")
    rig.jump(**jump)
    rig.restart()
    rig.link("a", [(run, None)])
    assert_held_after_100_more_seconds(rig, limit)


def test_a_joined_node_runs_on_while_the_head_sleeps():
    rig, _ = started("execute", "far")
    rig.jump(stepped=NIGHT, slept=50)
    assert rig.ads()[0]["RemoteWallClockTime"] == pytest.approx(550)


@pytest.mark.parametrize("limit", LIMITS)
def test_a_joined_node_sleeps(limit):
    rig, run = started(limit, "far")
    rig.unlink("far")
    rig.advance(1000)
    report = execution.RunUsage(run, execution.Usage(asleep_seconds=1000))
    rig.join([(run, None)], report, report)
    assert_held_after_100_more_seconds(rig, limit)


def test_a_joined_node_reports_its_sleep_as_soon_as_it_is_back():
    node = Bench()
    node.core.node.host = node.core.node.host._replace(submit_side=False)
    node.ctx.asleep = 70.0
    node.start()
    node.link(False)
    node.ctx.asleep = 100.2
    node.link(True)
    assert node.one(execution.RunUsage).usage.asleep_seconds == 30


def test_sleep_is_not_charged_to_fair_share():
    rig = negotiator.Rig([negotiator.slot_ad("a")])
    rig.submit(seconds=10 * NIGHT)
    rig.run(100)
    Driver(rig.core, "negotiator").advance(rig.ctx.now, rig.ctx.wall + NIGHT, NIGHT)
    assert rig.core.state.account("ann@localhost").accumulated == pytest.approx(100)
