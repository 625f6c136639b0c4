"""The process of a worker that makes the calls, one at a time."""

import contextlib
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle

from minipool.executor import inbox, initializer, parts
from minipool.executor.messages import PIECE, FromRunner, pack
from minipool.executor.own_modules import SourceImporter, Sources
from minipool.executor.shared_memory import PIECE_BYTES, ClientMemory


class Pipes(NamedTuple):
    tickets: int
    calls: int
    replies: int


def serve(pipes: Pipes, mpi: bool) -> None:
    for stream in (sys.stdout, sys.stderr):  # whole lines, which do not mix with other workers'
        stream.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    gang, messages = inbox.Gang() if mpi else None, inbox.read_messages(pipes.calls)
    rank, setup = gang.rank if gang else 0, next(messages, None)
    if (setup := gang.share(setup) if gang else setup) is None:
        return
    _, (pid, descriptor, name), region = setup
    memory = ClientMemory(pid, descriptor, name, region + rank)
    runner, orders = Runner(pipes.replies, memory), inbox.orders(messages, pipes.tickets, memory)
    runner.send(pack(FromRunner.READY, rank, memory.is_shared))
    for order in gang.share_orders(orders) if gang else orders:
        runner.call(order)
        del order  # its arguments may be large


class Runner:
    def __init__(self, replies: int, memory: ClientMemory) -> None:
        self._replies, self._memory = replies, memory
        self._pid = os.getpid()
        self._own_path = sys.path.copy()
        self._sources: Sources = {}
        self._folder: str | None = None  # that it has yet to enter
        self._is_in_sandbox = os.environ.get("_CONDOR_SCRATCH_DIR") == os.environ.get("PWD")
        self._function: Callable[..., object] | None = None
        self._function_parts: list[Any] = []
        sys.meta_path.append(SourceImporter(self._sources))

    def call(self, order: inbox.Order) -> None:
        began = time.perf_counter()
        try:
            result = parts.dumps(self._result(*order))
        except BaseException as error:
            self._explain(error)
            trace = traceback.format_exc().encode(errors="backslashreplace")
            self._finish()
            self.send(pack(FromRunner.ERROR, _pickled(error), trace))
        else:
            self._finish()
            if len(result) > 1 or len(result[0]) >= parts.LARGE_BYTES:
                result = [self._send_ahead(index, part) for index, part in enumerate(result)]
            self.send(pack(FromRunner.RESULT, result, time.perf_counter() - began))

    def send(self, message: bytes) -> None:
        while message:
            message = message[os.write(self._replies, message) :]

    def change(self, change: bytes) -> None:
        """Follows the caller's surroundings. A variable of None has been unset."""
        folder, variables, path, sources, sys.argv, key = pickle.loads(change)
        if folder is not None and not self._is_in_sandbox:
            self._folder = folder
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if path is not None:
            sys.path[:] = dict.fromkeys([*path, *self._own_path])
        self._sources.update(sources)
        if key:
            import multiprocessing  # which few calls need

            multiprocessing.current_process().authkey = key

    def _result(self, changes: list[Any], function: list[Any] | None, arguments: list[Any]) -> Any:
        if function is not None:
            self._function, self._function_parts = None, function
        for (change,) in changes:
            self.change(change)
        if self._folder is not None:
            os.chdir(self._folder)
            self._folder = None
        if self._function is None:
            self._function = _load(self._function_parts)
        positional, keywords = _load(arguments)
        return self._function(*positional, **keywords)

    def _finish(self) -> None:
        for stream in (sys.__stdout__, sys.stdout, sys.stderr):
            try:  # noqa: SIM105 (`suppress` would be a tenth of a short call)
                stream.flush()  # type: ignore[union-attr]
            except Exception:  # the function has closed or replaced it
                pass
        if os.getpid() != self._pid:  # the function has forked, and this child has returned
            os._exit(0)

    def _send_ahead(self, index: int, part: parts.Buffer) -> parts.Part:
        if len(part) < parts.LARGE_BYTES:
            return bytes(part)
        size = PIECE_BYTES if self._memory.is_shared else parts.LARGE_BYTES
        for where, piece in parts.in_pieces(index, part, size):
            self.send(pack(PIECE, where, self._memory.put(piece) or piece))
        return None

    def _explain(self, error: BaseException) -> None:
        if self._is_in_sandbox and isinstance(error, ImportError | FileNotFoundError):
            error.add_note(
                f"The call ran on {os.environ.get('MINIPOOL_MACHINE')}, away from this host's "
                "files. It got only its arguments, and those of your own modules that this "
                "program had imported."
            )


def _load(value: list[Any]) -> Any:
    kept = initializer.own_globals()
    try:
        return parts.loads(value)
    finally:
        initializer.lasting_globals.update(kept)


def _pickled(error: BaseException) -> bytes:
    for form in (error, _WithoutInit(error)):
        with contextlib.suppress(Exception):
            pickled: bytes = cloudpickle.dumps(form)
            pickle.loads(pickled)  # many exceptions pickle, but cannot be made again
            return pickled
    return pickle.dumps(RuntimeError(traceback.format_exception_only(error)[0].strip()))


class _WithoutInit:
    """Unpickles as an exception whose `__init__` does not take its own `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        kind = type(self._error)
        return kind.__new__, (kind, *self._error.args), vars(self._error)
