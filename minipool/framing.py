"""Length-prefixed frames over a Unix socket, without ever blocking."""

import contextlib
import os
import socket
from collections.abc import Iterator

MAX_SOCKET_PATH_BYTES = 100  # the kernel's limit is 104 on macOS and 108 on Linux
HEADER_BYTES = 4


class ChannelClosed(Exception):
    """The other end has gone, or has sent something that cannot be read."""


@contextlib.contextmanager
def _short_name(path: str) -> Iterator[str]:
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


def listen(path: str, mode: int) -> socket.socket:
    """Replaces any socket at `path`, which may be of any length."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    with _short_name(path) as name:
        listener.bind(name)
    os.chmod(path, mode)
    listener.listen(socket.SOMAXCONN)
    return listener


def connect(path: str, may_wait: bool = True) -> socket.socket:
    """Unless it `may_wait`, a listener whose queue is full raises BlockingIOError."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(may_wait)
        with _short_name(path) as name:
            connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


class FramedSocket:
    """Receive when `fileno()` is readable, and `flush` when it is writable while `backlog`."""

    read_bytes = 256 * 1024

    def __init__(self, connection: socket.socket, limit: int) -> None:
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
        """It arrives whole or not at all. Only receiving reports a dead peer."""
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
        """Those that have arrived whole, perhaps none. Raises ChannelClosed after the last."""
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
