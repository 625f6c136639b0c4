"""The job's side: `python -m minipool.executor.call MARKER [mpi]` runs the task on its stdin."""

import os
import pickle
import sys
import traceback

import cloudpickle

from minipool.executor.envelope import seal


def main(marker: str, mpi: str = "") -> int:
    rank, task = 0, sys.stdin.buffer.read()
    if mpi:
        from mpi4py import MPI
        from mpi4py.util.pkl5 import Intracomm

        rank, task = MPI.COMM_WORLD.rank, Intracomm(MPI.COMM_WORLD).bcast(task)
    outcome: tuple[int, bytes, str | None]
    try:
        sys.path[:0], call = pickle.loads(task)
        function, arguments, keywords = pickle.loads(call)
        outcome = (rank, cloudpickle.dumps(function(*arguments, **keywords)), None)
    except BaseException as error:
        outcome = (rank, _pickled(error), traceback.format_exc())
    sys.stdout.flush()
    with open(1, "wb", closefd=False) as stdout:
        stdout.write(seal(marker.encode(), pickle.dumps(outcome)))
    if mpi and outcome[2] is not None:
        sys.stderr.flush()
        os._exit(1)  # MPI_Finalize would wait for peers that wait for this rank
    return 0 if outcome[2] is None else 1


def _pickled(error: BaseException) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(error)
        pickle.loads(pickled)  # many exceptions pickle, but cannot be made again
    except Exception:
        return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    return pickled


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
