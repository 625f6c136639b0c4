"""What `why` says of a gang in which some ranks wait for another in MPI_Init or MPI_Finalize."""

import sys

import pytest

from tests.harness import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ranks are read on Linux")


def until_said(pool, job, *phrases):
    def said():
        print(text := pool.cli("why", job).stdout)
        return all(phrase in text for phrase in phrases)

    until(said, 60, phrases, pause=0.2)


@pytest.mark.parametrize("mpi", ["mpich-wheel", "openmpi4"])
def test_ranks_that_wait_in_finalize_are_told_from_the_one_that_works(pool, programs, mpi):
    script = "from mpi4py import MPI; import time; time.sleep(100 * (MPI.COMM_WORLD.rank == 1))"
    done = pool.cli("run", "--detach", "-n", 3, "--", programs.python(mpi)[0], "-c", script)
    until_said(pool, done.stdout.split()[0], "ranks 0,2: finalizing", "rank 1: running")


def test_ranks_that_wait_in_init_are_not_called_finalizing(pool, programs):
    script = f"[ $PMI_RANK = 1 ] && sleep 100; exec {programs.c('mpich-debian')[0]}"
    job = pool.cli("run", "--detach", "-n", 2, "--", "sh", "-c", script).stdout.split()[0]
    until_said(pool, job, "rank 0: waiting in MPI_Init", "rank 1: not in MPI_Init yet")
