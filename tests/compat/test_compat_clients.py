"""Other projects' unmodified clients, each with a real computation."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness import is_alive, until

CLIENTS = Path(__file__).with_name("clients")


@pytest.fixture
def client(pool, condor):
    """Starts one of the programs in clients/, under the guard in its sitecustomize.py."""
    env = {**pool.env, "PYTHONPATH": str(CLIENTS), "STRAYS_FILE": str(pool.folder / "strays")}
    started = []

    def start(name):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, CLIENTS / f"use_{name}.py"]
        started.append(psutil.Popen(command, cwd=pool.folder, env=env, **options))
        return started[0]

    yield start
    for process in started:
        if process.poll() is None:
            for member in (*process.children(recursive=True), process):
                member.kill()
        process.communicate()
    assert pool.read("strays") == ""


@pytest.mark.parametrize(("name", "workers"), [("dask", 2), ("parsl", 1)])
def test_workers_compute_on_loopback_and_are_cleaned_up(pool, client, name, workers):
    process = client(name)
    total, *jobs = process.stdout.readline().split()
    assert int(total) == sum(n * n for n in range(100))
    assert len(jobs) == len(pool.client.query(jobs)) == workers

    # The guard cannot see ZeroMQ's sockets, so look at what is open too.
    mark = str(pool.folder / "strays")
    family = [
        member
        for member in psutil.process_iter(["environ"])
        if (member.info["environ"] or {}).get("STRAYS_FILE") == mark
    ]
    pids = {member.pid for member in family}
    sockets = [socket for socket in psutil.net_connections() if socket.pid in pids]
    hosts = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}

    process.communicate("\n", timeout=60)
    assert process.returncode == 0
    until(lambda: not pool.client.query() and not any(map(is_alive, pids)))


def test_pycondor_runs_a_job_and_a_dag(pool, condor, client):
    pool.write("square.sh", "#!/bin/sh\necho $(($1 * $1)) > square.$1", executable=True)
    process = client("pycondor")
    process.communicate(timeout=60)
    assert process.returncode == 0
    condor("wait", "job.log")
    condor("wait", "dag.submit.dagman.log")
    assert [int(pool.read(f"square.{n}")) for n in range(2, 7)] == [4, 9, 16, 25, 36]
    assert pool.client.query() == []
