"""A job that always fails and always asks to run again does not spin."""

from minipool.protocol.execution import Activate, RunStarted
from tests.schedd.rig import Rig


def fail_until_it_waits(rig):
    [activation] = rig.start("a")
    for _ in range(100):
        rig.end("a", activation.run, 1)
        if not (again := rig.take(Activate)):
            return
        [activation] = again
        rig.hear("a", RunStarted(activation.run, "/scratch"))


def test_ten_reruns_are_immediate_and_later_ones_wait_with_a_reason():
    rig = Rig()
    rig.submit("on_exit_remove = ExitCode == 0\nqueue")
    fail_until_it_waits(rig)
    [ad] = rig.ads()
    assert ad["NumJobStarts"] == 11 and not rig.wanted()
    assert "exited with code 1" in ad["WaitReason"] and "After 11 runs" in ad["WaitReason"]
    rig.advance(0.2)
    assert rig.take(Activate) or rig.wanted()


def test_a_paced_job_outlives_a_restart():
    rig = Rig()
    rig.submit("max_retries = 50\nqueue")
    fail_until_it_waits(rig)
    rig.restart()
    rig.advance(0.2)
    assert rig.wanted()
