"""Outputs that came home under another name fail a job, and never hold it."""

from minipool.protocol.codes import Transferred
from minipool.protocol.execution import Fault
from tests.schedd.rig import Rig


def test_a_conflict_fails_the_job_without_a_retry():
    rig = Rig()
    rig.submit("max_retries = 3\nqueue")
    [first] = rig.start("a")
    rig.end("a", first.run, fault=Fault(12, Transferred.CONFLICT, "r is kept as r.job-1.0"))
    [ad] = rig.ads(history=True)
    assert (ad["ExitCode"], ad["TransferConflicts"]) == (1, "r is kept as r.job-1.0")
    assert "r.job-1.0" in ad["ExitReason"] and rig.events() == [0, 1, 21, 5]


def test_the_conflicts_of_all_nodes_are_reported():
    rig = Rig()
    rig.submit("universe = mpi\nmachine_count = 2\nqueue")
    for machine, activation in zip("ab", rig.start("a", "b"), strict=True):
        rig.end(machine, activation.run, fault=Fault(12, Transferred.CONFLICT, f"from {machine}"))
    [ad] = rig.ads(history=True)
    assert (ad["ExitCode"], ad["TransferConflicts"]) == (1, "from a; from b")


def test_a_note_leaves_the_job_a_success():
    rig = Rig()
    rig.submit()
    [first] = rig.start("a")
    rig.end("a", first.run, fault=Fault(12, Transferred.NOTE, "plots stayed behind"))
    [ad] = rig.ads(history=True)
    assert (ad["ExitCode"], ad["TransferNote"]) == (0, "plots stayed behind")
