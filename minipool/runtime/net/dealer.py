"""The connecting end of an encrypted link."""

import contextlib
import os
import sys
from typing import Literal

import zmq

from minipool.protocol.wire import MAX_MESSAGE_BYTES
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Contact

Socket = zmq.Socket[bytes]
# "stranger": what answers does not hold the pool's key. "refused": it does not know ours.
Trouble = Literal["lost", "retrying", "refused", "stranger"]

# Notice a dead path in seconds; left alone, TCP would retry for a quarter of an hour.
DEAD_PATH_MS = 15_000
BAD_HANDSHAKES = 3  # fewer may only be a daemon that was restarting
REFUSAL = "refused this key: it is unknown, expired or revoked"

_BAD_HANDSHAKE = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
_TROUBLES: dict[int, Trouble] = {
    zmq.EVENT_DISCONNECTED: "lost",
    zmq.EVENT_CONNECT_RETRIED: "retrying",
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "refused",
}
_WATCHED = sum(_TROUBLES) | _BAD_HANDSHAKE | zmq.EVENT_HANDSHAKE_SUCCEEDED


def new_socket(kind: int) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.set(zmq.LINGER, 0)
    socket.set(zmq.IPV6, 1)
    socket.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES + 1024)  # room for CURVE's own header
    socket.set(zmq.TCP_MAXRT, DEAD_PATH_MS)
    return socket


class Dealer:
    """A DEALER, and a monitor socket that says what becomes of its connection."""

    def __init__(self, contact: Contact, service: str, key: KeyPair, watched: bool = True) -> None:
        endpoint = contact.endpoint(service)
        self.address = endpoint.removeprefix("tcp://")
        self.connected = False  # as far as `read_monitor` has been called
        self._bad_handshakes = 0
        self.socket = socket = new_socket(zmq.DEALER)
        socket.set(zmq.IPV6, "[" in endpoint)
        socket.set(zmq.CURVE_SERVERKEY, contact.server_key.encode())
        socket.set(zmq.CURVE_PUBLICKEY, key.public.encode())
        socket.set(zmq.CURVE_SECRETKEY, key.secret.encode())
        # Unguessable, so that no other peer can take over the route and receive our replies.
        socket.set(zmq.ROUTING_ID, b"r" + os.urandom(16))
        socket.set(zmq.RECONNECT_IVL, 20)
        socket.set(zmq.RECONNECT_IVL_MAX, 500)
        socket.set(zmq.CONNECT_TIMEOUT, 3000)
        watch = f"inproc://monitor-{os.urandom(8).hex()}"
        socket.monitor(watch, _WATCHED if watched else 0)
        self.monitor: Socket = zmq.Context.instance().socket(zmq.PAIR)
        self.monitor.set(zmq.RCVHWM, 0)  # a full monitor pipe would block the I/O thread
        self.monitor.connect(watch)
        socket.connect(endpoint)

    def post(self, frame: bytes | bytearray) -> None:
        """Sends without waiting. If the queue is full, the frame is dropped."""
        with contextlib.suppress(zmq.Again):
            self.socket.send(frame, zmq.DONTWAIT)

    def read_monitor(self) -> Trouble | None:
        """Takes one event from `monitor`, and says what has gone wrong, if anything."""
        event = int.from_bytes(self.monitor.recv_multipart()[0][:2], sys.byteorder)
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.connected, self._bad_handshakes = True, 0
        elif event & _BAD_HANDSHAKE:
            self._bad_handshakes += 1
            return "stranger" if self._bad_handshakes >= BAD_HANDSHAKES else None
        elif event == zmq.EVENT_DISCONNECTED:
            was_connected, self.connected = self.connected, False
            return "lost" if was_connected else None
        return _TROUBLES.get(event)

    def close(self, linger_ms: int = 0) -> None:
        if not self.socket.closed:
            self.socket.disable_monitor()
            self.monitor.close(0)
            self.socket.close(linger_ms)
