"""Length-prefixed frames over a Unix socket, without ever blocking.

`minipool run` loads this, and `socket` takes 2 ms longer to import than the type that it wraps.
"""

import _socket
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Protocol

MAX_SOCKET_PATH_BYTES = 100  # the kernel's limit is 104 on macOS and 108 on Linux
HEADER_BYTES = 4


class ChannelClosed(Exception):
    """The other end has gone, or has sent something that cannot be read."""


@contextlib.contextmanager
def short_name(path: str) -> Iterator[str]:
    """A name for a socket whose path may be of any length."""
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES:
        yield path
        return
    directory, name = os.path.split(path)
    alias = f"/tmp/minipool-{os.urandom(8).hex()}"
    os.symlink(directory, alias)
    try:
        yield f"{alias}/{name}"
    finally:
        os.unlink(alias)


def listen_at(listener: _socket.socket, path: str, mode: int) -> None:
    """Listens at `path`, replacing any socket there."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with short_name(path) as name:
        listener.bind(name)
    os.chmod(path, mode)
    listener.listen(_socket.SOMAXCONN)


class FramedSocket:
    """One end of a connection. Receive when it is readable; `flush_later` after sending."""

    read_bytes = 256 * 1024

    def __init__(self, connection: _socket.socket, limit: int) -> None:
        """`limit` is the size of the largest frame that it accepts."""
        connection.setblocking(False)
        self._socket = connection
        self._limit = limit
        self._inbox = bytearray()
        self._outbox = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def backlog(self) -> int:
        """Bytes that the socket has not yet taken."""
        return len(self._outbox)

    def send_frame(self, body: bytes) -> None:
        """Sends a frame, whole or not at all. Only receiving reports a dead peer."""
        self._outbox += len(body).to_bytes(HEADER_BYTES)
        self._outbox += body
        self.flush()

    def flush(self) -> None:
        try:
            del self._outbox[: self._socket.send(self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            self._outbox.clear()

    def receive_frames(self) -> list[bytearray]:
        """The frames that have arrived whole. Raises ChannelClosed after the last."""
        try:
            data = self._socket.recv(self.read_bytes)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if not data:
            raise ChannelClosed("the other end has gone")
        inbox = self._inbox
        inbox += data
        frames = []
        while len(inbox) >= HEADER_BYTES:
            end = HEADER_BYTES + int.from_bytes(inbox[:HEADER_BYTES])
            if end > self._limit:
                raise ChannelClosed(f"a frame of {end} bytes is over the limit of {self._limit}")
            if len(inbox) < end:
                break
            frames.append(inbox[HEADER_BYTES:end])
            del inbox[:end]
        return frames

    def close(self) -> None:
        self._socket.close()


class EventLoop(Protocol):
    """A daemon's `Poller`, or an asyncio loop."""

    def add_writer(self, descriptor: int, on_writable: Callable[[], None], /) -> object: ...

    def remove_writer(self, descriptor: int, /) -> object: ...


def flush_later(loop: EventLoop, link: FramedSocket) -> None:
    """Has the loop send whatever the socket could not take at once."""

    def flush() -> None:
        link.flush()
        if not link.backlog:
            loop.remove_writer(link.fileno())

    if link.backlog:
        loop.add_writer(link.fileno(), flush)
