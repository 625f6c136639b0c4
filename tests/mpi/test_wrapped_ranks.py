"""Which MPI ranks are launched for, where their command does not show it or nodes differ."""

import shlex
import shutil

import pytest

from minipool.mpi import flavor, verdict
from minipool.mpi import singleton_guards as guards
from minipool.protocol import starter as wire
from tests.mpi.test_lone_ranks import cause


def activated(python):
    return {"PATH": f"{python.rpartition('/')[0]}:/usr/bin:/bin"}


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4", "openmpi5"])
def test_a_program_among_a_wrappers_arguments_decides(driver, programs, mpi):
    assert cause(driver, [shutil.which("timeout"), "60", *programs.c(mpi)]) is None
    assert driver.text() == "2 1 01\n"


def test_a_script_gets_the_mpi_of_the_active_environment(driver, programs):
    python, program = programs.python("openmpi5")
    assert cause(driver, f"python3 {program}", environment=activated(python)) is None
    assert driver.text() == "2 1 01\n"


def test_the_systems_mpi_is_no_sign(programs):
    python, _ = programs.python("openmpi4")
    assert flavor.behind_wrapper("/bin/sh", ["job"], "/", activated(python)) is None


def test_a_plain_program_is_not_taken_to_use_the_environments_mpi(programs):
    python, _ = programs.python("openmpi5")
    assert flavor.behind_wrapper("/bin/echo", [], "/", activated(python)) is None


def test_a_wrong_guess_fails_even_if_the_script_succeeds(driver, programs):
    environment = activated(programs.python("openmpi5")[0])
    slow = "import mpi4py, time; mpi4py.rc.initialize = False; from mpi4py import MPI; "
    script = shlex.join([programs.python()[0], "-c", slow + "time.sleep(0.5); MPI.Init()"])
    assert cause(driver, f"{script}; true", environment=environment) == verdict.WRONG_FOR_MPICH


def test_open_mpi_5s_launcher_among_the_ranks_runs_nothing(driver, programs):
    environment = activated(programs.python("openmpi5")[0])
    script = f"mpirun -n 1 {programs.c('openmpi5')[0]}; true"
    assert cause(driver, script, environment=environment) == guards.SECOND_LAUNCHER
    assert driver.text() == ""


@pytest.mark.parametrize("mpis", [("mpich-wheel", "openmpi4"), ("openmpi4", "mpich-wheel")])
def test_nodes_with_different_mpis_fail(driver, programs, monkeypatch, mpis):
    binaries, send = [programs.c(mpi) for mpi in mpis], driver.send

    def send_each_its_own(message):
        if isinstance(message, wire.Spawn):
            message.program.argv = binaries[message.run.node]
            message.program.executable = message.program.argv[0]
        send(message)

    monkeypatch.setattr(driver, "send", send_each_its_own)
    assert cause(driver, binaries[0]) == verdict.MIXED_MPIS


def test_a_guess_does_not_bind_other_hosts_to_open_mpi(driver, programs, monkeypatch):
    environment = activated(programs.python("openmpi5")[0])
    monkeypatch.setitem(driver.addresses, driver.machine_of(1), "127.0.0.2")
    assert cause(driver, "echo ${OMPI_COMM_WORLD_SIZE-none}", environment=environment) is None
    assert driver.text() == "none\nnone\n"
