"""The checkpoints and outputs of a gang whose nodes have a folder each."""

import pytest

from tests.transfer.rig import read_tree

LISTS = {"TransferCheckpoint": "restart", "TransferOutput": "restart"}


def restart(job):
    """Stores a checkpoint, and restores it in new folders. Returns the conflicts."""
    parts = [job.store(node=node) for node in range(job.nodes)]
    assert not any(part.error for part in parts)
    job.next_attempt(f"{job.attempt}-1")
    for node in range(job.nodes):
        assert job.stage_in(node).fault is None
    return parts[-1].conflicts


def folders(job):
    return [read_tree(site.directory) for site in job.sites]


@pytest.mark.parametrize("ad", [{}, LISTS], ids=["unlisted", "listed"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_a_rewritten_file_outweighs_the_restored_copies(rig, ad, order):
    job = rig.job(nodes=3, **ad)
    for writer, text in ((0, "first"), (0, "second"), (2, "third")):
        job.write({"restart": text}, writer)
        assert not restart(job) and folders(job) == [{"restart": text}] * 3
    job.write({"restart": "last"}, 1)
    assert not any(job.stage_out(node).fault for node in order)
    assert read_tree(job.iwd) == {"restart": "last"}


def test_what_its_writer_removes_does_not_come_back(local_rig):
    job = local_rig.job(nodes=2)
    job.write({"step1/data": "1"})
    restart(job)
    (job.scratch / "step1").rename(job.scratch / "step2")
    restart(job)
    assert folders(job) == [{"step2/data": "1"}] * 2


def test_each_node_keeps_its_own_version_however_often_it_restarts(local_rig):
    job = local_rig.job(nodes=3)
    job.write({"state": "a"}, 0)
    job.write({"state": "b"}, 1)
    assert restart(job) == "state"
    job.write({"state": "new"}, 0)
    assert restart(job) == "state"
    assert folders(job) == [{"state": "new"}, {"state": "b"}, {"state": "new"}]


def test_a_file_and_a_folder_of_one_name_each_stay_with_their_node(local_rig):
    job = local_rig.job(nodes=2)
    job.write({"x": "file"}, 0)
    job.write({"x/y": "inside"}, 1)
    assert restart(job) == "x" and folders(job) == [{"x": "file"}, {"x/y": "inside"}]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_the_lowest_node_keeps_the_name_whichever_is_first_and_a_repeat_changes_nothing(rig, order):
    job = rig.job({"result": "an earlier run's"}, nodes=3)
    for node in range(3):
        job.write({"result": str(node), "same": "same"}, node)
    for _ in range(2):
        told = "".join(f.message for node in order if (f := job.stage_out(node).fault))
        beside = {f"result.job-{job.cluster}.0-node{node}": str(node) for node in (1, 2)}
        assert read_tree(job.iwd) == {"result": "0", "same": "same", **beside}
        assert all(name in told for name in beside)


def test_an_input_that_one_node_changed_comes_home_changed(rig):
    job = rig.job({"data": "old"}, nodes=2, TransferInput="data", TransferOutput="data")
    for node in (0, 1):
        job.stage_in(node)
    job.write({"data": "changed"}, 1)
    assert not any(job.stage_out(node).fault for node in (1, 0))
    assert read_tree(job.iwd) == {"data": "changed"}
