"""Ranks that would each run alone make their job fail, with the cause."""

import ctypes.util
import subprocess
import sys

import pytest

from minipool.mpi import singleton_guards as guards
from tests.harness import needs_cc
from tests.mpi.installations import OWN

UNSET_PMI = "unset PMI_FD PMI_PORT PMI_RANK PMI_SIZE"
UNIVERSES = pytest.mark.parametrize("mpi_universe", [True, False])

# Starts as an MPICH built for PMIx does, on the real PMIx: with no server it goes on alone.
PMIX_MPICH = r"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
int PMIx_Init(void *, void *, size_t);
void start(void) {
    char process[512];
    int code = PMIx_Init(process, NULL, 0);
    if (code != -25) exit(fprintf(stderr, "PMIX_Init returned %d\n", code) > 0);
    mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}
"""


def cause(driver, command, **options):
    ends = driver.run_gang(command, [1, 1], **options)
    causes = [end.fault.message if end.fault else end.exit.failure for end in ends]
    return next((getattr(each, "what", each) for each in causes if each), None)


@UNIVERSES
@pytest.mark.parametrize("mpi", ["mpich-wheel", "mpich-debian"])
def test_a_program_that_loses_pmi_fails_even_if_its_wrapper_succeeds(
    driver, programs, mpi, mpi_universe
):
    (program,) = programs.c(mpi)
    closing = [sys.executable, "-c", f"import subprocess; subprocess.run({program!r})"]
    for command in (f"env -u PMI_FD {program}; true", closing):
        assert cause(driver, command, mpi=mpi_universe) == guards.NO_PMI
    assert driver.text() == ""


@UNIVERSES
def test_python_notices_a_world_of_one(driver, programs, mpi_universe):
    script = f"{UNSET_PMI}; {' '.join(programs.python())}"
    assert cause(driver, script, mpi=mpi_universe) == guards.WORLD_OF_ONE


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4"])
def test_a_command_that_wipes_the_environment_is_refused(driver, programs, mpi):
    assert guards.CUT_OFF in cause(driver, ["/usr/bin/env", "-i", *programs.c(mpi)])


@pytest.mark.parametrize(("mpi", "flavor"), [("mpich-wheel", None), ("openmpi4", "openmpi")])
def test_a_script_that_wipes_the_environment_is_seen_to(driver, programs, mpi, flavor):
    python = programs.python(mpi)[0]
    script = f"env -i PATH=/bin {python} -c 'from mpi4py import MPI; import time; time.sleep(1)'"
    assert cause(driver, script, flavor=flavor) == guards.CUT_OFF


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"])
def test_an_open_mpi_rank_that_loses_its_launcher_fails(driver, programs, mpi):
    program = programs.c(mpi)[0]
    script = f"unset $(env | grep -oE '^(PMIX_|OMPI_[A-L]|OMPI_MCA_orte)\\w*'); {program}"
    assert cause(driver, script, flavor="openmpi") == guards.WITHOUT_MPIRUN


@needs_cc
def test_an_mpich_that_speaks_only_pmix_fails(driver, tmp_path):
    pmix = ctypes.util.find_library("pmix") or pytest.skip("needs the system's Open MPI")
    main = "void start(void); int sleep(int); int main(int n) { start(); return sleep(n - 1); }"
    for source, options in (
        (PMIX_MPICH, ["-shared", "-fPIC", "-o", "libmpich.so.12", f"-l:{pmix}"]),
        (main, ["-o", "solver", "-L.", "-l:libmpich.so.12", "-Wl,-rpath,$ORIGIN"]),
    ):
        command = ["cc", "-xc", "-", *options]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    solver = tmp_path / "solver"
    assert cause(driver, f"{solver}; true") == guards.PMIX_ONLY
    assert cause(driver, [solver], mpi=False) == guards.PMIX_ONLY
    assert cause(driver, f"{solver} slowly", mpi=False) == guards.PMIX_ONLY


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4", "openmpi5"])
def test_a_launcher_among_the_ranks_fails(driver, programs, mpi):
    (program,) = programs.c(mpi)
    launcher = {"mpich-wheel": OWN / "mpiexec", "openmpi4": "/usr/bin/mpirun.openmpi"}.get(mpi)
    launcher = launcher or programs.python(mpi)[0].replace("bin/python", "bin/mpirun")
    root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    for command in ([launcher, "-n", 1, program], f"{launcher} -n 1 {program}; true"):
        assert guards.SECOND_LAUNCHER in cause(driver, command, environment=root)
    assert driver.text() == ""


@UNIVERSES
def test_what_never_starts_mpi_is_no_failure(driver, mpi_universe):
    idle = "import mpi4py, time; mpi4py.rc.initialize = False; import mpi4py.MPI; time.sleep(0.2)"
    for command in ([sys.executable, "-c", idle], f"env >&2; env -i {sys.executable} -c '{idle}'"):
        assert cause(driver, command, mpi=mpi_universe) is None


def test_a_rank_of_the_world_may_run_a_serial_mpi_tool(driver, programs):
    (program,) = programs.c()
    assert cause(driver, f"({UNSET_PMI}; {program} >/dev/null); {program}") is None
    assert driver.text() == "2 1 01\n"


def test_a_job_with_no_mpi_is_told_how_to_install_one(driver, programs):
    nothing = {"MPI4PY_LIBMPI": "/nonexistent"}
    said = cause(driver, programs.python(), environment=nothing)
    assert said.endswith(f"there: unset MPI4PY_LIBMPI; {sys.executable} -m pip install mpich")
