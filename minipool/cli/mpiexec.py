"""`minipool mpiexec`: for job scripts that set things up before they launch MPI."""

import os
import sys

import click

from minipool.mpi import helpers


def _slot_cpus() -> int:
    """The CPUs of a job that is not a gang. The starter knows a gang's own slots."""
    try:
        with open(os.environ["_CONDOR_MACHINE_AD"], errors="replace") as ad:
            return next(int(line[7:]) for line in ad if line.startswith("Cpus = "))
    except (KeyError, OSError, ValueError, StopIteration):
        return 1


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-n",
    "-np",
    "count",
    type=click.IntRange(min=1, max=2**31),
    metavar="K",
    help="How many ranks. Default: one for each CPU of the job's slots.",
)
@click.option(
    "--collective",
    is_flag=True,
    help="Wait until every node's script has called this too, however long its set-up takes.",
)
@click.argument("command", nargs=-1, required=True)
def mpiexec(count: int | None, collective: bool, command: tuple[str, ...]) -> None:
    """Inside a job: start MPI ranks over the job's own slots.

    Call it on node 0 of a parallel job, or on every node. The ranks' output and exit code come
    back, and it may be called again. MPICH and Open MPI programs both work.

    \b
      minipool mpiexec ./solver input.dat
      minipool mpiexec -n 8 python model.py
    """
    sys.exit(helpers.mpiexec(list(command), count, _slot_cpus(), collective))
