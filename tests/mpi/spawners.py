"""Programs that call MPI_Comm_spawn."""

import pytest

# At each spawn across hosts, Open MPI 5.0's mpirun uses memory that it has freed, and may crash.
ACROSS_HOSTS = pytest.mark.flaky(reruns=8, only_rerun="from a fault of Open MPI 5")

# Each child prints its rank, program number, universe, node, folder and arguments.
C_SOURCE = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    MPI_Comm parent, other;
    int rank, found, *universe, *appnum;
    char folder[4096];
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        char *programs[] = {argv[0], argv[0]}, *none[] = {NULL}, **arguments[] = {argv + 1, none};
        int counts[] = {1, 2};
        MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};
        MPI_Info_create(&infos[1]);
        MPI_Info_set(infos[1], "wdir", "/");
        MPI_Comm_spawn_multiple(
            2, programs, arguments, counts, infos, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    } else {
        other = parent;
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found);
        char line[8192], *end = line;
        end += sprintf(end, "%d %d %d %s ", rank, *appnum, *universe, getcwd(folder, 4096));
        for (int i = 1; i < argc; i++) end += sprintf(end, "[%s]", argv[i]);
        sprintf(end, "\n");
        fputs(line, stdout);
    }
    MPI_Barrier(other);
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
}
"""

# Runs the statement in its first argument. `spawn` gives its children one in the same way.
PYTHON_SOURCE = """
import os, signal, sys, time
from mpi4py import MPI
world, parent, node = MPI.COMM_WORLD, MPI.Comm.Get_parent(), os.environ.get("_CONDOR_PROCNO")

# MPICH's Disconnect does not wait, and a child fails in MPI_Init if its parent has exited.
def connected(other):
    other.Barrier()
    return other

def spawn(count, statement):
    return connected(MPI.COMM_SELF.Spawn(sys.executable, [__file__, statement], count))

def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")

if parent:
    connected(parent)
exec(sys.argv[1])
"""

FUTURES_SOURCE = """
import os, sys
from mpi4py.futures import MPIPoolExecutor

def square(number):
    return number * number, os.environ.get("OMP_NUM_THREADS")

if __name__ == "__main__":
    with MPIPoolExecutor(*map(int, sys.argv[1:])) as executor:
        print(executor.num_workers, list(executor.map(square, [2, 3])))
"""
