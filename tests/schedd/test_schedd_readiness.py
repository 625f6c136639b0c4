"""Why a job may not start yet: scheduling, `why` and `q` all give the same answer."""

from minipool.daemons.schedd.model.readiness import FREE_RERUNS
from minipool.protocol.execution import Activate
from tests.schedd.rig import Rig

EPOCH = 10**9  # where the rig's wall clock starts


def waiting(rig):
    return sum(each.count for each in rig.core.state.autoclusters.by_id.values())


def why(rig, cluster, proc):
    [reason] = rig.ask("Why", job=(cluster, proc))["reasons"]
    return reason["code"], reason["message"]


def test_a_deferred_cluster_waits_as_one_with_no_job_materialized():
    rig = Rig()
    cluster = rig.submit(f"deferral_time = {EPOCH + 90}\nqueue 2000")
    rig.restart()
    rig.advance(80)
    assert waiting(rig) == 0 and len(rig.ads(ids=[(cluster, None)], limit=2000)) == 2000
    code, message = why(rig, cluster, 1999)
    assert code == "deferred" and "10" in message
    assert rig.ads(ids=[(cluster, 7)])[0]["WaitReason"] == message
    rig.advance(10)
    assert waiting(rig) == 2000 and not rig.core.state.queue.clusters[cluster].jobs


def test_jobs_of_a_deferred_cluster_can_be_edited_held_and_removed():
    rig = Rig()
    cluster = rig.submit(f"deferral_time = {EPOCH + 30}\nqueue 5")
    rig.ask("Edit", ids=[(cluster, 0)], attributes={"DeferralTime": 0})
    rig.ask("Edit", ids=[(cluster, 1)], attributes={"DeferralTime": EPOCH + 50})
    rig.act("hold", cluster, 2)
    rig.act("remove", cluster, 3)
    assert waiting(rig) == 1
    rig.advance(30)
    assert waiting(rig) == 2
    rig.advance(20)
    assert waiting(rig) == 3


def test_a_cluster_that_is_removed_while_deferred_never_waits_for_a_match():
    rig = Rig()
    rig.act("remove", rig.submit(f"deferral_time = {EPOCH + 30}\nqueue 3"))
    rig.advance(40)
    assert not rig.core.state.autoclusters.by_id


def test_each_job_may_have_a_time_of_its_own():
    rig = Rig()
    rig.submit(f"deferral_time = {EPOCH} + 10 * ProcId\nqueue 3")
    for count in (1, 2, 3):
        assert waiting(rig) == count
        rig.advance(10)


def test_later_jobs_are_deferred_when_the_first_is_not():
    rig = Rig()
    rig.submit(f"queue\ndeferral_time = {EPOCH + 10}\nqueue 2")
    assert waiting(rig) == 1
    rig.advance(10)
    assert waiting(rig) == 3


def test_max_idle_keeps_jobs_back_before_and_after_a_deferral():
    rig = Rig()
    cluster = rig.submit(f"deferral_time = {EPOCH + 10}\nmax_idle = 2\nqueue 4")
    assert [why(rig, cluster, proc)[0] for proc in (1, 2)] == ["deferred", "max_idle"]
    rig.act("remove", cluster, 0)
    assert [why(rig, cluster, proc)[0] for proc in (2, 3)] == ["deferred", "max_idle"]
    rig.advance(10)
    assert waiting(rig) == 2 and why(rig, cluster, 3)[0] == "max_idle"


def test_a_job_that_keeps_asking_to_run_again_is_slowed_down():
    rig = Rig()
    cluster = rig.submit("on_exit_remove = false\nqueue")
    for _ in range(FREE_RERUNS + 1):
        [activation] = rig.take(Activate) or rig.start("a")
        rig.end("a", activation.run)
    code, message = why(rig, cluster, 0)
    assert code == "deferred" and f"After {FREE_RERUNS + 1} runs" in message
    assert waiting(rig) == 0
    rig.advance(1)
    assert waiting(rig) == 1
