"""How a runner learns what to do: from its supervisor, or in a gang from rank 0."""

import os
import pickle
import select
import time
from collections.abc import Iterator
from typing import Any

from minipool.executor.messages import PIECE, TICKET, Message, ToRunner, unpacker
from minipool.executor.parts import Pieces
from minipool.executor.shared_memory import ClientMemory

READ_BYTES = 64 * 1024
MAX_PAUSE_SECONDS = 0.005
SMALL_BYTES = 1024  # an order that fits takes one broadcast, and not three

# Changes to the surroundings; the function's parts, or None for the last one again; the arguments'.
Order = tuple[list[Message], list[Any] | None, list[Any]]


def read_messages(descriptor: int) -> Iterator[Message]:
    messages = unpacker()
    while data := os.read(descriptor, READ_BYTES):
        messages.feed(data)
        yield from messages


def orders(messages: Iterator[Message], tickets: int, memory: ClientMemory) -> Iterator[Order]:
    """The calls whose tickets this runner gets. It passes over those that were given back."""
    pieces, changes = Pieces(), []
    function, is_new, is_reusable = [], False, False
    for serial in _tickets(tickets):
        for kind, *fields in messages:
            if kind == ToRunner.CALL:
                arguments = pieces.complete(fields[1])
                if fields[0] == serial:
                    break
            elif kind == PIECE:
                pieces.room(fields[0], len(fields[1]))[:] = fields[1]
            elif kind == ToRunner.FUNCTION:
                function, is_new, is_reusable = pieces.complete(fields[0]), True, fields[1]
            else:
                changes.append(fields)
        else:
            return
        fresh = _fetched(function, memory, copy=not is_reusable) if is_new else None
        yield changes, fresh, _fetched(arguments, memory)
        changes, is_new, arguments, fresh = [], not is_reusable, [], None


def _fetched(parts: list[Any], memory: ClientMemory, copy: bool = False) -> list[Any]:
    if copy:  # a call may change them, and the next must not see that
        parts = [bytearray(part) if type(part) is memoryview else part for part in parts]
    return [memory.get(*part) if type(part) is list else part for part in parts]


def _tickets(descriptor: int) -> Iterator[int]:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    while True:
        try:
            if not (ticket := os.read(descriptor, TICKET.size)):
                return
        except BlockingIOError:
            poll.poll()
        else:
            yield TICKET.unpack(ticket)[0]


class Gang:
    """Starts MPI, and passes what rank 0 is told to the other ranks."""

    def __init__(self) -> None:
        # Or MPICH's MPI_Abort returns, and the call may succeed before its job is ended.
        os.environ.setdefault("MPIR_CVAR_COREDUMP_ON_ABORT", "1")
        from mpi4py import MPI
        from mpi4py.util.pkl5 import Intracomm

        self._world = Intracomm(MPI.COMM_WORLD.Dup())
        self._is_finalized = MPI.Is_finalized
        self.rank: int = self._world.rank

    def share(self, value: Any, is_small: bool = False) -> Any:
        """Rank 0's value. The others sleep until it comes, where MPI itself would spin."""
        pickled = pickle.dumps(value) if is_small and not self.rank else b""
        first = bytearray(pickled if len(pickled) <= SMALL_BYTES else b"").ljust(SMALL_BYTES, b"\0")
        request, began = self._world.Ibcast(first), time.monotonic()
        while self.rank and not request.Test():
            time.sleep(min((time.monotonic() - began) / 16, MAX_PAUSE_SECONDS))
        request.Wait()
        return pickle.loads(first) if first[0] else self._world.bcast(value)

    def share_orders(self, orders: Iterator[Order]) -> Iterator[Order]:
        """It ends once a call has finalised MPI, which leaves the next call to a new gang."""
        while not self._is_finalized():
            order, is_small = None if self.rank else next(orders, None), False
            if order:
                changes, function, arguments = order
                is_small = all(type(part) is bytes for part in (*(function or ()), *arguments))
                order = (changes, function and _sendable(function), _sendable(arguments))
            if (order := self.share(order, is_small)) is None:
                return
            yield order


def _sendable(parts: list[Any]) -> list[Any]:
    return [part if type(part) is bytes else pickle.PickleBuffer(part) for part in parts]
