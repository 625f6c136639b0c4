"""Length-prefixed msgpack batches over a Unix socket, without ever blocking."""

import contextlib
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

MAX_BATCH_BYTES = 256 * 1024 * 1024
MAX_SOCKET_PATH_BYTES = 100  # the kernel's limit is 104 on macOS and 108 on Linux
READ_BYTES = 64 * 1024
HEADER_BYTES = 4

_encode = msgspec.msgpack.Encoder().encode


class ChannelClosed(Exception):
    """The other end has gone, or has sent something that is not a batch."""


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


def connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _short_name(path) as name:
            connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


class Channel:
    """Call `receive` when `fileno()` is readable, and `flush` when writable while `backlog`."""

    def __init__(
        self, connection: socket.socket, incoming: Any, limit: int = MAX_BATCH_BYTES
    ) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._decode = msgspec.msgpack.Decoder(list[incoming]).decode
        self._limit = limit
        self._inbox = bytearray()
        self._outbox = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def backlog(self) -> int:
        """Bytes that the socket has not yet taken."""
        return len(self._outbox)

    def send(self, messages: Sequence[object]) -> None:
        """One batch, which arrives whole or not at all. Only `receive` reports a dead peer."""
        body = _encode(messages)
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

    def receive(self) -> list[Any]:
        """The messages that have arrived whole, perhaps none. Raises ChannelClosed after them."""
        try:
            data = self._socket.recv(READ_BYTES)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if not data:
            raise ChannelClosed("the other end has gone")
        inbox = self._inbox
        inbox += data
        messages = []
        while len(inbox) >= HEADER_BYTES:
            end = HEADER_BYTES + int.from_bytes(inbox[:HEADER_BYTES])
            if end > self._limit:
                raise ChannelClosed(f"a batch of {end} bytes is over the limit of {self._limit}")
            if len(inbox) < end:
                break
            try:
                messages += self._decode(inbox[HEADER_BYTES:end])
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise ChannelClosed(f"a malformed batch: {error}") from None
            del inbox[:end]
        return messages

    def close(self) -> None:
        self._socket.close()
