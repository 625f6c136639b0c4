"""The master backs off from a failing child, and stops the job holders first."""

from minipool.daemons.master.core import Exited, Master, Signal, Start
from minipool.languages.config.loading import config_from_text
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.base import Shutdown
from minipool.runtime.core.context import Context
from minipool.runtime.core.driver import Driver


def master():
    daemons = ["schedd", "collector", "startd-a"]
    driver = Driver(
        Master(Context("m"), config_from_text(""), Identity("h", 1), daemons), "master:h"
    )
    assert turn(driver) == [Start(daemon) for daemon in daemons]
    return driver


def turn(driver, *events, after=0.0):
    driver.advance(driver.ctx.now + after, 0)
    for event in events:
        driver.event(event)
    actions = driver.finish_turn()
    driver.core.validate()
    return [action for action in actions if isinstance(action, Start | Signal)]


def test_a_child_that_keeps_failing_waits_longer_but_a_killed_one_does_not():
    driver = master()
    for wait in (0.05, 0.1, 0.2):
        assert turn(driver, Exited("schedd", 1)) == turn(driver, after=0.9 * wait) == []
        assert turn(driver, after=0.2 * wait) == [Start("schedd")]
    assert turn(driver, Exited("schedd", -9)) == [Start("schedd")]


def test_shutdown_order_and_its_bound():
    driver = master()
    assert turn(driver, Shutdown()) == [Signal("schedd", "SIGTERM"), Signal("startd-a", "SIGTERM")]
    assert turn(driver, Exited("schedd", 0)) == []
    assert Signal("startd-a", "SIGKILL") in turn(driver, after=60)
    assert turn(driver, Exited("startd-a", -9)) == [Signal("collector", "SIGTERM")]
    assert not driver.ctx.finished
    turn(driver, Exited("collector", 0))
    assert driver.ctx.finished
