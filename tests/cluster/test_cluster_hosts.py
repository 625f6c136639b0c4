"""A head and three workers with nothing in common but a network, set up by deploy/provision.sh."""

import shutil

import pytest

from tests.cluster.hosts import provision_pool
from tests.harness import EXAMPLES, until
from tests.mpi import spawners
from tests.mpi.installations import INSTALLATIONS

WORKERS = {"worker1", "worker2", "worker3"}
BALLAST = 4_000_000
# Each rank passes BALLAST bytes to the next, far more than the pool's own traffic, and then is cpi.
HEAVY_CPI = f"""
from mpi4py import MPI
world = MPI.COMM_WORLD
ballast = world.sendrecv(bytes({BALLAST}), (world.rank + 1) % world.size)
assert len(ballast) == {BALLAST}
exec(open("cpi.py").read())
"""


@pytest.fixture(scope="module")
def hosts(shared_lab):
    return provision_pool(shared_lab, sorted(WORKERS), old_platform=["worker3"])


@pytest.fixture
def head(hosts):
    hosts[0].sh(f"rm -rf ./*; cp {EXAMPLES}/cpi/cpi.* .")
    until(lambda: hosts[0].machines() == WORKERS)
    yield hosts[0]
    hosts[0].cli("rm", "--constraint", "true", check=False)
    until(lambda: not hosts[0].json("q"))


def installation(name):
    if not INSTALLATIONS[name].mpicc.exists():
        pytest.skip(f"{name} is not installed: run tests/mpi/get_mpis.sh")
    return INSTALLATIONS[name]


def test_provisioning_again_disturbs_nothing(hosts, head):
    assert head.json("invite")["addresses"] == [head.address]
    before = head.json("status", "--daemons")
    head.provision("head")
    hosts[1].provision("worker")
    hosts[2].provision("worker", "--token", head.cli("invite").stdout)
    after = head.json("status", "--daemons")
    assert {(d["Name"], d["Pid"]) for d in before} == {(d["Name"], d["Pid"]) for d in after}
    assert "other role" in hosts[1].provision("head", check=False).stderr
    assert "worker1" in head.sh("env -i /usr/local/bin/minipool node list")


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4", "openmpi5"])
def test_cpi_crosses_the_links(hosts, head, mpi):
    own = mpi == "mpich-wheel"
    head.write("heavy.py", HEAVY_CPI)
    before = [worker.bytes_sent() for worker in hosts[1:]]
    job = head.submit(f"""
        universe = mpi
        executable = {f"{head.prefix}/bin/python" if own else installation(mpi).python}
        {"" if own else "transfer_executable = false"}
        arguments = heavy.py
        transfer_input_files = heavy.py, cpi.py
        machine_count = 3
        mpi_placement = spread
        output = out
        error = out
        queue""")
    assert not head.cli("wait", job, "--timeout", 60, check=False).returncode, head.read("out")
    *ranks, result = head.read("out").splitlines()
    assert {line.split()[-1] for line in ranks} == WORKERS and "3.14159265" in result
    sent = [worker.bytes_sent() - was for worker, was in zip(hosts[1:], before, strict=True)]
    assert min(sent) > BALLAST


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4"])
def test_run_takes_a_c_program_to_the_workers(head, mpi):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    head.run(installation(mpi).mpicc, "cpi.c", "-o", "cpi", "-lm")
    assert "3.14159265" in head.cli("run", "-n", 3, "--", "./cpi").stdout


def test_run_takes_a_python_program_and_its_folder_to_the_workers(head):
    out = head.cli("run", "-n", 4, "--", "python", "cpi.py").stdout
    assert out.count(" of 4 on worker") == 4 and "3.14159265" in out
    head.write("lib/helper.py", "WORD = 'hello'")
    head.write(
        "main.py",
        """
        #!/usr/bin/env python3
        import sys, mpi4py
        from lib.helper import WORD
        open(sys.argv[1], "w").write(WORD)
        """,
    )
    assert head.cli("run", "--", "./main.py", "/srv/work/lib/result").stderr == ""
    assert head.read("lib/result") == "hello"
    head.write(".hidden", "found")
    assert head.cli("run", "--", "sh", "-c", "cat .hidden").stdout.strip() == "found"


def test_functions_take_their_own_modules_to_the_workers(head):
    head.write("space/package/__init__.py", "from .words import WORD")
    head.write("space/package/words.py", "WORD = 'hello'")
    head.write("helper.py", "from space import package\ndef greet(): return package.WORD")
    head.write(
        "main.py",
        """
        import minipool, helper
        pool = minipool.Pool.connect()
        print(pool.executor(ranks=3).submit(helper.greet).result(60))
        print(pool.executor().submit(open, "main.py").exception(60).__notes__)
        """,
    )
    results, notes = head.sh(f"{head.prefix}/bin/python main.py").splitlines()
    assert results == str(["hello"] * 3) and "away from this host's files" in notes


