"""The library against a scripted startd. Real pools and real MPI are in test_checkpoint_pool."""

import subprocess
import sys

import msgspec
import pytest

from minipool.checkpoint import Checkpointer, CheckpointError, notes
from minipool.system.job_client import JobClient


class Startd:
    """Stands in for the job channel, and takes each save at once."""

    def __init__(self):
        self.inbox, self.saves, self.listening = [], [], None

    def want(self, generation, final=False):
        self.inbox.append((notes.WANTED, msgspec.msgpack.encode(notes.Wanted(generation, final))))

    def send(self, topic, payload):
        note = msgspec.msgpack.decode(payload)
        if topic == notes.SAVED:
            self.saves.append(notes.Saved(*note))
            self.inbox.append((notes.RELEASE, msgspec.msgpack.encode(note[0])))
        else:
            self.listening = notes.Listening(*note)

    def receive(self, timeout=0.0):
        assert self.inbox or timeout is not None, "it would wait for ever"
        arrived, self.inbox = self.inbox, []
        return arrived

    def close(self):
        pass


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Each call is a new start of the program, with the directory as the last one left it."""
    monkeypatch.setenv(notes.DIRECTORY_VARIABLE, str(tmp_path / "state"))

    def start(state, **options):
        startd = Startd()
        monkeypatch.setattr(JobClient, "from_environment", lambda: startd)
        monkeypatch.setattr(Checkpointer, "_names", {})
        return startd, Checkpointer(state, **options)

    return start


def test_outside_a_pool_it_only_loops_and_imports_little(tmp_path):
    program = (
        "import sys; from minipool.checkpoint import Checkpointer\n"
        "with Checkpointer(0) as job:\n"
        "    for step in job.steps(5): job.state += step; job.save()\n"
        "print(job.state, {'msgspec', 'zmq', 'mpi4py'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env={}, capture_output=True, text=True
    )
    assert done.stdout == "10 set()\n" and not list(tmp_path.iterdir())


def test_a_restart_takes_up_after_the_saved_step(start):
    startd, job = start([], interval=30)
    assert startd.listening == (True, 30.0) and not job.restored
    for step in job.steps(10):
        job.state.append(step)
        if step == 3:
            startd.want(1)
        if step == 7:
            break
    assert startd.saves == [(1, False, None)]
    startd, job = start([])
    with job:
        assert job.restored and job.state == [0, 1, 2, 3]
        assert list(job.steps(10)) == [4, 5, 6, 7, 8, 9]
    assert not startd.saves and not startd.listening.active


def test_a_final_request_is_met_once_even_if_it_crossed_a_save(start):
    startd, job = start(0)
    job.save()
    startd.want(1, final=True)
    list(job.steps(5))
    assert startd.saves == [(1, False, None), (2, True, None)]


def test_a_failed_write_is_reported_and_keeps_the_earlier_state(start, tmp_path):
    startd, job = start("first")
    job.save()
    [part] = (tmp_path / "state").iterdir()
    part.with_suffix(".pickle.draft").symlink_to("/dev/full")
    job.state = "second"
    job.save()
    assert startd.saves[1].error == "rank 0 could not write its state: No space left on device"
    assert start(None)[1].state == "first"


def test_programs_that_run_in_turn_never_get_each_other_s_state(start, monkeypatch, capsys):
    def run(argument, scratch):
        monkeypatch.setenv("_CONDOR_SCRATCH_DIR", scratch)
        monkeypatch.setattr(sys, "argv", [f"{scratch}/stage.py", f"{scratch}/{argument}"])
        startd, job = start(f"{argument} in {scratch}")
        startd.inbox.append((notes.RELEASE, msgspec.msgpack.encode(4)))
        job.step()
        job.save()
        assert startd.saves[0].generation == 5
        return job.state

    assert [run("a", "/one"), run("b", "/one")] == ["a in /one", "b in /one"]
    assert "starts from the beginning" in capsys.readouterr().err
    assert [run("a", "/two"), run("b", "/two")] == ["a in /one", "b in /one"]


def test_misuse_is_refused_by_name(start):
    _, job = start(0)
    list(job.steps(1))
    with pytest.raises(CheckpointError, match="only one loop"):
        list(job.steps(2))
    with pytest.raises(CheckpointError, match="only one Checkpointer"):
        Checkpointer(0)


def test_another_rank_s_part_is_never_taken_for_none(start, tmp_path):
    start(0)[1].save()
    [part] = (tmp_path / "state").iterdir()
    part.rename(part.with_name(part.name.replace("-0.", "-1.")))
    with pytest.raises(CheckpointError, match="no part for rank 0"):
        start(0)
