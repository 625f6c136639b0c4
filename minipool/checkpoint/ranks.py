"""The processes that checkpoint together: one alone, or the ranks of an MPI communicator."""

import atexit
import os
import sys
import time
from array import array
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

VOTE_SECONDS = 0.1
LAST_VOTE_SECONDS = 1.0
MAX_STEPS_BETWEEN_VOTES = 256


class SingleProcess:
    rank = 0
    size = 1

    def decide(self, demand: Callable[[], int]) -> int:
        """After each step, gives every rank the same answer: the highest demand, or 0."""
        return demand()

    def gather(self, value: T) -> list[T]:
        return [value]

    def finish(self) -> None:
        """No more steps will come."""


class MpiRanks(SingleProcess):
    """Ranks that agree on when to save, by a non-blocking MPI reduction that is here a vote.

    A vote is cast at one step and counted some steps later, so no rank waits for a slower one.
    Each vote also settles how many steps the next one takes, so all ranks count at the same step.
    """

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self._comm = comm.Dup()  # so that no vote can be mistaken for the program's own traffic
        self._mpi = MPI
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._request: Any = None
        self._ballot = array("q", (0, 0))  # MPI may read it until the vote is counted
        self._outcome = array("q", (0, -1))  # the highest demand, and minus the shortest stride
        self._stride = self._steps_left = 1
        self._cast_at = time.monotonic()
        atexit.register(self._finish_if_possible)

    def decide(self, demand: Callable[[], int]) -> int:
        self._steps_left -= 1
        if self._steps_left > 0:
            if self._request and self._request.Test():  # MPI moves a vote on only inside a call
                self._request = None
            return 0
        self.finish()
        decision, now = self._outcome[0], time.monotonic()
        affordable = int(self._stride * VOTE_SECONDS / max(now - self._cast_at, 1e-9))
        self._stride = self._steps_left = -self._outcome[1]
        stride = max(1, min(affordable, 4 * self._stride, MAX_STEPS_BETWEEN_VOTES))
        self._ballot[0] = 0 if decision else demand()  # this save meets what is wanted now
        self._ballot[1] = -stride
        self._request = self._comm.Iallreduce(self._ballot, self._outcome, self._mpi.MAX)
        self._cast_at = now
        return decision

    def gather(self, value: T) -> list[T]:
        return list(self._comm.allgather(value))

    def finish(self) -> None:
        if self._request and not self._mpi.Is_finalized():
            self._request.Wait()
        self._request = None

    def _finish_if_possible(self) -> None:
        """Ends the last vote at exit. The others may never come, as when this rank failed."""
        deadline = time.monotonic() + LAST_VOTE_SECONDS
        while self._request and not self._mpi.Is_finalized() and time.monotonic() < deadline:
            if self._request.Test():
                return


def ranks_of(comm: Any) -> SingleProcess:
    """The ranks of `comm`, which by default is the whole world if there are several."""
    sizes = ("_CONDOR_NPROCS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
    launched = any(os.environ.get(name, "1") != "1" for name in sizes)
    if comm is None and (launched or "mpi4py.MPI" in sys.modules):
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
    return SingleProcess() if comm is None or comm.Get_size() == 1 else MpiRanks(comm)
