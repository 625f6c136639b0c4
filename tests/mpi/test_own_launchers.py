"""A script's own `mpirun`, and a pool that has no MPI at all."""

import sys

import pytest

from tests.mpi.installations import OWN

AS_ROOT = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
ANY_SIZE = (
    "OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"
)


@pytest.mark.parametrize(
    ("mpi", "language", "launcher", "universe"),
    [
        ("openmpi4", "c", "mpirun", "vanilla"),
        ("openmpi5", "python", "mpiexec", "parallel"),
        ("mpich-wheel", "python", "mpirun", "vanilla"),
    ],
)
def test_on_the_default_path_a_program_gets_its_own_launcher(
    pool, programs, mpi, language, launcher, universe
):
    program = " ".join(getattr(programs, language)(mpi))
    script = f"{AS_ROOT} {ANY_SIZE} {launcher} -n 2 {program}"
    gang = {"machine_count": 1} if universe == "parallel" else {}
    job = pool.shell(script, universe=universe, output="out", error="err", **gang)
    assert pool.finish(job)["ExitCode"] == 0, pool.read("err")
    assert pool.read("out") == "2 1 00\n"


def test_mpichs_launcher_fails_on_an_open_mpi_program(pool, programs):
    done = pool.cli("run", "--", OWN / "mpirun", "-n", 2, *programs.c("openmpi4"), check=False)
    assert done.returncode and done.stdout == ""
    assert "Open_MPI_program_was_started_by_the_mpirun_of_MPICH" in done.stderr


def test_with_no_mpi_the_pool_works_and_says_how_to_get_one(site, programs):
    site.env["MPI4PY_LIBMPI"] = "/nonexistent"
    command = f"{sys.executable} -m pip install mpich"
    assert command in site.cli("up", "--cpus", 2).stderr
    assert command in site.cli("doctor").stdout
    assert command in site.cli("run", "-n", 2, "--", *programs.python(), check=False).stderr
    assert len(site.cli("run", "-n", 2, "--", "hostname").stdout.split()) == 2
    assert site.cli("run", "-n", 2, "--", *programs.c()).stdout == "2 1 01\n"
