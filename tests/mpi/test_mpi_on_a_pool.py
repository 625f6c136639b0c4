"""Failing ranks, `minipool mpiexec` and HTCondor's wrapper scripts, through the whole product."""

import os
import shlex
import shutil
import signal

import pytest

from tests.harness import MINIPOOL, until


def parallel(pool, script, nodes=2, **commands):
    files = {"output": "out.$(Node)", "error": "err.$(Node)"}
    job = pool.shell(script, universe="parallel", machine_count=nodes, **files, **commands)
    return pool.finish(job)


@pytest.mark.parametrize(
    ("statement", "what", "code"),
    [
        ("raise ValueError('bad mesh')", "raised ValueError: bad mesh", 1),
        ("world.Abort(7)", "called MPI_Abort with code 7", 7),
        ("os.kill(os.getpid(), 9)", "was killed by signal 9", 137),
    ],
)
def test_a_failing_rank_ends_its_gang_and_is_named(pool, programs, statement, what, code):
    done = pool.cli("run", "-n", 4, "--", *programs.python(), statement, check=False)
    assert done.returncode == code
    assert "rank 2 on node" in done.stderr.lower() and what in done.stderr


def test_a_program_without_mpi_runs_once_for_each_rank(pool):
    assert len(pool.cli("run", "-n", 4, "--", "hostname").stdout.split()) == 4


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4"])
def test_mpiexec_on_node_0_is_repeatable_and_brings_back_output_and_code(pool, programs, mpi):
    (program,) = programs.c(mpi)
    script = f"""
    [ $_CONDOR_PROCNO = 0 ] || exit 0
    minipool mpiexec {program}; echo code $?
    minipool mpiexec -n 2 {program} 5; echo code $?
    """
    assert parallel(pool, script, request_cpus=2)["ExitCode"] == 0
    assert pool.read("out.0") == "4 6 0011\ncode 0\n2 1 01\ncode 5\n", pool.read("err.0")


def test_mpiexec_on_every_node_waits_for_each_ones_set_up(pool):
    script = """
    [ $_CONDOR_PROCNO = 0 ] || sleep 0.5; echo made$_CONDOR_PROCNO >file; export SET=here
    echo piped | minipool mpiexec sh -c 'echo `cat file` $SET `cat`'
    echo code $?
    """
    transfer = {"should_transfer_files": "YES", "+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
    parallel(pool, script, **transfer)
    assert sorted(pool.read("out.0").splitlines()) == ["code 0", "made0 here piped", "made1 here"]
    assert pool.read("out.1") == "code 0\n"


def test_mpiexec_passes_on_a_flood_and_names_a_failure(pool, programs):
    script = f"""
    minipool mpiexec head -c 5000000 /dev/zero | wc -c
    minipool mpiexec no-such-program; echo code $?
    minipool mpiexec {shlex.join(programs.c())} abort 1
    """
    assert parallel(pool, script)["ExitCode"] == 7
    assert pool.read("out.0").split() == ["10000000", "code", "127"]
    errors = pool.read("err.0")
    assert "no-such-program: No such file" in errors and "last words of 1" in errors
    assert "Rank 1 on node" in errors and "called MPI_Abort with code 7" in errors


def test_mpiexec_uses_a_serial_jobs_cpus_and_is_refused_outside_a_job(pool, programs):
    done = pool.cli("run", "--cpus", 2, "--", MINIPOOL, "mpiexec", *programs.c())
    assert done.stdout == "2 1 00\n"
    assert "only inside a job" in pool.cli("mpiexec", "true", check=False).stderr


@pytest.mark.parametrize(
    ("script", "mpi"), [("openmpiscript", "openmpi4"), ("mp2script", "mpich-wheel")]
)
def test_htcondors_wrapper_scripts(pool, programs, script, mpi):
    shutil.copyfile(*programs.c(mpi), pool.folder / "solver")
    job = pool.submit(f"""
        universe = parallel
        executable = {script}
        arguments = solver
        transfer_input_files = solver
        should_transfer_files = yes
        machine_count = 2
        request_cpus = 2
        output = out.$(Node)
        error = err.$(Node)
        queue
    """)
    assert pool.finish(job)["ExitCode"] == 0, pool.read("err.0")
    assert pool.read("out.0") == "4 6 0011\n"


def test_a_gang_starts_up_across_the_death_of_a_startd(start_pool, programs):
    pool = start_pool("--nodes", 2, "--cpus", 1)
    script = f"echo; while [ ! -e go ]; do sleep 0.02; done; exec {programs.c()[0]}"
    job = pool.shell(script, universe="mpi", machine_count=2, output="out")
    until(lambda: pool.read("out") == "\n\n")
    os.kill(pool.pid("startd-node2"), signal.SIGKILL)
    (pool.folder / "go").touch()
    ad = pool.finish(job)
    assert (ad["ExitCode"], ad["NumJobStarts"], pool.read("out")) == (0, 1, "\n\n2 1 01\n")
