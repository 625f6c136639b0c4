"""Batches of msgpack messages over a Unix socket. Sending and receiving never block."""

import select
import socket
import time
from collections.abc import Sequence
from typing import Any, get_args

import msgspec

from minipool.system.framing import ChannelClosed, FramedSocket, flush_later, listen_at, short_name

MAX_BATCH_BYTES = 256 * 1024 * 1024

_encode = msgspec.msgpack.Encoder().encode

__all__ = ["Channel", "ChannelClosed", "connect", "flush_later", "listen"]


def listen(path: str, mode: int) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listen_at(listener, path, mode)
    return listener


def connect(path: str, may_wait: bool = True) -> socket.socket:
    """Opens a Unix socket. Unless it `may_wait`, a full listener raises BlockingIOError."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(may_wait)
        with short_name(path) as name:
            connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


class Channel(FramedSocket):
    read_bytes = 64 * 1024

    def __init__(
        self, connection: socket.socket, incoming: Any, limit: int = MAX_BATCH_BYTES
    ) -> None:
        super().__init__(connection, limit)
        self._decode = msgspec.msgpack.Decoder(list[incoming]).decode
        self._incoming = incoming

    def send(self, messages: Sequence[object]) -> None:
        """Sends one batch, whole or not at all. Only `receive` reports a dead peer."""
        self.send_frame(_encode(messages))

    def receive(self) -> list[Any]:
        """The messages that have arrived whole, perhaps none. Raises ChannelClosed after them."""
        messages = []
        for frame in self.receive_frames():
            try:
                messages += self._decode_known(frame)
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise ChannelClosed(f"a malformed batch: {error}") from None
        return messages

    def _decode_known(self, frame: Any) -> list[Any]:
        """Passes over kinds that the union lacks, as the other end may be of another release."""
        try:
            messages: list[Any] = self._decode(frame)
        except msgspec.ValidationError:
            if not (kinds := [[kind.__name__] for kind in get_args(self._incoming)]):
                raise
            batch = msgspec.msgpack.decode(frame, type=list[list[Any]])
            messages = self._decode(_encode([each for each in batch if each[:1] in kinds]))
        return messages

    def await_close(self, seconds: float) -> bool:
        """Blocks until the other end has closed, ignoring what it says. False if it has not."""
        deadline = time.monotonic() + seconds
        try:
            while (left := deadline - time.monotonic()) > 0:
                select.select([self], [self] if self.backlog else [], [], left)
                self.flush()
                self.receive()
        except ChannelClosed:
            return True
        return False