def test_a_checkpointed_gang_moves_but_not_to_the_old_platform(head):
    head.sh(f"cp {EXAMPLES}/checkpoint-cpi/cpi.py slow.py")
    head.cli("drain", "worker2")
    job = head.submit("""
        universe = mpi
        executable = slow.py
        arguments = 100000000 2000
        machine_count = 2
        requirements = Machine != "worker3" || NumCkpts > 0
        checkpoint_interval = 1
        output = out
        stream_output = true
        queue""")
    until(lambda: head.ad(job)["NumCkpts"])
    assert head.ad(job)["RemoteHosts"].count("@worker1") == 2
    head.cli("drain", "worker1")

    def gated():
        return [r for r in head.json("why", job)["reasons"] if r["code"] == "checkpoint_platform"]

    assert until(gated)[0]["machines"] == ["worker3"]
    head.cli("undrain", "worker2")
    until(lambda: "resumed at step" in head.read("out"))
    assert int(head.read("out").split()[3]) > 0
    assert head.ad(job)["RemoteHosts"].count("@worker2") == 2
    head.cli("undrain", "worker1")


def test_a_cut_off_host_keeps_jobs_within_their_lease_and_never_doubles_one(
    shared_lab, hosts, head, tmp_path
):
    """One cut, long enough to break the links, is short for one job and long for the other."""
    head.write(
        "tick.py",
        f"""
        #!/usr/bin/env python3
        import os, sys, time
        while not os.path.exists("{tmp_path}/stop"):
            with open("{tmp_path}/" + sys.argv[1], "a") as trace:
                print(os.environ["MINIPOOL_MACHINE"], time.monotonic(), file=trace)
            time.sleep(0.05)
        print("finished on", os.environ["MINIPOOL_MACHINE"])
        """,
    )

    def ticks(name, machine):
        lines = (tmp_path / name).read_text().split("\n")[:-1] if (tmp_path / name).exists() else []
        return [float(line.split()[1]) for line in lines if line.startswith(machine)]

    patient, hasty = (
        head.submit(f"""
            executable = tick.py
            arguments = {name}
            output = {name}.out
            job_lease_duration = {lease}
            requirements = Machine == (NumJobStarts == 0 ? "worker1" : "worker2")
            queue""")
        for name, lease in (("patient", 600), ("hasty", 6))
    )
    until(lambda: ticks("patient", "worker1") and ticks("hasty", "worker1"))
    shared_lab.cut_off(hosts[1])
    try:
        moved = until(lambda: ticks("hasty", "worker2"), timeout=60)
        until(lambda: ticks("patient", "worker1")[-1] > moved[0])
        until(lambda: "worker1" not in head.machines())
        (tmp_path / "stop").touch()
        until(lambda: not any("tick.py" in line for line in hosts[1].processes().values()))
    finally:
        shared_lab.plug(hosts[1])
    head.cli("wait", patient, hasty, "--timeout", 60)
    assert max(ticks("hasty", "worker1")) < min(ticks("hasty", "worker2"))
    assert head.read("hasty.out") == "finished on worker2\n"
    assert [e["code"] for e in head.json("why", hasty)["evictions"]] == ["lease_expired"]
    assert head.read("patient.out") == "finished on worker1\n"
    assert head.ad(patient)["NumJobStarts"] == 1
    until(lambda: "worker1" in head.machines())


def test_a_worker_that_loses_power_comes_back_with_a_bare_up(hosts, head):
    job = head.submit('shell = sleep 600\nrequirements = Machine == "worker2"\nqueue')
    until(lambda: head.ad(job)["NumJobStarts"])
    hosts[2].lose_power()
    hosts[2].cli("up")
    until(lambda: head.ad(job)["NumJobStarts"] == 2)


def test_a_clone_of_the_head_is_another_host(shared_lab, head):
    clone = shared_lab.add("head")
    clone.cli("join", head.cli("invite").stdout)
    head.write("where", "#!/bin/sh\npwd\n")
    job = head.submit('executable = where\noutput = out\nrequirements = Machine == "head-2"\nqueue')
    head.cli("wait", job, "--timeout", 60)
    assert "/nodes/head-2/" in head.read("out")
    clone.cli("down")
    assert not clone.processes()


@spawners.ACROSS_HOSTS
@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi5"])
def test_an_executor_spawns_workers_into_the_sandboxes_of_other_hosts(head, mpi):
    python = "python" if mpi == "mpich-wheel" else installation(mpi).python
    only_first = 'if __name__ == "__main__" and os.environ["_CONDOR_PROCNO"] == "0"'
    source = spawners.FUTURES_SOURCE.replace('if __name__ == "__main__"', only_first)
    head.write("futures.py", source)
    done = head.cli("run", "-n", 2, "--cpus", 2, "--", python, "futures.py")
    assert done.stdout == "2 [(4, '1'), (9, '1')]\n"
