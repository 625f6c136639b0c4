"""What goes into a sandbox and what comes home, on the head's own host and across a socket."""

import errno
import os
import random

import pytest

from minipool.protocol.codes import Hold, Transferred
from minipool.protocol.transfer import StageIn, StageOut
from minipool.transfer.packer import MAX_FOLDER_DEPTH
from minipool.transfer.wire import BATCH_BYTES
from tests.transfer.rig import read_tree, write_tree

TREE = {"a/b/deep": "1", "a/top": "2", "a/none/": "", "plain": ""}


@pytest.mark.parametrize(
    ("entries", "preserve", "expected"),
    [
        ("plain, a/b/deep", False, {"plain": "", "deep": "1"}),
        ("a", False, {"a/b/deep": "1", "a/top": "2", "a/none/": ""}),
        ("a/", False, {"b/deep": "1", "top": "2", "none/": ""}),
        ("a/b", False, {"b/deep": "1"}),
        ("./", False, TREE),
        ("a/b/deep,./plain", True, {"a/b/deep": "1", "plain": ""}),
        ("a/b/", True, {"a/b/deep": "1"}),
        ("a/top,a/top", False, {"top": "2"}),
    ],
)
def test_a_list_means_the_same_in_both_directions(rig, entries, preserve, expected):
    job = rig.job(TREE, TransferInput=entries, PreserveRelativePaths=preserve)
    assert job.stage_in().fault is None
    assert read_tree(job.scratch) == expected
    job = rig.job(TransferOutput=entries, PreserveRelativePaths=preserve)
    job.write(TREE)
    assert job.stage_out().fault is None
    assert read_tree(job.iwd) == expected


def test_a_path_that_leaves_iwd_is_never_preserved(rig):
    job = rig.job({"../beside/x": "1"}, TransferInput="../beside/x", PreserveRelativePaths=True)
    job.stage_in()
    assert read_tree(job.scratch) == {"x": "1"}


def test_the_executable_and_stdin_arrive_and_modes_are_kept(rig):
    files = {"bin/run": "#!", "d/in": "text", "secret": "", "tool": ""}
    job = rig.job(
        files, Cmd="bin/run", TransferExecutable=True, In="d/in", TransferInput="secret,tool"
    )
    (job.iwd / "secret").chmod(0o400)
    (job.iwd / "tool").chmod(0o4750)
    assert job.stage_in().size == 6
    modes = {path.name: path.stat().st_mode & 0o7777 for path in job.scratch.iterdir()}
    assert (modes["run"], modes["secret"], modes["tool"]) == (0o755, 0o400, 0o750)
    assert (job.scratch / "in").read_text() == "text"


@pytest.mark.parametrize("size", [BATCH_BYTES - 1, BATCH_BYTES, 20 * BATCH_BYTES + 1])
def test_bytes_and_odd_names_survive_the_round_trip(rig, size):
    name, data = os.fsdecode(b"caf\xe9 \xc3\xa9\n.bin"), random.Random(size).randbytes(size)
    job = rig.job({f"d/{name}": data}, TransferInput="d/")
    assert job.stage_in().size == size
    os.utime(job.scratch / name, (1, 1))
    assert job.stage_out().size == size
    assert (job.iwd / name).read_bytes() == data


def test_many_small_files(rig):
    files = {f"d/{i % 7}/{i}": str(i) for i in range(600)}
    job = rig.job(files, TransferInput="d", TransferOutput="d", TransferOutputRemaps="d=back")
    job.stage_in()
    assert job.stage_out().fault is None
    assert read_tree(job.iwd / "back") == read_tree(job.iwd / "d")


def test_by_default_only_new_or_changed_top_level_files_come_home(rig):
    files = {"in/same": "1", "in/edited": "2", "in/run": "3"}
    job = rig.job(files, TransferInput="in/same,in/edited", Cmd="in/run", TransferExecutable=True)
    job.stage_in()
    job.write({"edited": "9", "new": "", "run": "changed", "sub/file": "x", "_condor_x": ""})
    os.mkfifo(job.scratch / "pipe")
    (job.scratch / "dangling").symlink_to("nowhere")
    rig.restart_mover()
    note = job.stage_out().fault
    assert note.subcode == Transferred.NOTE and note.message.endswith("do not come home: sub/")
    assert read_tree(job.iwd) == {**files, "edited": "9", "new": ""}


def test_nested_output_brings_changes_at_any_depth(rig):
    job = rig.job(TREE, TransferInput="./", TransferNestedOutput=True)
    job.stage_in()
    (job.iwd / "a/top").write_text("edited at home meanwhile")
    (job.iwd / "a").chmod(0o555)
    job.write({"a/b/deep": "9", "new/er/file": "3"})
    (job.scratch / "a/up").symlink_to("..")
    (job.scratch / "loop").symlink_to("loop")
    assert job.stage_out().size == 2
    assert (job.iwd / "a").stat().st_mode & 0o777 == 0o555
    (job.iwd / "a").chmod(0o755)
    changes = {"a/top": "edited at home meanwhile", "a/b/deep": "9", "new/er/file": "3"}
    assert read_tree(job.iwd) == TREE | changes


