"""The processes that checkpoint together: one alone, or the ranks of an MPI communicator."""

import os
import sys
import time
from array import array
from typing import Any, TypeVar

T = TypeVar("T")

VOTE_SECONDS = 0.1
MAX_STEPS_BETWEEN_VOTES = 256


class Alone:
    rank = 0
    size = 1

    def vote(self, wish: int) -> tuple[int, int]:
        """The highest of the ranks' wishes, and the number of steps until the next vote."""
        return wish, 1

    def gather(self, value: T) -> list[T]:
        return [value]


class Together(Alone):
    """Ranks vote at the same steps, because each vote also settles when the next one is."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self._comm = comm.Dup()  # so that no vote can be mistaken for the program's own traffic
        self._highest = MPI.MAX
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._stride = 1
        self._voted_at = time.monotonic()

    def vote(self, wish: int) -> tuple[int, int]:
        elapsed = max(time.monotonic() - self._voted_at, 1e-9)
        affordable = int(self._stride * VOTE_SECONDS / elapsed)
        stride = max(1, min(affordable, 2 * self._stride, MAX_STEPS_BETWEEN_VOTES))
        outcome = array("q", (0, 0))
        self._comm.Allreduce(array("q", (wish, -stride)), outcome, self._highest)
        self._stride, self._voted_at = -outcome[1], time.monotonic()
        return outcome[0], self._stride

    def gather(self, value: T) -> list[T]:
        return list(self._comm.allgather(value))


def ranks_of(comm: Any) -> Alone:
    """With no communicator: the whole world if the program is one of several ranks."""
    sizes = ("_CONDOR_NPROCS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
    launched = any(os.environ.get(name, "1") != "1" for name in sizes)
    if comm is None and (launched or "mpi4py.MPI" in sys.modules):
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
    return Alone() if comm is None or comm.Get_size() == 1 else Together(comm)
