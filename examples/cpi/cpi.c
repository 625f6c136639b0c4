/* Pi as the integral of 4 / (1 + x^2) from 0 to 1, shared among MPI ranks.
 * Build it with: mpicc -O2 -o cpi cpi.c */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAME_LENGTH = 256 };

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    long intervals = argc > 1 ? atol(argv[1]) : 100000;
    double share = 0, pi = 0;
    for (long i = rank; i < intervals; i += size) {
        double x = (i + 0.5) / intervals;
        share += 4 / (1 + x * x) / intervals;
    }
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);

    char name[NAME_LENGTH] = {0}, *names = calloc(size, NAME_LENGTH);
    const char *machine = getenv("MINIPOOL_MACHINE");
    snprintf(name, NAME_LENGTH, "%s", machine ? machine : "this host");
    MPI_Gather(name, NAME_LENGTH, MPI_CHAR, names, NAME_LENGTH, MPI_CHAR, 0, MPI_COMM_WORLD);

    if (rank == 0) {
        for (int i = 0; i < size; i++)
            printf("rank %d of %d on %s\n", i, size, names + i * NAME_LENGTH);
        printf("pi is approximately %.16f\n", pi);
    }
    free(names);
    MPI_Finalize();
    return 0;
}
