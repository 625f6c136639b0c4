"""A ZeroMQ socket on an asyncio loop, without the Future for each message of `zmq.asyncio`."""

import asyncio
import functools
from collections.abc import Callable

import zmq

from minipool.runtime.net.dealer import Socket

_READABLE = int(zmq.POLLIN)
_HEAP_BYTES = 4 * 1024 * 1024


@functools.cache
def _keep_freed_memory() -> None:
    """Has glibc reuse the memory of large messages, which saves a third of a transfer's CPU time.

    Once it has freed a block of some size, it keeps twice that for later; see mallopt(3).
    """
    bytes(_HEAP_BYTES)


class SocketWatch:
    """Calls `on_readable` while messages wait.

    The socket's descriptor signals only edges, and a send may swallow one: `look` after sending.
    """

    def __init__(self, socket: Socket, on_readable: Callable[[], None]) -> None:
        _keep_freed_memory()
        self._socket, self._on_readable = socket, on_readable
        self._loop = asyncio.get_running_loop()
        self._descriptor = socket.fileno()
        self._due = False
        self._loop.add_reader(self._descriptor, self._check)
        self.look()

    def look(self) -> None:
        if not self._due:
            self._due = True
            self._loop.call_soon(self._check)

    def close(self) -> None:
        """Call it before closing the socket."""
        self._loop.remove_reader(self._descriptor)

    def _check(self) -> None:
        self._due = False
        if not self._socket.closed and int(self._socket.get(zmq.EVENTS)) & _READABLE:
            self.look()
            self._on_readable()
