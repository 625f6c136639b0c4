"""Outputs that compete for a name, or for a file at home, and files with holes."""

import os

import pytest
from xxhash import xxh3_64_intdigest

from minipool.checkpoint.manifest import Manifest
from minipool.protocol.codes import Hold, Transferred
from tests.transfer.rig import read_tree, write_tree

HOLES = {"hole": [], "ends": [0, 200 << 20], "middle": [70 << 20]}  # where there is a byte
SIZE = (200 << 20) + 1


@pytest.mark.parametrize(
    ("ad", "first", "second"),
    [
        ({"TransferOutput": "x/r,y/r"}, "x/r", "y/r"),
        ({"TransferOutput": "x/,y/"}, "x/r", "y/r"),
        ({"TransferOutputRemaps": "a=r;b=link"}, "a", "b"),
        ({"Out": "r"}, "_condor_stdout", "r"),
        ({"Out": "r", "StreamOut": True}, "_condor_stdout", "r"),
        ({"Out": "r", "OutputMode": "append"}, "_condor_stdout", "r"),
        ({"Out": "r", "Err": "link"}, "_condor_stdout", "_condor_stderr"),
    ],
)
def test_two_outputs_with_one_destination_are_both_kept(rig, ad, first, second):
    job = rig.job(**ad)
    (job.iwd / "link").symlink_to("r")
    job.write({first: "1", second: "2"})
    kept = f"r.job-{job.cluster}.0"
    for _repeat in range(2):
        fault = job.stage_out().fault
        assert fault.subcode == Transferred.CONFLICT and fault.message.endswith(kept)
        assert read_tree(job.iwd) == {"r": "1", "link": "1", kept: "2"}


def test_the_log_is_never_replaced_but_an_empty_stdout_is(rig):
    job = rig.job({"log": "events"}, UserLog="log", Out="out")
    job.write({"log": "mine", "out": "mine", "_condor_stdout": ""})
    assert job.stage_out().fault.subcode == Transferred.CONFLICT
    wanted = {"log": "events", f"log.job-{job.cluster}.0": "mine", "out": "mine"}
    assert read_tree(job.iwd) == wanted


def test_two_inputs_that_differ_and_have_one_name_keep_the_job_from_starting(rig):
    files = {"a/f": "1", "b/f": "2", "c/f": "1"}
    fault = rig.job(files, TransferInput="a/,b/").stage_in().fault
    assert fault.code == Hold.INPUT_TRANSFER and "two inputs arrive as f" in fault.message
    assert rig.job(files, TransferInput="a/,c/").stage_in().fault is None


def test_a_job_that_asked_for_no_sandbox_loses_neither_folders_nor_earlier_files(rig):
    job = rig.job({"table": "long", "same": "s"}, ShouldTransferFiles="IF_NEEDED")
    job.write({"table": "one more row", "same": "s", "plots/a/b": "p"})
    backup = f"table.before-job-{job.cluster}.0"
    note = job.stage_out().fault
    assert note.subcode == Transferred.NOTE and note.message.endswith(backup)
    wanted = {"table": "one more row", backup: "long", "same": "s", "plots/a/b": "p"}
    assert read_tree(job.iwd) == wanted


def test_an_input_that_is_edited_at_home_meanwhile_is_not_lost(rig):
    names = ("touched", "both", "jobs", "result")
    job = rig.job(dict.fromkeys(names, "0"), TransferInput="touched,both,jobs")
    job.stage_in()
    write_tree(job.iwd, {"touched": "H", "both": "H"})
    job.write({"both": "JJ", "jobs": "JJ", "result": "JJ"})
    os.utime(job.scratch / "touched", (1, 1))
    assert job.stage_out().fault.subcode == Transferred.NOTE
    mine = {"touched": "H", f"both.before-job-{job.cluster}.0": "H"}
    assert read_tree(job.iwd) == mine | dict.fromkeys(names[1:], "JJ")


def make_sparse(folder, prefix):
    for name, offsets in HOLES.items():
        with open(folder / f"{prefix}{name}", "wb") as file:
            file.truncate(SIZE)
            for offset in offsets:
                os.pwrite(file.fileno(), b"x", offset)


def assert_sparse(folder, prefix):
    for name, offsets in HOLES.items():
        with open(folder / f"{prefix}{name}", "rb") as file:
            status = os.fstat(file.fileno())
            assert status.st_size == SIZE and status.st_blocks * 512 < 8 << 20
            assert all(os.pread(file.fileno(), 1, offset) == b"x" for offset in offsets)


def test_sparse_inputs_checkpoints_and_outputs_stay_sparse(rig):
    job = rig.job(TransferInput=",".join(f"in-{name}" for name in HOLES))
    make_sparse(job.iwd, "in-")
    assert job.stage_in().fault is None
    assert_sparse(job.scratch, "in-")
    make_sparse(job.scratch, "out-")
    assert job.store().error is None
    assert_sparse(rig.home.spool / f"{job.cluster}/0/checkpoints/1-1/0/files", "out-")
    job.next_attempt("1-1")
    assert job.stage_in().corrupt_checkpoint is None and job.stage_out().fault is None
    assert_sparse(job.iwd, "out-")


def test_a_checkpoints_checksum_is_that_of_the_file_with_its_holes_filled(rig):
    job = rig.job()
    with open(job.scratch / "state", "wb") as file:
        os.pwrite(file.fileno(), b"x", 1 << 20)
    assert job.store().error is None
    part, whole = rig.home.spool / f"{job.cluster}/0/checkpoints/1-1/0", bytes(1 << 20) + b"x"
    [entry] = Manifest.decode((part / "manifest").read_bytes()).entries
    assert entry.digest == xxh3_64_intdigest(whole)
    (part / "files/state").write_bytes(whole)  # as an earlier release stored it
    job.next_attempt("1-1")
    assert job.stage_in().corrupt_checkpoint is None
    assert (job.scratch / "state").read_bytes() == whole
