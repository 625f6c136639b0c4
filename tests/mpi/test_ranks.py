"""Real MPI programs on two real starters."""

import os
import random
import shlex
import signal
from pathlib import Path

import pytest

from minipool.mpi import flavor
from minipool.protocol import starter as wire
from tests.harness import until
from tests.mpi.installations import INSTALLATIONS
from tests.starter.driver import ENVIRONMENT

EVERY_MPI = pytest.mark.parametrize("mpi", INSTALLATIONS)
WITH_PYTHON = pytest.mark.parametrize("mpi", [n for n, i in INSTALLATIONS.items() if i.python])
ONE_OF_EACH = pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4", "openmpi5"])
UNFINALIZED = "exited with code {} without completing MPI_Finalize"


def succeeded(ends):
    return all(end.exit.code == 0 and end.exit.failure is None for end in ends)


@EVERY_MPI
def test_a_c_program_is_one_world_with_each_rank_in_its_own_slot(driver, programs, mpi):
    ends = driver.run_gang(programs.c(mpi), [2, 1, 1])
    assert succeeded(ends) and all(end.exit.used_mpi for end in ends), driver.text("err")
    assert driver.text() == "4 6 0012\n"


@WITH_PYTHON
def test_a_python_program_runs_directly_in_the_parallel_universe(driver, programs, mpi):
    assert succeeded(driver.run_gang(programs.python(mpi), [1, 1], mpi=False)), driver.text("err")
    assert driver.text() == "2 1 01\n"


@WITH_PYTHON
def test_the_flavor_is_found_through_a_shebang_and_env(tmp_path, programs, mpi):
    python = programs.python(mpi)[0]
    (tmp_path / "job").write_text("#!/usr/bin/env python3\nimport mpi4py\n")
    path = {"PATH": python.rpartition("/")[0]}
    assert flavor.detect("job", [], str(tmp_path), path).flavor == INSTALLATIONS[mpi].flavor
    assert flavor.detect("/bin/sh", ["job"], str(tmp_path), ENVIRONMENT) is None


@EVERY_MPI
def test_the_wrong_flavor_is_diagnosed(driver, programs, mpi):
    right = INSTALLATIONS[mpi].flavor
    programs.c("openmpi4")  # its mpirun is needed
    wrong = "mpich" if right == "openmpi" else "openmpi"
    ends = driver.run_gang(shlex.join(programs.c(mpi)), [1, 1], flavor=wrong)
    assert f"mpi_flavor = {right}" in ends[0].exit.failure.what and driver.text() == ""


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"])
def test_a_parallel_script_that_runs_open_mpi_ranks_alone_fails(driver, programs, mpi):
    ends = driver.run_gang(f"OMPI_MCA_btl=self {programs.c(mpi)[0]}; true", [1, 1], mpi=False)
    assert "minipool mpiexec" in ends[0].exit.failure.what


def test_a_parallel_script_may_run_its_own_mpirun(driver, programs):
    mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe -n 2"
    script = f"[ $PMI_RANK = 1 ] || {mpirun} {programs.c('openmpi4')[0]}"
    assert succeeded(driver.run_gang(script, [1, 1], mpi=False)) and driver.text() == "2 1 00\n"


def test_a_stated_flavor_serves_a_program_behind_a_script(driver, programs):
    assert succeeded(driver.run_gang(programs.c("openmpi4")[0], [1, 1], flavor="openmpi"))
    assert driver.text() == "2 1 01\n"


def test_a_program_without_mpi_is_fine_and_only_rank_0_has_stdin(driver):
    (driver.work / "in").write_text("input")
    ends = driver.run_gang('echo "$PMI_RANK $(cat)"', [2, 1], stdin="in")
    assert succeeded(ends) and not any(end.exit.used_mpi for end in ends)
    assert sorted(driver.lines(3)) == ["0 input", "1 ", "2 "]


@ONE_OF_EACH
@pytest.mark.parametrize(
    ("action", "words"), [("abort", "7"), ("kill", "SIGKILL"), ("return", "MPI_Finalize")]
)
def test_a_failing_c_rank_is_named(driver, programs, mpi, action, words):
    exit = driver.run_gang([*programs.c(mpi), action, 1], [1, 1])[0].exit
    assert exit.failure.rank == 1 and words in exit.failure.what and exit.code != 0, exit
    assert "last words of 1" in driver.text("err")


@pytest.mark.parametrize(
    ("mpi", "statement", "what", "code"),
    [
        ("mpich-wheel", "1 / 0", "raised ZeroDivisionError: division by zero", 1),
        ("openmpi4", "1 / 0", "raised ZeroDivisionError: division by zero", 1),
        ("mpich-wheel", "sys.excepthook = lambda *_: 0; 1 / 0", "called MPI_Abort with code 1", 1),
        ("mpich-wheel", "raise SystemExit(3)", UNFINALIZED.format(3), 3),
        ("mpich-wheel", "sys.exit(4)", UNFINALIZED.format(4), 4),
        ("mpich-wheel", "sys.exit('no input')", UNFINALIZED.format(1), 1),
        ("mpich-wheel", "exit(5)", UNFINALIZED.format(5), 5),
        ("mpich-wheel", "os._exit(0)", UNFINALIZED.format(0), 1),
    ],
)
def test_a_python_error_does_not_hang_in_finalize(driver, programs, mpi, statement, what, code):
    exit = driver.run_gang([*programs.python(mpi), statement], [2, 1])[0].exit
    assert (exit.failure.rank, exit.failure.what, exit.code) == (2, what, code)


