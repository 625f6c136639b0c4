"""Orders of events and odd ads that simulation and fuzzing have turned up."""

import pytest

from minipool.daemons.schedd.model.actions import DiskState
from minipool.errors import MinipoolError
from minipool.protocol.claims import Cause
from minipool.protocol.execution import Activate, Exit, RankFailure, RunEvicting
from minipool.protocol.negotiation import RequestCount
from tests.schedd.rig import Rig

OWNER_CAME_BACK = Cause("policy_preempt", "Its owner came back")


def test_a_refused_command_does_not_strand_jobs_behind_max_idle():
    rig = Rig()
    cluster = rig.submit("max_idle = 1\nqueue 3")
    assert rig.act("release", cluster)["changed"] == 0
    for _ in range(3):
        [activation] = rig.take(Activate) or rig.start("a")
        rig.end("a", activation.run)
    assert len(rig.ads(history=True)) == 3


@pytest.mark.parametrize("still_stopping", [False, True])
def test_a_gang_has_not_failed_if_news_of_an_eviction_comes_after_its_effect(still_stopping):
    rig = Rig()
    rig.submit("universe = mpi\nmachine_count = 2\nqueue")
    first, second = rig.start("a", "b")
    rig.end("a", first.run, exit=Exit(1, None, True, RankFailure(0, "lost its peer")))
    if still_stopping:
        rig.hear("b", RunEvicting(second.run, OWNER_CAME_BACK))
    cause = (
        Cause("vacated", "The rest of its gang had ended") if still_stopping else OWNER_CAME_BACK
    )
    rig.end("b", second.run, exit=Exit(None, 15), evicted=cause)
    [ad] = rig.ads()
    assert ad["JobStatus"] == 1 and "Its owner came back" in ad["VacateReason"]


def test_what_a_user_puts_in_the_pools_own_attributes_cannot_stop_a_restart():
    rig = Rig()
    rig.submit("+AllRemoteHosts = 5\nqueue")
    rig.end("a", rig.start("a")[0].run)
    rig.restart()
    assert len(rig.ads(history=True)) == 1


@pytest.mark.parametrize("name", ["Cmd", "iwd"])
def test_a_path_cannot_be_edited_into_something_else(name):
    rig = Rig()
    with pytest.raises(MinipoolError, match="must be a"):
        rig.ask("Edit", ids=[(rig.submit(), 0)], attributes={name: {"expr": "1 + 1"}})


def test_no_job_starts_on_a_full_disk_and_the_negotiator_is_told_both_times():
    rig = Rig()
    rig.submit("queue 3")
    [activation] = rig.start("a")
    rig.core.on_event(DiskState(full=True))
    rig.end("a", activation.run)
    assert not rig.take(Activate) and rig.take(RequestCount)[-1].count == 0
    rig.core.on_event(DiskState(full=False))
    rig.turn()
    assert rig.take(RequestCount)[-1].count == 2
