"""MPI_Comm_spawn, with real MPIs on real starters."""

import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from minipool.protocol import starter as wire
from tests.harness import until
from tests.mpi import spawners
from tests.mpi.installations import INSTALLATIONS

EACH_MPI = pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4", "openmpi5"])
BOTH_FLAVORS = pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi5"])


@pytest.fixture
def python(programs, tmp_path):
    (tmp_path / "spawner.py").write_text(spawners.PYTHON_SOURCE)

    def command(statement, mpi="mpich-wheel"):
        return [programs.python(mpi)[0], str(tmp_path / "spawner.py"), statement]

    return command


def run(driver, command, ranks, **options):
    ends = driver.run_gang(command, ranks, **options)
    assert all(end.exit.code == 0 and not end.exit.failure for end in ends), (
        ends,
        driver.text("err"),
    )
    # MPICH's UCX logs to stdout when a peer that has disconnected exits first.
    return sorted(line for line in driver.text().splitlines() if " UCX " not in line)


def failure(driver, command, ranks, **options):
    return driver.run_gang(command, ranks, **options)[0].exit.failure


@EACH_MPI
def test_several_programs_get_their_arguments_and_folders(driver, programs, tmp_path, mpi):
    programs.c(mpi)  # skips if that MPI is missing
    (tmp_path / "spawner.c").write_text(spawners.C_SOURCE)
    subprocess.run([INSTALLATIONS[mpi].mpicc, "spawner.c", "-o", "it"], cwd=tmp_path, check=True)
    lines = run(driver, [tmp_path / "it", "a b", "", "x=\\y", "endcmd"], [1, 1], cpus=3)
    assert lines == [f"0 0 6 {tmp_path} [a b][][x=\\y][endcmd]", "1 1 6 / ", "2 1 6 / "]


@BOTH_FLAVORS
def test_cpus_are_free_again_once_slow_children_have_gone(driver, python, mpi):
    child = "parent.Disconnect(); time.sleep(0.5); say(node)"
    script = f"for _ in range(2 * (world.rank == 0)): spawn(2, {child!r}).Disconnect()"
    assert run(driver, python(script, mpi), [1, 1], cpus=2) == ["0", "0", "1", "1"]


@BOTH_FLAVORS
def test_children_spawn_too(driver, python, mpi):
    last = "parent.send(7, 0); parent.Disconnect()"
    middle = f"c = spawn(1, {last!r}); parent.send(c.recv() + 1, 0); c.Disconnect()"
    script = f"c = spawn(1, {middle + '; parent.Disconnect()'!r}); say(c.recv()); c.Disconnect()"
    assert run(driver, python(script, mpi), [1], cpus=3) == ["8"]


@EACH_MPI
def test_spawning_beyond_the_jobs_cpus_says_what_to_ask_for(driver, python, mpi):
    what = failure(driver, python("spawn(3, 'pass')", mpi), [1], cpus=2).what
    assert "asked for 3 more beside the 1 running" in what and "request_cpus = 4" in what


@BOTH_FLAVORS
@pytest.mark.parametrize(
    ("script", "what"),
    [
        ("spawn(1, '1 / 0').recv()", "(spawned) raised ZeroDivisionError"),
        ("spawn(1, 'parent.recv()'); raise KeyError", "raised KeyError"),
        ("spawn(1, 'os._exit(0)').recv()", "without completing MPI_Finalize"),
        ("MPI.COMM_SELF.Spawn('no-such-program')", "no-such-program"),
        ("MPI.COMM_SELF.Spawn('true')", "(spawned) exited without"),
    ],
    ids=["child", "parent", "early", "missing", "no MPI"],
)
def test_a_failure_ends_the_job_and_is_named(driver, python, mpi, script, what):
    found = failure(driver, python(script, mpi), [1], cpus=2)
    assert what in found.what + found.stderr


def test_the_path_and_wdir_keys_find_a_program(driver, python, tmp_path):
    (tmp_path / "my bin").mkdir()
    worker = tmp_path / "my bin/worker"
    child = python("say(os.getcwd()); parent.Disconnect()")
    worker.write_text(f"#!/bin/sh\nexec {shlex.join(child)}\n")
    worker.chmod(0o755)
    info = f"MPI.Info.Create({{'path': '/none:{worker.parent}', 'wdir': 'my bin'}})"
    script = f"connected(MPI.COMM_SELF.Spawn('worker', info={info})).Disconnect()"
    assert run(driver, python(script), [1], cpus=2) == [str(worker.parent)]


@BOTH_FLAVORS
def test_a_signal_and_a_kill_reach_the_children(driver, python, mpi):
    wait = "signal.signal(15, lambda *_: say('told')); say(os.getpid())\nwhile 1: time.sleep(0.1)"
    (gang,) = driver.spawn_gang(python(f"spawn(1, {wait!r}); {wait}", mpi), [1], cpus=2)
    pids = driver.lines(2)
    driver.send(wire.Signal(gang, signal.SIGTERM))
    assert driver.lines(4)[2:] == ["told", "told"]
    driver.send(wire.Kill(gang))
    driver.expect(wire.Ended, gang)
    until(lambda: not any(psutil.pid_exists(int(pid)) for pid in pids))


def test_a_serial_job_whose_mpi_finds_no_launcher_to_spawn_with_is_ended(driver, python):
    end = driver.run(python("spawn(1, 'pass')"), environment={"PATH": "/none"})
    assert end.exit.code == 1 and "run -n 1 --cpus N" in end.exit.failure.what


def test_a_published_name_is_found_on_another_node(driver, python):
    script = """
if world.rank: MPI.Publish_name("my service", "port")
world.Barrier()
say(MPI.Lookup_name("my service"))
"""
    assert run(driver, python(script), [1, 1]) == ["port", "port"]


def test_an_mpi_error_in_a_thread_ends_the_job(driver, python):
    script = """
import threading
threading.Thread(target=MPI.Lookup_name, args=["none"]).start()
threading.Event().wait()
"""
    assert "MPI" in failure(driver, python(script), [1]).what


@pytest.fixture
def futures(pool):
    pool.write("futures.py", spawners.FUTURES_SOURCE)

    def command(*words):
        return pool.cli("run", *words, check=False)

    return command


def test_an_executor_gets_a_worker_for_each_free_cpu(futures):
    done = futures("-n", 1, "--cpus", 2, "--", sys.executable, "futures.py")
    assert done.stdout == "1 [(4, '1'), (9, '1')]\n", done.stderr


def test_an_executor_with_no_free_cpu_fails_and_says_so(futures):
    done = futures("-n", 1, "--", sys.executable, "futures.py")
    assert done.returncode == 1 and "run --cpus 2" in done.stderr


def test_ranks_of_minipool_mpiexec_spawn_on_its_other_nodes(pool):
    pool.write("futures.py", spawners.FUTURES_SOURCE)
    script = "[ $_CONDOR_PROCNO != 0 ] || minipool mpiexec -n 1 python futures.py"
    job = pool.shell(script, universe="parallel", machine_count=3, output="out.$(Node)")
    assert pool.finish(job)["ExitCode"] == 0
    assert pool.read("out.0") == "2 [(4, '1'), (9, '1')]\n"
