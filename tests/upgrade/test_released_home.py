"""A home that release 0.1.0 wrote opens whole, and its work finishes.

The release's own code, taken from git, writes the home. The present code then takes over.
"""

import shutil
import subprocess

import psutil
import pytest

from tests.harness import REPOSITORY, until

RELEASE = "2ceeb47"

GANG = """
    #!/usr/bin/env python3
    import os, time
    from mpi4py import MPI
    from minipool.checkpoint import Checkpointer

    world = MPI.COMM_WORLD
    with Checkpointer({"rank": world.rank, "began": "go" not in os.listdir()}) as job:
        for _ in job.steps():
            if world.bcast(os.path.exists("go")):
                break
            time.sleep(0.01)
    states = world.gather((job.restored, job.state))
    if world.rank == 0:
        print(states)
"""

# Each node has a sandbox, and a state file of its own under one name.
SELF_CHECKPOINTING = """
    #!/bin/sh
    [ -e state ] || { echo "node $_CONDOR_PROCNO" > state; exit 85; }
    until [ -e "$1/go" ]; do sleep 0.05; done
    cat state
"""

DAG = """
    JOB first node.sub
    JOB second node.sub
    JOB third node.sub
    VARS first wait="true"
    VARS second wait="until [ -e go ]; do sleep 0.05; done"
    VARS third wait="true"
    PARENT first CHILD second
    PARENT second CHILD third
"""


@pytest.fixture
def release(site, tmp_path):
    """The folder of the release, which shadows the present code for as long as it exists."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "minipool"], cwd=REPOSITORY, capture_output=True
    )
    if archive.returncode:
        pytest.skip("needs a git clone with the project's history")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    site.env["PYTHONPATH"] = str(folder)
    return folder


def submit(site, *lines, flags=()):
    text = "\n".join([*lines, "" if lines[-1].startswith("queue") else "queue"])
    return site.cli("submit", "-", "--terse", *flags, input=text).stdout.split(".")[0]


def ads(site, command, *ids):
    return {(ad["ClusterId"], ad["ProcId"]): ad for ad in site.json(command, *ids)}


def fill_home(site):
    """Returns the ids of the held job and of the rest, once all that can run does."""
    submit(site, "shell = exit $(Process)", "+Project = 7", "queue 3")
    until(lambda: len(site.json("history")) == 3)
    held = submit(site, "shell = echo released", "output = held.out", "hold = true")
    site.write("gang.py", GANG, executable=True)
    site.write("self.sh", SELF_CHECKPOINTING, executable=True)
    library = submit(
        site,
        *("universe = mpi", "machine_count = 2", "executable = gang.py", "output = gang.out"),
        *("getenv = PYTHONPATH", "checkpoint_interval = 1", "log = gang.log"),
    )
    by_exit = submit(
        site,
        *("universe = parallel", "machine_count = 2", "executable = self.sh"),
        *(f"arguments = {site.folder}", "checkpoint_exit_code = 85", "output = self.$(Node)"),
        '+ParallelShutdownPolicy = "WAIT_FOR_ALL"',
    )
    site.write("node.sub", "shell = touch $(JOB).begun; $(wait); echo $(JOB) >> order\nqueue")
    dag = site.json("dag", site.write("a.dag", DAG))
    until((site.folder / "second.begun").exists)
    for gang in (library, by_exit):
        until(lambda gang=gang: site.json("q", gang)[0].get("NumCkpts"), what="a checkpoint")
    return held, [library, by_exit, dag["cluster"]]


def cut_power(site):
    masters_first = sorted(site.processes(), key=lambda process: process.create_time())
    victims = [found for p in masters_first for found in (p, *p.children(recursive=True))]
    for number in ("SIGSTOP", "SIGKILL"):
        subprocess.run(["kill", "-s", number, *(str(p.pid) for p in victims)], capture_output=True)
    until(lambda: not site.processes())


@pytest.mark.parametrize(
    ("ending", "in_place"), [("down", True), ("power cut", True), ("down", False)]
)
def test_it_opens_whole_and_finishes(site, release, ending, in_place):
    site.cli("up", "--nodes", 3, "--cpus", 2)
    assert "minipool.schedd" in psutil.Process(site.pid("schedd")).cmdline()  # the release's name
    held, running = fill_home(site)
    site.cli("userprio", "--set-factor", "somebody", 7)
    history, [waiting] = ads(site, "history"), site.json("q", held)
    site.cli("down") if ending == "down" else cut_power(site)
    del site.env["PYTHONPATH"]
    if in_place:  # otherwise the queued DAG and gang go on using the release's client and library
        shutil.rmtree(release)

    site.cli("up")
    assert len(site.json("status")) >= 3
    found = ads(site, "history")
    assert all(ad.items() <= found[job].items() for job, ad in history.items())
    assert waiting.items() <= site.json("q", held)[0].items()
    assert "somebody" in site.cli("userprio").stdout

    site.write("go", "")
    site.cli("release", held)
    site.cli("wait", held, *running, "--timeout", 60)
    assert site.read("held.out") == "released\n"
    assert site.read("gang.out") == f"{[(True, {'rank': n, 'began': True}) for n in (0, 1)]}\n"
    assert (site.read("self.0"), site.read("self.1")) == ("node 0\n", "node 1\n")
    assert site.read("order").split() == ["first", "second", "third"]
