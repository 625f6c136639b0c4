"""`restart`, a head that stops, and a pool in a systemd unit, all under running jobs."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from minipool import MinipoolError
from minipool.system.home import Home
from minipool.system.master_record import MasterRecord
from tests.cluster.test_cluster_joining import invite, other, refusal  # noqa: F401
from tests.harness import MINIPOOL, is_alive, until

GANG = """
from mpi4py import MPI
import sys
if MPI.COMM_WORLD.rank == 0:
    print("began", flush=True)
line = MPI.COMM_WORLD.bcast(sys.stdin.readline() if MPI.COMM_WORLD.rank == 0 else None)
total = MPI.COMM_WORLD.allreduce(len(line))
if MPI.COMM_WORLD.rank == 0:
    print(total)
"""


def start_waiting(site, machine):
    """A job on that machine, which ends once there is a file `go`."""
    script = f"until [ -e '{site.folder}/go' ]; do sleep 0.1; done"
    job = site.shell(script, requirements=f'Machine == "{machine}"')
    site.until_started(job)
    return job


def assert_undisturbed(site, *jobs):
    site.write("go", "")
    for ad in map(site.finish, jobs):
        assert (ad["ExitCode"], ad["JobRunCount"]) == (0, 1)


def test_a_restart_disturbs_no_job_gang_or_stream(site, other):  # noqa: F811
    site.cli("up", "--nodes", 1, "--cpus", 2)
    (node := other()).cli("join", invite(site), "--name", "far", "--cpus", 2)
    jobs = [start_waiting(site, machine) for machine in ("node1", "far")]
    names = ("master", "starter-node1", "schedd", "collector", "negotiator", "startd-node1")
    before = list(map(site.pid, names))
    command = [MINIPOOL, "run", "-n", "2", "--", sys.executable, "-c", GANG]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=site.folder, env=site.env, **pipes) as run:
        assert run.stdout.readline() == "began\n"
        site.cli("restart")
        node.cli("restart")
        after = list(map(site.pid, names))
        assert (run.communicate("abc\n", timeout=60)[0], run.returncode) == ("8\n", 0)
    assert after[:2] == before[:2] and all(after) and not set(after[2:]) & set(before)
    assert_undisturbed(site, *jobs)
    assert [ad["JobRunCount"] for ad in site.client.history()] == [1, 1, 1]
    until(lambda: site.pid("starter-node1") not in (None, before[1]), what="a new starter")
    idle = site.pid("starter-node1")
    site.cli("restart")
    assert site.pid("starter-node1") != idle
    assert site.cli("run", "--", "echo", "on").stdout == "on\n"


def test_a_mistake_stops_nothing_and_a_good_address_is_taken(start_pool, monkeypatch):
    site = start_pool("--nodes", 1, config="")
    job, schedd = start_waiting(site, "node1"), site.pid("schedd")
    assert "not an address" in refusal(site, "restart", "--listen", "127.0.0..1")
    assert "Cannot listen" in refusal(site, "restart", "--check", "--listen", "192.0.2.1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "is in use" in refusal(site, "restart", "--listen", address)
    bad = site.write("bad.conf", "START = (")
    assert "bad.conf:1" in refusal(site, "restart", "--config", bad)
    site.write("broken/sqlite3.py", "raise ImportError('no SQLite')")
    with monkeypatch.context() as patch, pytest.raises(MinipoolError, match=r"broken: .*no SQLite"):
        patch.setenv("PYTHONPATH", str(site.folder / "broken"))
        site.client.restart()
    assert site.pid("schedd") == schedd

    site.cli("restart", "--listen", f"127.0.0.2:{Home(site.home).contact().port}")
    assert Home(site.home).contact().bound == "127.0.0.2"
    assert_undisturbed(site, job)  # by the client that had the old address


def test_daemons_that_fail_to_start_give_way_to_the_old_ones(site):
    site.cli("up", "--nodes", 1)
    job = start_waiting(site, "node1")
    port = Home(site.home).contact().port
    with socket.socket() as taken:
        taken.bind(("127.0.0.2", port))
        said = refusal(site, "restart", "--listen", f"127.0.0.2:{port}")
    assert "collector failed to start" in said and "up again as it was" in said
    assert_undisturbed(site, job)

    home = Home(site.home)
    MasterRecord.load(home)._replace(link_version=1).save(home)
    assert site.cli("restart", check=False).returncode == 3


def test_a_head_that_stops_and_moves_leaves_other_hosts_jobs_alone(site, other):  # noqa: F811
    site.cli("up", "--nodes", 0)
    (node := other()).cli("join", invite(site), "--name", "far")
    job = start_waiting(site, "far")
    assert "would cut off far" in refusal(site, "restart", "--listen", "127.0.0.2")
    site.cli("down")
    assert site.json("node", "list")[0]["jobs"] == 1
    site.cli("up", "--listen", f"127.0.0.2:{Home(site.home).contact().port}")
    assert "far is up, in the pool at" in node.cli("join", invite(site)).stdout
    assert_undisturbed(site, job)


@pytest.fixture
def unit(site, tmp_path):
    """Gives the home to a unit. Its stand-in `systemctl` keeps a journal and the main pid."""
    site.write(
        "bin/systemctl",
        f"""
        #!{sys.executable}
        import os, socket, subprocess, sys
        if sys.argv[1:] == ["start", "pool.service"]:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notified:
                notified.bind(f"\\0{{os.getpid()}}-unit")
                notified.settimeout(90)
                env = os.environ | {{"NOTIFY_SOCKET": f"@{{os.getpid()}}-unit"}}
                out = open("journal", "a")
                command = [{MINIPOOL!r}, "up", "--foreground"]
                main = subprocess.Popen(command, env=env, stdout=out, stderr=out)
                notified.recv(99)
            open("main", "w").write(str(main.pid))
        """,
        executable=True,
    )
    site.env["PATH"] = f"{site.folder}/bin:{site.env['PATH']}"
    site.home.mkdir()
    (site.home / "unit").write_text("pool.service\n")
    return site


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in uses an abstract socket")
def test_a_units_pool_stays_in_its_unit(unit):
    assert "systemctl start pool.service" in refusal(unit, "q")
    assert "systemctl start pool.service" in refusal(unit, "up", "--foreground")
    unit.cli("up", "--nodes", 1)
    main, job = int(unit.read("main")), start_waiting(unit, "node1")
    until(lambda: "starter-node1: " in unit.read("journal"), what="the starter's log")
    unit.cli("restart")
    os.kill(master := unit.pid("master"), signal.SIGKILL)
    until(lambda: "Adopted the startd-node1" in unit.read("journal"), what="a new master")
    assert unit.pid("master") != master and is_alive(main)
    assert_undisturbed(unit, job)
    assert "systemctl start pool.service" in unit.cli("down").stdout
    until(lambda: not is_alive(main), what="the unit to end")
    assert not unit.processes()
