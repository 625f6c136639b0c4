"""The MPIs to try. All but the wheel's come from tests/mpi/get_mpis.sh, and skip without it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.harness import CACHE

# Prints the world's size, the sum of its ranks and each rank's node. `ACTION RANK` misbehaves.
C_SOURCE = r"""
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
    int rank, size, sum, node = atoi(getenv("_CONDOR_PROCNO")), nodes[64];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (argc > 2 && atoi(argv[2]) == rank) {
        fprintf(stderr, "last words of %d\n", rank);
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(argv[1], "kill")) raise(SIGKILL);
        return 0;
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Gather(&node, 1, MPI_INT, nodes, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%d %d ", size, sum);
        for (int i = 0; i < size; i++) printf("%d", nodes[i]);
        printf("\n");
    }
    MPI_Finalize();
    return argc == 2 && rank == size - 1 ? atoi(argv[1]) : 0;
}
"""

# The same. Its first argument is a statement for rank 2.
PYTHON_SOURCE = """
import os, sys
from mpi4py import MPI
world = MPI.COMM_WORLD
world.Barrier()
if world.rank == 2 and sys.argv[1:]:
    exec(sys.argv[1])
total, nodes = world.allreduce(world.rank), world.gather(os.environ["_CONDOR_PROCNO"])
if world.rank == 0:
    print(world.size, total, "".join(nodes))
"""


class Installation(NamedTuple):
    flavor: str
    mpicc: Path
    python: Path | None


OWN = Path(sys.executable).parent
INSTALLATIONS = {
    "mpich-wheel": Installation("mpich", OWN / "mpicc", Path(sys.executable)),
    "mpich-debian": Installation("mpich", Path("/usr/bin/mpicc.mpich"), None),
    "openmpi4": Installation("openmpi", Path("/usr/bin/mpicc.openmpi"), Path("/usr/bin/python3")),
    "openmpi5": Installation(
        "openmpi", CACHE / "openmpi5/bin/mpicc", CACHE / "openmpi5/bin/python"
    ),
}


class Programs:
    def __init__(self, folder):
        self._folder = folder
        (folder / "ranks.c").write_text(C_SOURCE)
        (folder / "ranks.py").write_text(PYTHON_SOURCE)

    def c(self, name="mpich-wheel"):
        binary = self._folder / name
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        if not binary.exists():
            compiler = self._installation(name).mpicc
            subprocess.run([compiler, self._folder / "ranks.c", "-o", binary], check=True)
        return [str(binary)]

    def python(self, name="mpich-wheel"):
        return [str(self._installation(name).python), str(self._folder / "ranks.py")]

    def _installation(self, name):
        if not os.path.exists(INSTALLATIONS[name].mpicc):
            pytest.skip(f"{name} is not installed: run tests/mpi/get_mpis.sh")
        return INSTALLATIONS[name]
