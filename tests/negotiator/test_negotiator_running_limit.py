"""MAX_JOBS_RUNNING."""

from tests.negotiator.rig import Rig, job_ad, slot_ad

FLOOD = 10**6


def test_it_counts_a_gang_once_and_why_names_it():
    rig = Rig([slot_ad("a", 16)], "MAX_JOBS_RUNNING = 3")
    gang, serial = rig.gang(4), rig.submit(count=4)
    assert (len(gang.starts), len(serial.starts)) == (1, 2)
    late = rig.gang(2, user="bob")
    rig.run(1)
    for waiting in (serial, late):
        assert "MAX_JOBS_RUNNING" in waiting.waiting.reason
        [first, *_] = rig.why(waiting)
        assert first["code"] == "max_jobs_running" and "allows 3" in first["message"]
    rig.reconfigure("MAX_JOBS_RUNNING = 5")
    assert (len(late.starts), len(serial.starts)) == (1, 3)


def test_zero_starts_nothing():
    assert not Rig([slot_ad("a", 8)], "MAX_JOBS_RUNNING = 0").submit().starts


def test_its_places_are_shared_even_with_a_user_of_other_machines():
    rig = Rig([slot_ad("a", 8), slot_ad("b", 8)], "MAX_JOBS_RUNNING = 4")
    ann = rig.submit(job_ad('Machine == "a"'), FLOOD, seconds=1)
    bob = rig.submit(job_ad('Machine == "b"'), FLOOD, seconds=1, user="bob")
    rig.run(100)
    assert len(ann.starts) + len(bob.starts) <= 4 * 101 and len(bob.starts) > 150


def test_lowering_it_evicts_the_newest_jobs():
    rig = Rig([slot_ad("a", 8)])
    old = rig.submit(count=2)
    rig.run(5)
    rig.gang(3), rig.submit()
    rig.reconfigure("MAX_JOBS_RUNNING = 2")
    rig.run(5)
    assert [queued for _, queued in rig.running.values()] == [old, old]
