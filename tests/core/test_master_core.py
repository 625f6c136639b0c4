"""The master backs off from a failing child, and stops the job holders first."""

from minipool.daemons.master.core import Exited, Master, Signal, Start
from minipool.languages.config.loading import config_from_text
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.base import Shutdown
from minipool.runtime.core.context import Context
from minipool.runtime.core.switchboard import Switchboard


def master():
    daemons = ["schedd", "collector", "startd-a"]
    board = Switchboard(
        Master(Context("m"), config_from_text(""), Identity("h", 1), daemons), "master:h"
    )
    assert turn(board) == [Start(daemon) for daemon in daemons]
    return board


def turn(board, *events, after=0.0):
    board.advance(board.ctx.now + after, 0)
    for event in events:
        board.event(event)
    actions = board.finish_turn()
    board.core.validate()
    return [action for action in actions if isinstance(action, Start | Signal)]


def test_a_child_that_keeps_failing_waits_longer_but_a_killed_one_does_not():
    board = master()
    for wait in (0.05, 0.1, 0.2):
        assert turn(board, Exited("schedd", 1)) == turn(board, after=0.9 * wait) == []
        assert turn(board, after=0.2 * wait) == [Start("schedd")]
    assert turn(board, Exited("schedd", -9)) == [Start("schedd")]


def test_shutdown_order_and_its_bound():
    board = master()
    assert turn(board, Shutdown()) == [Signal("schedd", "SIGTERM"), Signal("startd-a", "SIGTERM")]
    assert turn(board, Exited("schedd", 0)) == []
    assert Signal("startd-a", "SIGKILL") in turn(board, after=60)
    assert turn(board, Exited("startd-a", -9)) == [Signal("collector", "SIGTERM")]
    assert not board.ctx.finished
    turn(board, Exited("collector", 0))
    assert board.ctx.finished