def test_a_finalize_that_leaves_mpi_running_is_not_said_to_be_uncalled(driver, programs):
    script = """
import os
from mpi4py import MPI
session = MPI.Session.Init()
MPI.Finalize()
print("called", flush=True)
os._exit(0)
"""
    (end,) = driver.run_gang([programs.python()[0], "-c", script], [1])
    assert (driver.text(), end.exit.failure.what) == ("called\n", UNFINALIZED.format(0))


def test_a_caught_system_exit_is_no_failure(driver, programs):
    statement = "try: sys.exit(3)\nexcept SystemExit as request: assert request.code == 3"
    assert succeeded(driver.run_gang([*programs.python(), statement], [2, 1]))


def test_the_first_cause_is_reported_before_a_peer_that_died_of_it(driver):
    script = """
    if [ $PMI_RANK = 0 ]; then echo 'Fatal error in MPI_Recv' >&2; touch died; exit 1; fi
    while [ ! -e died ]; do sleep 0.01; done; echo the cause >&2; kill -9 $$
    """
    failure = driver.run_gang(script, [1, 1])[0].exit.failure
    assert (failure.rank, failure.stderr) == (1, "the cause")


@pytest.mark.parametrize("in_mpi_universe", [True, False])
def test_a_rank_that_never_initialises_does_not_hang_the_rest(driver, programs, in_mpi_universe):
    script = f"[ $PMI_RANK = 1 ] || exec {programs.c()[0]}"
    ends = driver.run_gang(script, [1, 1], mpi=in_mpi_universe)
    (failure,) = [end.exit.failure for end in ends if end.exit.failure]
    assert (failure.rank, failure.machine) == (1, "node1") and "MPI_Init" in failure.what


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4"])
def test_the_checkpoint_code_is_no_failure(driver, programs, mpi):
    ends = driver.run_gang([*programs.c(mpi), 85], [1, 2], checkpoint_exit_code=85)
    assert {end.run.node: (end.exit.code, end.exit.failure) for end in ends} == {
        0: (0, None),
        1: (85, None),
    }


def test_after_a_soft_signal_ranks_may_take_their_time(driver):
    script = """
    [ $PMI_RANK = 0 ] || trap 'sleep 0.2; echo saved; exit 0' TERM
    echo ready; for i in $(seq 600); do sleep 0.05; done
    """
    (run,) = driver.spawn_gang(script, [2])
    driver.lines(2)
    driver.send(wire.Signal(run, signal.SIGTERM))
    assert driver.expect(wire.Ended, run).exit.failure is None and "saved" in driver.text()


def test_garbage_on_the_pmi_socket_is_a_failure(driver):
    (end,) = driver.run_gang("bash -c 'echo nonsense >&$PMI_FD'; sleep 60", [1])
    assert "nonsense" in end.exit.failure.what


def test_lost_relays_only_delay_the_start(driver, programs):
    losses = iter([True] * 4)
    driver.loses = lambda relay: next(losses, False)
    assert succeeded(driver.run_gang(programs.c(), [1, 1])) and next(losses, None) is None


@pytest.mark.parametrize("victim", ["ranks", "starter"])
def test_no_shared_memory_is_left_after_a_kill(open_driver, programs, victim):
    driver = open_driver
    statement = "print(open('/proc/self/maps').read(), 'end', flush=True); os.system('sleep 60')"
    (run,) = driver.spawn_gang([*programs.python(), statement], [3])
    until(lambda: driver.text().endswith("end\n"))
    if victim == "ranks":
        driver.send(wire.Kill(run))
        driver.expect(wire.Ended, run)
    else:
        os.kill(driver.pids["node0"], signal.SIGKILL)
        os.waitpid(driver.pids["node0"], 0)
        driver.attach()
    segments = {word for word in driver.text().split() if word.startswith("/dev/shm/mpich")}
    if not segments:
        pytest.skip("this MPICH keeps no named segment")
    assert not any(map(os.path.exists, segments))


def test_a_crash_after_a_soft_signal_is_still_a_failure(driver):
    (run,) = driver.spawn_gang("trap 'kill -SEGV $$' USR1; echo; sleep 60 & wait", [1])
    driver.lines(1)
    driver.send(wire.Signal(run, signal.SIGUSR1))
    assert "SIGSEGV" in driver.expect(wire.Ended, run).exit.failure.what


def test_a_python_rank_that_exits_on_a_soft_signal_lets_its_peers_save(driver, programs):
    script = """
import os, signal, sys, time
from mpi4py import MPI
def leave(*_):
    time.sleep(MPI.COMM_WORLD.rank)
    print("saved", flush=True)
    sys.exit(143)
signal.signal(signal.SIGTERM, leave)
os.write(1, b"\\n")  # the handler could not print in the middle of a print
time.sleep(60)
"""
    (run,) = driver.spawn_gang([programs.python()[0], "-c", script], [2])
    driver.lines(2)
    driver.send(wire.Signal(run, signal.SIGTERM))
    assert driver.expect(wire.Ended, run).exit.code == 143 and driver.text().count("saved") == 2


def test_a_damaged_binary_does_not_upset_detection(tmp_path, programs):
    whole = Path(*programs.c()).read_bytes()
    chance = random.Random(0)
    for _ in range(200):
        damaged = bytearray(whole[: chance.choice([70, 900, len(whole)])])
        for _ in range(20):
            damaged[chance.randrange(6, min(len(damaged), 900))] = chance.randrange(256)
        (tmp_path / "job").write_bytes(damaged)
        found = flavor.detect("job", [], str(tmp_path), {})
        assert found is None or found.flavor == "mpich"
