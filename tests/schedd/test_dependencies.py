"""`after` and `after_any`, in the schedd's core."""

import pytest

from minipool.errors import MinipoolError
from minipool.protocol.codes import Hold, Status
from tests.schedd.rig import Rig


@pytest.fixture
def rig():
    return Rig()


def settle(rig):
    for _ in range(10):
        rig.turn()
    while rig.core.state.tasks:
        rig.advance(0.01)


def statuses(rig, cluster):
    return [ad["JobStatus"] for ad in rig.ads(ids=[(cluster, None)])]


def waiting(rig):
    return sum(autocluster.count for autocluster in rig.core.state.autoclusters.by_id.values())


def why(rig, cluster):
    return rig.ask("Why", job=(cluster, None))["reasons"][0]["message"]


def end(rig, cluster, proc, code):
    """Releases one held job, and has it run."""
    rig.act("release", cluster, proc)
    [activation] = rig.start(
        "a", request=rig.core.state.queue.clusters[cluster].view(proc).autocluster.request
    )
    rig.end("a", activation.run, code)
    settle(rig)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_cluster_waits_untouched_for_every_job(rig, restarts):
    first, second = rig.submit("hold = true\nqueue 2"), rig.submit("hold = true\nqueue")
    last = rig.submit(f"after = {first}, {second}.0\npriority = 1\nqueue 500")
    end(rig, first, 0, 0)
    assert why(rig, last).startswith(f"It waits for cluster {first} to succeed (1 of its 2 jobs")
    end(rig, second, 0, 0)
    if restarts:
        rig.restart()
        rig.link("a")
    assert waiting(rig) == 0 and not rig.core.state.queue.clusters[last].jobs
    end(rig, first, 1, 0)
    assert waiting(rig) == 500


def test_a_failure_holds_the_whole_chain_but_after_any_goes_on(rig):
    first = rig.submit("hold = true\nqueue 2")
    second = rig.submit(f"after = {first}\nqueue 3")
    third = rig.submit(f"after = {second}\nqueue")
    regardless = rig.submit(f"after_any = {first}.0\npriority = 1\nqueue")
    end(rig, first, 0, 3)
    assert statuses(rig, second) + statuses(rig, third) == [Status.HELD] * 4
    assert f"after cluster {first}, a job of which failed" in why(rig, second)
    assert rig.ads(ids=[(third, 0)])[0]["HoldReasonCode"] == Hold.DEPENDENCY
    fixes = [rig.ask("Why", job=(number, 0))["reasons"][0]["fix"] for number in (second, third)]
    assert f"edit {second} after=ID" in fixes[0] and fixes[1].startswith("Put that job right")
    assert statuses(rig, regardless) == [Status.IDLE] and waiting(rig) == 1

    rig.act("release", second)
    assert statuses(rig, second) == [Status.HELD] * 3
    rig.ask("Edit", ids=[(second, None)], attributes={"AfterJobs": None})
    rig.act("release", second)
    rig.act("release", third)
    assert waiting(rig) == 4 and statuses(rig, third) == [Status.IDLE]


def test_each_job_of_a_sweep_can_wait_for_its_own(rig):
    first = rig.submit("hold = true\nqueue 3")
    second = rig.submit(f"after = {first}.$(Process)\npriority = 1\nqueue 3")
    rig.act("remove", first, 0)
    end(rig, first, 2, 0)
    assert statuses(rig, second) == [Status.HELD, Status.IDLE, Status.IDLE] and waiting(rig) == 1
    assert "was removed" in why(rig, second)


def test_what_has_already_ended_counts_and_a_gang_waits_too(rig):
    good, bad = rig.submit("hold = true\nqueue"), rig.submit("hold = true\nqueue")
    gang = "universe = parallel\nmachine_count = 2\nafter = {}\nqueue"
    early = rig.submit(gang.format(good))
    end(rig, bad, 0, 1)
    assert waiting(rig) == 0
    end(rig, good, 0, 0)
    late, doomed = rig.submit(gang.format(good)), rig.submit(gang.format(bad))
    assert [statuses(rig, each) for each in (early, late, doomed)] == [[1], [1], [Status.HELD]]
    assert waiting(rig) == 2


def test_unknown_ids_and_circles_are_refused(rig):
    first = rig.submit()
    second = rig.submit(f"after = {first}\nqueue")
    for ids, cause in (("99", "no job 99"), (f"{first}.1", "no job"), ("$(Cluster)", "itself")):
        with pytest.raises(MinipoolError, match=cause):
            rig.submit(f"after = {ids}\nqueue")
    outcome = rig.ask("Edit", ids=[(first, None)], attributes={"afterjobs": str(second)})
    assert "would wait for itself" in outcome["why_not"]
