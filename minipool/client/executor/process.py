"""Reads what one process of a worker's job writes."""

import codecs
import contextlib
import pickle
import sys
from typing import TYPE_CHECKING

from minipool.client.executor.call import RemoteTraceback
from minipool.executor import parts
from minipool.executor.messages import MARKER, PIECE, FromRunner, FromSupervisor, unpacker
from minipool.executor.shared_memory import Outbox

if TYPE_CHECKING:
    from minipool.client.executor.worker import Worker

LAST_ERROR_BYTES = 2000


class Process:
    """A supervisor, or else a process that a call has spawned through MPI, which only prints."""

    def __init__(self, worker: "Worker", outbox: Outbox) -> None:
        self.last_errors = b""
        self._worker, self._outbox = worker, outbox
        self._is_supervisor = False
        self._rank = 0
        self._own_messages, self._runners_messages = unpacker(), unpacker()
        self._pieces = parts.Pieces()
        self._decoders = {n: codecs.getincrementaldecoder("utf-8")("replace") for n in (1, 2)}

    def on_stdout(self, chunk: bytes) -> None:
        if not self._is_supervisor:
            printed, marker, chunk = chunk.partition(MARKER)
            self._is_supervisor = bool(marker)
            self._print(1, printed)
        self._own_messages.feed(chunk)
        for kind, *fields in self._own_messages:
            if kind == FromSupervisor.FORWARD:
                self._from_runner(*fields)
            elif kind == FromSupervisor.PRINTED:
                self._print(*fields)
            elif kind == FromSupervisor.STARTED:
                self._worker.on_started()
            elif kind == FromSupervisor.GIVEN_BACK:
                self._worker.on_given_back(*fields)
            else:
                self._worker.on_ended(*fields)

    def on_stderr(self, chunk: bytes) -> None:
        self.last_errors = (self.last_errors + chunk)[-LAST_ERROR_BYTES:]
        if not self._is_supervisor and self._worker.is_ready:
            self._print(2, chunk)

    def _from_runner(self, data: bytes) -> None:
        self._runners_messages.feed(data)
        for kind, first, second in self._runners_messages:
            if kind == FromRunner.RESULT:
                self._on_result(first, second)
            elif kind == PIECE:
                self._on_piece(first, second)
            elif kind == FromRunner.ERROR:
                self._on_error(first, second.decode())
            else:
                self._rank = first
                self._worker.on_ready(first, second)

    def _on_piece(self, where: list[int], piece: bytes | list[int]) -> None:
        if isinstance(piece, bytes):
            self._pieces.room(where, len(piece))[:] = piece
        else:
            self._outbox.take(piece[0], self._pieces.room(where, piece[1]))

    def _on_result(self, result: list[parts.Part], seconds: float) -> None:
        try:
            value = parts.loads(self._pieces.complete(result))
        except BaseException as error:
            self._worker.on_error(error)
        else:
            self._worker.on_result(self._rank, value, seconds)

    def _on_error(self, pickled: bytes, trace: str) -> None:
        try:
            error = pickle.loads(pickled)
        except BaseException as other:
            error = other
        where = f"job {self._worker.job_id}" + (f", rank {self._rank}" * self._worker.is_gang)
        error.__cause__ = RemoteTraceback(f"in {where}\n{trace.rstrip()}")
        self._worker.on_error(error)

    def _print(self, descriptor: int, data: bytes) -> None:
        stream = sys.stdout if descriptor == 1 else sys.stderr
        if data and stream is not None:
            text = self._decoders[descriptor].decode(data)
            with contextlib.suppress(OSError, ValueError):  # nobody reads it any more
                stream.write(text)
                stream.flush()