@pytest.mark.parametrize(("ad", "files"), [({"TransferOutput": ""}, True), ({}, False)])
def test_standard_output_alone(rig, ad, files):
    job = rig.job({"out": "old"}, Out="out", Err="err", **ad)
    job.write({"_condor_stdout": "o", "_condor_stderr": "", "other": "x"})
    job.stage_out(files=files)
    assert read_tree(job.iwd) == {"out": "o", "err": ""}


def test_remaps(rig):
    remaps = r"a = new/deep/A; sub/b=B ; dir=moved; c=folder/; junk=/dev/null; x\=y=p\;q"
    job = rig.job(TransferOutput="a,sub/b,dir,c,junk,x=y", TransferOutputRemaps=remaps)
    job.write({"a": "1", "sub/b": "2", "dir/f": "3", "c": "4", "junk": "5", "x=y": "6"})
    assert job.stage_out().fault is None
    expected = {"new/deep/A": "1", "B": "2", "moved/f": "3", "folder/c": "4", "p;q": "6"}
    assert read_tree(job.iwd) == expected


def test_links_are_sent_as_what_they_point_to(rig):
    job = rig.job({"real/f": "1"}, TransferInput="to_file,to_folder")
    (job.iwd / "to_file").symlink_to("real/f")
    (job.iwd / "to_folder").symlink_to("real")
    job.stage_in()
    assert read_tree(job.scratch) == {"to_file": "1", "to_folder/f": "1"}
    assert not any(path.is_symlink() for path in job.scratch.rglob("*"))


def test_a_link_at_home_is_followed_only_where_the_user_named_it(rig):
    job = rig.job({"real/out": "", "real/data": "kept"}, Out="out")
    (job.iwd / "real/out").chmod(0o600)
    (job.iwd / "out").symlink_to("real/out")
    (job.iwd / "data").symlink_to("real/data")
    job.write({"_condor_stdout": "o", "data": "new"})
    job.stage_out()
    assert read_tree(job.iwd) == {"real/out": "o", "out": "o", "real/data": "kept", "data": "new"}
    assert (job.iwd / "real/out").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("make", "number", "words"),
    [
        (lambda path: None, errno.ENOENT, "No such file"),
        (os.mkfifo, errno.EINVAL, "not a regular file"),
        (lambda path: path.symlink_to("/dev/zero"), errno.EINVAL, "not a regular file"),
        (lambda path: (path.mkdir(), (path / "up").symlink_to("..")), errno.ENOTSUP, "link"),
        (lambda path: write_tree(path, {"d/" * MAX_FOLDER_DEPTH: ""}), errno.ENAMETOOLONG, "deep"),
    ],
)
def test_what_cannot_be_sent_is_a_plain_fault_and_other_outputs_still_arrive(
    rig, make, number, words
):
    job = rig.job({"good": "1"}, TransferInput="good,bad")
    make(job.iwd / "bad")
    fault = job.stage_in().fault
    assert (fault.code, fault.subcode) == (Hold.INPUT_TRANSFER, number)
    assert words in fault.message and str(job.iwd / "bad") in fault.message
    assert read_tree(job.scratch) == {}

    job = rig.job(TransferOutput="bad,good", Err="err")
    job.write({"good": "1", "_condor_stderr": "why it failed"})
    make(job.scratch / "bad")
    fault = job.stage_out().fault
    assert (fault.code, fault.subcode) == (Hold.OUTPUT_TRANSFER, number)
    assert words in fault.message and "cannot read bad" in fault.message
    assert read_tree(job.iwd).items() >= {"good": "1", "err": "why it failed"}.items()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("out", "number"), [("pipe/out", errno.ENOTDIR), ("pipe", errno.EINVAL)])
def test_a_bad_destination_spares_the_others(rig, out, number, streamed):
    job = rig.job(Out=out, StreamOut=streamed)
    os.mkfifo(job.iwd / "pipe")
    job.write({"_condor_stdout": "o", "good": "1"})
    fault = job.stage_out().fault
    assert fault.subcode == number and str(job.iwd / out) in fault.message
    assert read_tree(job.iwd) == {"good": "1"}


def test_many_runs_at_once(rig):
    jobs = [rig.job({"in": str(i)}, TransferInput="in", Out="out") for i in range(100)]
    for job in jobs:
        job.print(str(job.cluster))
    rig.send(*(order for j in jobs for order in (StageIn(j.site), StageOut(j.site, True))))
    assert [rig.result().fault for _ in range(200)] == [None] * 200
    for i, job in enumerate(jobs):
        assert read_tree(job.iwd) == {"in": str(i), "out": str(job.cluster)}
