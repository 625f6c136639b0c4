"""Joined nodes that are away, lost or of another release, and a head that stops without them."""

import pytest

from minipool.daemons.schedd.handlers import nodes
from minipool.daemons.schedd.model.actions import SaveNodes
from minipool.errors import MinipoolError
from minipool.protocol import execution, requests
from minipool.protocol.codes import Status
from minipool.protocol.identity import Principal
from minipool.runtime.core.base import Shutdown
from minipool.runtime.core.context import Caller
from tests.schedd.rig import ADMIN, Rig


def join(rig, machine, runs=()):
    rig.hear(machine, execution.Hello("10.0.0.2", "localhost", False, list(runs), release="9.9"))


@pytest.fixture
def rig():
    join(rig := Rig(machines=["own"]), "far")
    return rig


def ask_later(rig, request, who=ADMIN):
    """Gives the request's (error, value), or None while it has no answer."""
    rig.core.on_request(Caller(b"route", -1, who), request)
    rig.turn()
    return lambda: rig.replies.get(-1)


def test_a_lost_nodes_job_runs_elsewhere_and_its_late_result_is_refused(rig):
    job = rig.submit()
    [stale] = rig.start("far")
    rig.unlink("far")
    rig.advance(100)
    assert "minipool node lost far" in rig.ask("Why", job=(job, 0))["reasons"][0]["fix"]
    assert "minipool node lost far" in rig.act("vacate", job)["why_not"]
    with pytest.raises(MinipoolError, match=r"out of contact.*node lost far"):
        rig.ask("Drain", machine="far")
    with pytest.raises(MinipoolError, match="may not"):
        rig.ask("NodeLost", Principal("user", "ann"), machine="far")
    [row] = rig.ask("Nodes")
    assert (row["state"], row["jobs"], row["last_contact"]) == ("away", 1, 1e9)

    assert rig.ask("NodeLost", machine="far") == 1
    assert rig.ask("Nodes")[0]["state"] == "lost"
    rig.advance(60)
    [fresh] = rig.start("own")
    rig.take(execution.StopRun)
    join(rig, "far", [(stale.run, None)])
    assert rig.take(execution.StopRun) == [execution.StopRun(stale.run, "kill")]
    rig.end("far", stale.run, code=1)
    rig.end("own", fresh.run)
    assert rig.ads(history=True)[0]["ExitCode"] == 0
    assert rig.ask("Nodes")[0]["state"] == "connected"


def test_a_removed_job_leaves_once_its_node_is_lost(rig):
    job = rig.submit()
    rig.start("far")
    rig.unlink("far")
    for changed in (1, 0):
        outcome = rig.act("remove", job)
        assert outcome["changed"] == changed and "node lost far" in outcome["why_not"]
    rig.ask("NodeLost", machine="far")
    assert not rig.ads()


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_node_that_still_has_a_link_is_lost_only_if_that_falls_silent(rig, is_alive):
    rig.submit()
    rig.start("far")
    answer = ask_later(rig, requests.NodeLost(machine="far"))
    rig.advance(1)
    assert answer() is None
    rig.hear("far") if is_alive else rig.unlink("far")
    rig.advance(1)
    assert "is in contact" in answer()[0] if is_alive else answer() == (None, 1)
    assert rig.ads()[0]["JobStatus"] == (Status.RUNNING if is_alive else Status.IDLE)


def test_a_node_of_another_protocol_is_told_at_once_and_listed(rig):
    ping = requests.Ping(machines=["old"], timeout=5)
    answer = ask_later(rig, ping, Principal("node", "old"))
    rig.core.on_refused("startd:old", 1)
    rig.turn()
    assert "Version mismatch" in answer()[0]
    listed = [(row["name"], row["state"], row["release"]) for row in rig.ask("Nodes")]
    assert listed == [("far", "connected", "9.9"), ("old", "refused", "0.1.0")]


def test_a_shutdown_vacates_only_what_has_a_part_on_the_head(rig):
    rig.submit()
    rig.start("far")
    rig.submit("universe = parallel\nmachine_count = 2\nqueue")
    gang = [order.run for order in rig.start("own", "far")]
    rig.core.on_event(Shutdown())
    rig.turn()
    assert [order.run for order in rig.take(execution.StopRun)] == gang
    for machine, run in zip(("own", "far"), gang, strict=True):
        assert not rig.ctx.finished
        rig.end(machine, run, exit=None)
    assert rig.ctx.finished and rig.ads()[0]["JobStatus"] == Status.RUNNING


@pytest.mark.parametrize("returns", [True, False])
def test_a_restored_queue_gives_nodes_the_time_to_kill_what_it_does_not_know(rig, returns):
    rig.submit()
    rig.advance(1)
    [saved] = [action for action in rig.actions if isinstance(action, SaveNodes)]
    rig.restart()
    nodes.load(state := rig.core.state, saved.rows, is_restored=True)
    [waiting] = state.autoclusters.by_id.values()
    rig.advance(5)
    assert state.matches_wanted(waiting) == 0
    if returns:
        join(rig, "far")
    rig.advance(2 if returns else nodes.RETURN_SECONDS)
    assert state.matches_wanted(waiting) == 1
