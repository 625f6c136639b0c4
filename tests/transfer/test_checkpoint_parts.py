"""Storing and restoring checkpoints, and telling a damaged one from a good one."""

import errno
import os

import pytest

from minipool.checkpoint import manifest
from minipool.checkpoint.manifest import DamagedManifestError, Entry, Manifest
from minipool.transfer import spool
from tests.transfer.rig import read_tree, write_tree

EVERY_CHANGE = {"state": "s", "d/e/f": "f", "d/empty/": "", "edited": "new"}


def part_of(job, name="1-1", node=0):
    return spool.checkpoint_directory(job.rig.home, job.cluster, 0, name) / str(node)


@pytest.mark.parametrize(
    ("ad", "restored"),
    [
        ({}, EVERY_CHANGE),
        ({"TransferCheckpoint": "d/e/f"}, {"d/e/f": "f"}),
        ({"TransferCheckpoint": "d/"}, {"d/e/f": "f", "d/empty/": ""}),
        ({"TransferOutput": "result"}, EVERY_CHANGE),
    ],
)
def test_what_a_checkpoint_holds(rig, ad, restored):
    inputs = {"edited": "old", "same": "input"}
    job = rig.job(inputs, TransferInput="edited,same", **ad)
    job.stage_in()
    job.write(EVERY_CHANGE)
    assert job.store().size == sum(map(len, restored.values()))
    job.next_attempt("1-1")
    assert not job.stage_in().has_side
    assert read_tree(job.scratch) == inputs | restored


def test_files_that_cannot_be_stored_do_not_spoil_a_checkpoint_that_did_not_name_them(rig):
    job = rig.job()
    job.write({"env/lib/x": "1"})
    (job.scratch / "env/lib64").symlink_to("lib")
    (job.scratch / "dangling").symlink_to("nowhere")
    os.mkfifo(job.scratch / "pipe")
    assert job.store().error is None
    job.next_attempt("1-1")
    job.stage_in()
    assert read_tree(job.scratch) == {"env/lib/x": "1"}


def test_restored_files_keep_their_mode_and_count_as_outputs(rig):
    job = rig.job()
    job.write({"result": "1"})
    (job.scratch / "result").chmod(0o750)
    job.store()
    job.next_attempt("1-1")
    job.stage_in()
    job.stage_out()
    assert (job.iwd / "result").stat().st_mode & 0o777 == 0o750


def test_each_node_gets_its_own_side_directory_back(rig):
    job = rig.job(nodes=2)
    for node in (0, 1):
        write_tree(job.iwd / f"side{node}", {"image": str(node)})
        job.write({"ignored": ""}, node)
        job.store(node=node, files="none", side=str(job.iwd / f"side{node}"))
    job.next_attempt("1-1")
    for node in (0, 1):
        assert job.stage_in(node, side=str(job.iwd / f"back{node}")).has_side
        assert read_tree(job.iwd / f"back{node}") == {"image": str(node)}
    assert read_tree(job.scratch) == {}


@pytest.mark.parametrize(("entry", "words"), [("absent", "No such file"), ("../x", "outside")])
def test_a_bad_list_stores_nothing(rig, entry, words):
    job = rig.job(TransferCheckpoint=entry)
    assert words in job.store().error
    assert not part_of(job).exists()


def test_a_stored_part_is_never_replaced(rig):
    job = rig.job()
    job.write({"state": "first"})
    job.store()
    job.write({"state": "second"})
    assert job.store().error is None
    job.settle(2)
    assert "settled" in job.store(2).error
    assert read_tree(part_of(job) / "files") == {"state": "first"}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda part: (part / "files/state").write_text("XXXX"), "checksum"),
        (lambda part: (part / "files/state").write_text("g"), "has 1 bytes, not 4"),
        (lambda part: (part / "files/state").unlink(), "files/state"),
        (lambda part: (part / "manifest").write_text(""), "manifest is damaged"),
        (lambda part: (part / "manifest").unlink(), "manifest"),
        (lambda part: (part.rename(part.with_name("x")), part.with_name("1").rename(part)), "node"),
    ],
)
def test_corruption_is_its_own_result_and_restores_nothing(rig, damage, words):
    job = rig.job(nodes=2)
    for node in (0, 1):
        job.write({"a": "fine", "state": "good"}, node)
        job.store(node=node)
    damage(part_of(job))
    job.next_attempt("1-1")
    result = job.stage_in()
    assert result.fault is None and words in result.corrupt_checkpoint
    assert read_tree(job.scratch) == {}


def test_a_newer_manifest_is_refused_and_not_taken_for_damage(rig, monkeypatch):
    job = rig.job()
    job.store()
    path = part_of(job) / "manifest"
    stored = Manifest.decode(path.read_bytes())
    assert (stored.platform, stored.nodes) == ("LINUX", 1)
    monkeypatch.setattr(manifest, "MANIFEST_FORMAT", 2)
    path.write_bytes(stored.encode())
    job.next_attempt("1-1")
    result = job.stage_in()
    assert result.corrupt_checkpoint is None
    assert result.fault.subcode == errno.ENOTSUP and "newer" in result.fault.message


def test_any_changed_byte_of_a_manifest_is_noticed():
    original = Manifest("1-1", 0, 1, "LINUX", {"/o": 3}, [Entry("caf\udce9", 0o100644, 1, 2, 3)])
    stored = original.encode()
    assert Manifest.decode(stored) == original
    for index, byte in enumerate(stored):
        with pytest.raises(DamagedManifestError):
            Manifest.decode(stored[:index] + bytes([byte ^ 2]) + stored[index + 1 :])
