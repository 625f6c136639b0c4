"""Attempts, leases, gangs and checkpoints: at most one live attempt, and exactly one end."""

import errno

from minipool.protocol.claims import Cause
from minipool.protocol.execution import (
    Activate,
    CheckpointSettled,
    CheckpointStored,
    ClaimClosed,
    ClaimGranted,
    Exit,
    Fault,
    ForgetRun,
    RankFailure,
    ReleaseClaim,
    StopRun,
)
from tests.schedd.rig import Rig

GANG = "universe = mpi\nmachine_count = 2\nqueue"
VACATED = Cause("vacated", "It was vacated")


def test_a_repeated_result_is_acknowledged_again_but_recorded_once():
    rig = Rig()
    rig.submit()
    [run] = (activation.run for activation in rig.start("a"))
    rig.end("a", run)
    rig.restart()
    rig.link("a", [(run, None)])
    rig.end("a", run, code=9)
    assert rig.take(ForgetRun) == [ForgetRun(run)]
    assert [ad["ExitCode"] for ad in rig.ads(history=True)] == [0]
    assert rig.events() == [0, 1, 5]


def test_a_job_moves_only_after_its_lease_and_the_old_attempt_is_refused():
    rig = Rig()
    cluster = rig.submit("job_lease_duration = 100\nqueue")
    [old] = rig.start("a")
    rig.unlink("a")
    rig.advance(105)
    assert rig.wanted() == []
    assert rig.ask("Why", job=(cluster, 0))["reasons"][0]["code"] == "disconnected"
    rig.advance(10)
    [new] = rig.start("b")
    assert new.run.attempt == 2
    rig.link("a", [(old.run, None)])
    assert rig.take(StopRun) == [StopRun(old.run, "kill")]
    rig.end("a", old.run)
    rig.end("a", new.run)  # not that machine's to report
    assert rig.ads()[0]["JobStatus"] == 2
    assert [e["code"] for e in rig.ask("Why", job=(cluster, 0))["evictions"]] == ["lease_expired"]


def test_a_restart_waits_a_whole_lease_again():
    rig = Rig()
    rig.submit("job_lease_duration = 100\nqueue")
    rig.start("a")
    rig.advance(500)
    rig.restart()
    rig.advance(105)
    assert rig.wanted() == []
    rig.advance(10)
    assert len(rig.wanted()) == 1


def test_a_machine_that_returns_without_the_job_frees_it_at_once():
    rig = Rig()
    rig.submit()
    rig.start("a")
    rig.unlink("a")
    rig.link("a")
    assert len(rig.wanted()) == 1 and rig.events() == [0, 1, 4]


def test_a_released_job_waits_for_its_old_attempt_to_die():
    rig = Rig()
    cluster = rig.submit()
    [old] = rig.start("a")
    rig.act("hold", cluster)
    rig.act("release", cluster)
    assert rig.wanted() == []
    rig.end("a", old.run, exit=Exit(signal=15), evicted=Cause("held", "held"))
    assert rig.take(Activate)[0].run.attempt == 2


def test_a_gang_gives_back_every_claim_if_one_is_refused():
    rig = Rig()
    rig.submit(GANG)
    first, second = rig.match("a", "b")
    rig.hear("a", ClaimGranted(first.id, {}))
    rig.hear("b", ClaimClosed(second.id, "START is false"))
    assert rig.take(Activate) == []
    assert {release.claim for release in rig.take(ReleaseClaim)} == {first.id, second.id}
    assert len(rig.wanted()) == 1


def test_a_failed_rank_ends_its_gang_and_is_named():
    rig = Rig()
    rig.submit(GANG)
    zero, one = rig.start("a", "b")
    rig.end("b", one.run, exit=Exit(0, None, True, RankFailure(1, "never finalized", "boom")))
    assert rig.take(StopRun) == [StopRun(zero.run, "finish")]
    rig.end("a", zero.run, exit=Exit(signal=9), evicted=VACATED)
    [ad] = rig.ads(history=True)
    assert (ad["ExitCode"], ad["ExitReason"]) == (1, "rank 1 on b never finalized")


def test_the_failed_node_is_the_ranks_own_though_node_0_reports_first():
    rig = Rig()
    rig.submit(GANG)
    zero, one = rig.start("a", "b")
    exit = Exit(1, None, True, RankFailure(1, "aborted", machine="b", node=1))
    rig.end("a", zero.run, exit=exit)
    rig.end("b", one.run, exit=exit)
    [ad] = rig.ads(history=True)
    assert (ad["FailedNode"], ad["ExitReason"]) == (1, "rank 1 on b aborted")


def test_a_rank_that_dies_of_its_peers_dead_node_does_not_fail_the_job():
    rig = Rig()
    rig.submit(GANG)
    zero, _ = rig.start("a", "b")
    rig.unlink("b")
    rig.end("a", zero.run, exit=Exit(1, None, True, RankFailure(0, "aborted")))
    rig.link("b")
    assert rig.ads()[0]["JobStatus"] == 1 and len(rig.wanted()) == 1


def test_a_missing_output_holds_a_success_but_not_a_failure():
    rig = Rig()
    rig.submit("queue 2")
    missing = Fault(12, errno.ENOENT, "result.txt was not made")
    [first] = rig.start("a")
    rig.end("a", first.run, code=3, fault=missing)
    rig.end("a", rig.take(Activate)[0].run, fault=missing)
    [failed], [held] = rig.ads(history=True), rig.ads()
    assert (failed["ExitCode"], failed["TransferFailure"]) == (3, missing.message)
    assert (held["JobStatus"], held["HoldReasonCode"]) == (5, 12)


def store(rig, activations, sequence, errors=(None, None)):
    for machine, activation, error in zip("ab", activations, errors, strict=False):
        rig.hear(machine, CheckpointStored(activation.run, sequence, f"P{machine}", 1, error))


def test_a_gangs_checkpoint_counts_only_with_every_part():
    rig = Rig()
    cluster = rig.submit(GANG)
    gang = rig.start("a", "b")
    store(rig, gang[:1], 1)
    assert rig.take(CheckpointSettled) == [] and rig.ads()[0]["NumCkpts"] == 0
    store(rig, gang, 1)
    store(rig, gang, 2, errors=(None, "disk full"))
    assert [s.committed for s in rig.take(CheckpointSettled)] == [True, True, False, False]
    rig.act("vacate", cluster)
    for machine, activation in zip("ab", gang, strict=True):
        rig.end(machine, activation.run, evicted=VACATED)
    assert [part.ad["LastCheckpointPlatform"] for part in rig.wanted()[0].parts] == ["Pa", "Pb"]
    assert [activation.checkpoint for activation in rig.start("a", "b")] == ["1-1", "1-1"]


def test_a_corrupt_checkpoint_falls_back_and_the_last_is_never_dropped_silently():
    rig = Rig()
    cluster = rig.submit()
    first = rig.start("a")
    for sequence in (1, 2, 3):
        store(rig, first, sequence)
    rig.end("a", first[0].run, evicted=VACATED)
    [latest] = rig.start("a")
    rig.end("a", latest.run, exit=None, corrupt_checkpoint="bad checksum")
    [previous] = rig.take(Activate)
    rig.end("a", previous.run, exit=None, corrupt_checkpoint="bad checksum")
    assert (latest.checkpoint, previous.checkpoint) == ("1-3", "1-2")
    assert rig.ads()[0]["HoldReasonCode"] == 36 and "Falling back" in rig.log
    rig.act("discard_checkpoint", cluster)
    rig.act("release", cluster)
    assert rig.start("a")[0].checkpoint is None
