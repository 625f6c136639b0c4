"""The job's side: `python -m minipool.executor.call MARKER [mpi]` runs the task on its stdin."""

import contextlib
import os
import pickle
import sys
import traceback
from collections.abc import Callable

import cloudpickle

from minipool.executor.own_modules import SourceImporter
from minipool.executor.results import frame_result


class ForEach:
    """One chunk of a `map`. It is defined here so that unpickling it loads nothing more."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        self._function = function
        self.__name__ = name

    def __call__(self, chunk: list[tuple[object, ...]]) -> list[object]:
        return [self._function(*arguments) for arguments in chunk]


def main(marker: str, mpi: str = "") -> int:
    rank, task = 0, sys.stdin.buffer.read()
    if mpi:
        from mpi4py import MPI
        from mpi4py.util.pkl5 import Intracomm

        rank, task = MPI.COMM_WORLD.rank, Intracomm(MPI.COMM_WORLD).bcast(task)
    outcome: tuple[int, bytes, str | None]
    try:
        sys.path[:0], sources, call = pickle.loads(task)
        if sources:
            sys.meta_path.append(SourceImporter(sources))
        function, arguments, keywords = pickle.loads(call)
        outcome = (rank, cloudpickle.dumps(function(*arguments, **keywords)), None)
    except BaseException as error:
        outcome = (rank, _pickled(error), traceback.format_exc())
    for stream in (sys.__stdout__, sys.stdout, sys.stderr):
        if stream:
            with contextlib.suppress(ValueError):  # the function has closed it
                stream.flush()
    with open(1, "wb", closefd=False) as stdout:
        stdout.write(frame_result(marker.encode(), pickle.dumps(outcome)))
    if mpi and outcome[2] is not None:
        os._exit(1)  # MPI_Finalize would wait for peers that wait for this rank
    return 0 if outcome[2] is None else 1


def _pickled(error: BaseException) -> bytes:
    for form in (error, _WithoutInit(error)):
        with contextlib.suppress(Exception):
            pickled: bytes = cloudpickle.dumps(form)
            pickle.loads(pickled)  # many exceptions pickle, but cannot be made again
            return pickled
    return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))


class _WithoutInit:
    """Unpickles as an exception whose `__init__` does not take its own `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        kind = type(self._error)
        return kind.__new__, (kind, *self._error.args), vars(self._error)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
