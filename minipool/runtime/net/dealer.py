"""The connecting end of an encrypted link."""

import os
import sys

import zmq

from minipool.protocol.wire import MAX_MESSAGE_BYTES
from minipool.runtime.net.keys import KeyPair

Socket = zmq.Socket[bytes]

# Notice a dead path in seconds; left alone, TCP would retry for a quarter of an hour.
DEAD_PATH_MS = 15_000
WATCHED = (
    zmq.EVENT_DISCONNECTED
    | zmq.EVENT_CONNECT_RETRIED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


def new_socket(kind: int) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.set(zmq.LINGER, 0)
    socket.set(zmq.IPV6, 1)
    socket.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES + 1024)  # room for CURVE's own header
    socket.set(zmq.TCP_MAXRT, DEAD_PATH_MS)
    return socket


class Dealer:
    """A DEALER, and a monitor socket that says what becomes of its connection."""

    def __init__(
        self, endpoint: str, server_key: str, key: KeyPair, watched: int = WATCHED
    ) -> None:
        self.socket = socket = new_socket(zmq.DEALER)
        socket.set(zmq.IPV6, "[" in endpoint)
        socket.set(zmq.CURVE_SERVERKEY, server_key.encode())
        socket.set(zmq.CURVE_PUBLICKEY, key.public.encode())
        socket.set(zmq.CURVE_SECRETKEY, key.secret.encode())
        # Unguessable, so that no other peer can take over the route and receive our replies.
        socket.set(zmq.ROUTING_ID, b"r" + os.urandom(16))
        socket.set(zmq.RECONNECT_IVL, 20)
        socket.set(zmq.RECONNECT_IVL_MAX, 500)
        socket.set(zmq.CONNECT_TIMEOUT, 3000)
        watch = f"inproc://monitor-{os.urandom(8).hex()}"
        socket.monitor(watch, watched)
        self.monitor: Socket = zmq.Context.instance().socket(zmq.PAIR)
        self.monitor.set(zmq.RCVHWM, 0)  # a full monitor pipe would block the I/O thread
        self.monitor.connect(watch)
        socket.connect(endpoint)

    def next_event(self) -> int:
        return int.from_bytes(self.monitor.recv_multipart()[0][:2], sys.byteorder)

    def close(self, linger_ms: int = 0) -> None:
        if not self.socket.closed:
            self.socket.disable_monitor()
            self.monitor.close(0)
            self.socket.close(linger_ms)
