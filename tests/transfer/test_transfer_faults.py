"""Crashes, cancellation and full disks leave no litter, and spoil nothing that was whole."""

import errno
import os
import signal

from minipool.protocol.codes import Hold
from minipool.protocol.transfer import (
    Cancel,
    Cancelled,
    StagedIn,
    StageIn,
    StageOut,
    StoreCheckpoint,
)
from minipool.system.channel import Channel
from minipool.transfer import spool
from tests.harness import until
from tests.transfer.rig import drafts_in, read_tree

ENDLESS = 2**33
TOO_BIG = bytes(2 * 1024 * 1024)


def begin_endless(job, order, watched):
    """Returns with a sparse file, far too large to finish, on its way."""
    job.write({"state": ""})
    os.truncate(job.scratch / "state", ENDLESS)
    job.rig.send(order)
    until(lambda: drafts_in(watched))


def test_a_cancelled_upload_leaves_the_old_file(rig):
    job = rig.job({"state": "old"})
    begin_endless(job, StageOut(job.site, True), job.iwd)
    assert rig.do(Cancel(job.site.run)) == Cancelled(job.site.run)
    until(lambda: not drafts_in(job.iwd))
    assert read_tree(job.iwd) == {"state": "old"}


def test_an_upload_ends_with_its_attempt(rig):
    job = rig.job()
    begin_endless(job, StageOut(job.site, True), job.iwd)
    job.next_attempt()
    assert rig.result().fault.subcode == errno.ESTALE
    assert read_tree(job.iwd) == {}


def test_a_crash_during_a_checkpoint_loses_no_stored_one(rig):
    job = rig.job()
    job.write({"state": "first"})
    job.store(1)
    stored = spool.job_directory(rig.home, job.cluster, 0)
    begin_endless(job, StoreCheckpoint(job.site, 2, "LINUX", "listed"), stored)
    if rig.joined:
        rig.kill_server()
    rig.restart_mover()
    if rig.joined:
        rig.start_server()
    job.next_attempt("1-1")
    assert job.stage_in() == StagedIn(job.site.run, 5)
    assert read_tree(job.scratch) == {"state": "first"}
    assert os.listdir(stored / "checkpoints") == ["1-1"]


def test_an_upload_rides_out_a_killed_server(joined_rig):
    job = joined_rig.job()
    begin_endless(job, StageOut(job.site, True), job.iwd)
    joined_rig.kill_server()
    (job.scratch / "state").unlink()
    job.write({"state": "whole"})
    joined_rig.start_server()
    assert joined_rig.result().fault is None
    assert read_tree(job.iwd) == {"state": "whole"}


def test_an_order_waits_for_an_absent_server_until_it_is_cancelled(joined_rig):
    joined_rig.kill_server()
    kept, dropped = (joined_rig.job({"in": "1"}, TransferInput="in") for _ in range(2))
    joined_rig.send(StageIn(kept.site), StageIn(dropped.site))
    assert joined_rig.do(Cancel(dropped.site.run)) == Cancelled(dropped.site.run)
    joined_rig.start_server()
    assert joined_rig.result() == StagedIn(kept.site.run, 1)
    assert read_tree(dropped.scratch) == {}


def test_the_server_drops_the_upload_of_a_dead_node(joined_rig):
    job = joined_rig.job()
    begin_endless(job, StageOut(job.site, True), job.iwd)
    os.kill(joined_rig.mover.pid, signal.SIGKILL)
    joined_rig.restart_mover()
    job.next_attempt()
    until(lambda: not drafts_in(job.iwd))


def test_a_mover_cleans_up_and_exits_when_its_startd_is_gone(rig):
    job = rig.job()
    begin_endless(job, StageOut(job.site, True), job.iwd)
    Channel.close(rig.mover)
    until(lambda: os.waitid(os.P_PID, rig.mover.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG))
    until(lambda: not drafts_in(job.iwd))
    rig.restart_mover()


def test_a_repeated_stage_in_replaces_a_dead_movers_drafts(rig):
    job = rig.job({"in": ""}, TransferInput="in")
    os.truncate(job.iwd / "in", ENDLESS)
    rig.send(StageIn(job.site))
    until(lambda: os.listdir(job.scratch))
    rig.restart_mover()
    (job.iwd / "in").write_text("small")
    assert job.stage_in().fault is None
    assert read_tree(job.scratch) == {"in": "small"}


def test_a_full_sandbox(rig, small_disk):
    job = rig.job({"big": TOO_BIG}, TransferInput="big")
    small_disk(job.scratch)
    fault = job.stage_in().fault
    assert (fault.code, fault.subcode) == (Hold.INPUT_TRANSFER, errno.ENOSPC)
    assert read_tree(job.scratch) == {}


def test_a_full_disk_at_home_keeps_the_old_file_and_takes_what_fits(rig, small_disk):
    job = rig.job(Out="out")
    small_disk(job.iwd)
    (job.iwd / "big").write_text("old")
    job.write({"big": TOO_BIG, "small": "1", "_condor_stdout": "o"})
    fault = job.stage_out().fault
    assert (fault.code, fault.subcode) == (Hold.OUTPUT_TRANSFER, errno.ENOSPC)
    assert f"cannot write {job.iwd}/big: No space left" in fault.message
    assert read_tree(job.iwd) == {"big": "old", "small": "1", "out": "o"}


def test_streaming_goes_on_exactly_once_a_full_disk_has_room(rig, small_disk):
    job = rig.job(Out="out", StreamOut=True)
    small_disk(job.iwd)
    (job.iwd / "ballast").write_bytes(bytes(700_000))
    text = "".join(f"{i}\n" for i in range(100_000))
    job.print(text)
    assert job.stage_out().fault.subcode == errno.ENOSPC
    (job.iwd / "ballast").unlink()
    assert job.stage_out().fault is None
    assert (job.iwd / "out").read_text() == text


def test_a_full_spool_loses_no_stored_checkpoint(rig, small_disk):
    job = rig.job()
    small_disk(rig.home.spool / str(job.cluster))
    job.write({"state": "first"})
    assert job.store(1).error is None
    job.write({"state": TOO_BIG})
    assert "No space left" in job.store(2).error
    assert drafts_in(rig.home.spool) == []
    job.next_attempt("1-1")
    job.stage_in()
    assert read_tree(job.scratch) == {"state": "first"}
