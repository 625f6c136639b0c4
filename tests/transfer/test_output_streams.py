"""Stdout comes home exactly once: streamed, shared by a gang, and across checkpoints."""

import asyncio
import os
import shutil

import pytest

from minipool.daemons.schedd.storage.grants import GrantReader
from minipool.protocol.codes import NODE_PLACEHOLDER
from minipool.protocol.execution import PeekOutput
from minipool.protocol.transfer import Ask, Stream
from minipool.transfer import appends
from minipool.transfer.wire import BATCH_BYTES, Append
from tests.harness import until
from tests.transfer.rig import read_tree


def wait_for_text(path, text):
    until(lambda: path.exists() and path.read_text() == text)


def test_streamed_output_arrives_while_the_job_runs_and_survives_a_new_mover(rig):
    job = rig.job({"out": "an earlier run's"}, Out="out", Err="out", StreamOut=True)
    first = "line\n" * BATCH_BYTES
    job.print(first)
    rig.send(Stream(job.site))
    wait_for_text(job.iwd / "out", first)
    rig.restart_mover()
    job.print("more")
    rig.send(Stream(job.site))
    wait_for_text(job.iwd / "out", first + "more")
    job.print(" and the end")
    for _ in range(2):
        assert job.stage_out().fault is None
        assert (job.iwd / "out").read_text() == first + "more and the end"


def test_the_nodes_of_a_gang_share_a_file_line_by_line(rig):
    job = rig.job(nodes=2, Out="out", StreamOut=True)
    job.print("zero\nhalf a", node=0)
    rig.send(*map(Stream, job.sites))
    wait_for_text(job.iwd / "out", "zero\n")
    job.print("one\n", node=1)
    wait_for_text(job.iwd / "out", "zero\none\n")
    job.print(" line\n", node=0)
    for node in (0, 1, 0, 1):
        job.stage_out(node)
    assert (job.iwd / "out").read_text() == "zero\none\nhalf a line\n"


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("is_file_put_back", [False, True])
def test_a_restored_spool_neither_doubles_nor_loses_a_line(rig, tmp_path, nodes, is_file_put_back):
    job = rig.job(nodes=nodes, Out="out", StreamOut=True)
    rig.send(*map(Stream, job.sites))
    lines = []

    def print_on_each_node(word):
        for node in range(nodes):
            lines.append(f"{word} {node}\n")
            job.print(lines[-1], node)
            wait_for_text(job.iwd / "out", "".join(lines))

    print_on_each_node("before")
    shutil.copytree(rig.home.spool, tmp_path / "backup")
    print_on_each_node("since")
    shutil.copytree(tmp_path / "backup", rig.home.spool, dirs_exist_ok=True)
    if is_file_put_back:
        (job.iwd / "out").write_text("".join(lines[:nodes]))
    for node in range(nodes):
        lines.append(f"after {node}\n")
        job.print(lines[-1], node)
    until(lambda: (job.iwd / "out").read_text().count("after") == nodes)
    assert sorted((job.iwd / "out").read_text().splitlines(True)) == sorted(lines)


@pytest.mark.parametrize("is_file_put_back", [False, True])
def test_nor_does_it_between_checkpoints_and_with_a_new_mover(rig, tmp_path, is_file_put_back):
    job = rig.job(nodes=2, Out="out")
    job.print("before\n")
    job.store(1)
    shutil.copytree(rig.home.spool, tmp_path / "backup")
    job.print("since\n")
    job.store(2)
    shutil.copytree(tmp_path / "backup", rig.home.spool, dirs_exist_ok=True)
    if is_file_put_back:
        (job.iwd / "out").write_text("before\n")
    rig.restart_mover()
    job.stage_out()
    assert (job.iwd / "out").read_text() == "before\nsince\n"


def test_a_restart_drops_the_output_of_work_that_is_done_again(rig):
    job = rig.job(Out="out")
    job.print("1\n")
    job.store()
    job.print("2\n")
    job.stage_out(files=False)
    assert (job.iwd / "out").read_text() == "1\n2\n"
    job.next_attempt("1-1")
    job.stage_in()
    job.print("2\n3\n")
    questions = [PeekOutput(1, job.site.run, "stdout", offset, 100) for offset in (0, 2, 4, 6)]
    peeks = [rig.do(Ask(job.site, question)).value for question in questions]
    assert peeks == [b"1\n2\n3\n", b"2\n3\n", b"3\n", b""]
    rig.restart_mover()
    job.stage_out()
    assert (job.iwd / "out").read_text() == "1\n2\n3\n"


def test_a_gang_is_rewound_once_however_late_a_node_starts(rig):
    job = rig.job(nodes=2, Out="out", Err=f"err{NODE_PLACEHOLDER}")
    for node in (0, 1):
        job.print(f"a{node}\n", node)
        job.store(node=node)
    job.print("redone\n")
    job.stage_out(files=False)
    job.next_attempt("1-1")
    for node in (0, 1):
        job.stage_in(node)
        job.print(f"b{node}\n", node)
        job.stage_out(node)
    assert read_tree(job.iwd) == {"out": "a0\na1\nb0\nb1\n", "err0": "", "err1": ""}


@pytest.mark.parametrize("how", [{"sandbox": False}, {"StreamOut": True}])
def test_output_that_could_be_watched_is_never_taken_back(rig, how):
    job = rig.job({"out": ""}, Out="out", **how)
    assert job.store().error is None
    (job.iwd / "out").write_text("1\n2\n")
    job.next_attempt("1-1")
    assert job.stage_in().fault is None
    assert read_tree(job.iwd) == {"out": "1\n2\n"}


@pytest.mark.parametrize("written", [False, True])
def test_a_crash_beside_the_write_neither_doubles_nor_loses_it(local_rig, monkeypatch, written):
    job = local_rig.job(nodes=2, Out="out")
    grants = GrantReader(local_rig.home.queue_file)

    def append(node, text):
        request = Append(job.sites[node].run, "_condor_stdout", 0, memoryview(text))
        return asyncio.run(appends.append(local_rig.home, grants.grant(request.run), request))

    def die(file, data, write=os.write):
        if written:
            write(file, data)
        monkeypatch.setattr(os, "pwrite", lambda *_: None)  # the dead keep no ledger
        raise SystemExit

    monkeypatch.setattr(os, "write", die)
    with pytest.raises(SystemExit):
        append(0, b"zero\n")
    monkeypatch.undo()
    append(1, b"one!\n")
    assert append(0, b"zero\n").count == 5
    assert sorted((job.iwd / "out").read_text().split()) == ["one!", "zero"]
