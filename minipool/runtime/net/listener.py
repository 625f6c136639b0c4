"""The listening end of encrypted links: a ROUTER that admits only keys on the keyring."""

import logging
import socket
import time
from collections.abc import Iterator

import zmq
from zmq.utils import z85

from minipool.errors import MinipoolError
from minipool.protocol.identity import Principal
from minipool.runtime.net.dealer import Socket, new_socket
from minipool.runtime.net.keys import KeyPair, Keyring

# A revoked key's open connections are ignored after at most this long.
TRUST_SECONDS = 1.0
# Frames queued for a peer that has stopped reading. Past it they are dropped, and its link resets.
OUTBOX_FRAMES = 256
DRAIN_FRAMES = 256

log = logging.getLogger(__name__)


class Listener:
    """Receives clients' frames. Poll `socket` for `receive`, and `zap` for `authenticate`."""

    def __init__(
        self, descriptor: int, key: KeyPair, keyring: Keyring, patient: bool = False
    ) -> None:
        """`descriptor` is a TCP socket that is already bound and listening.

        A `patient` listener keeps a peer that has stopped reading, as a client does after Ctrl-Z.
        It then notices a dead path only when TCP itself gives up.
        """
        self._keyring = keyring
        self._trusted: dict[str, Principal | None] = {}
        self._trusted_until = 0.0
        # Without a bound ZAP handler, CURVE admits anyone who knows the server's public key.
        self.zap: Socket = new_socket(zmq.REP)
        self.zap.bind("inproc://zeromq.zap.01")
        self.socket = router = new_socket(zmq.ROUTER)
        router.set(zmq.CURVE_SERVER, 1)
        router.set(zmq.CURVE_SECRETKEY, key.secret.encode())
        router.set(zmq.ZAP_DOMAIN, b"minipool")
        router.set(zmq.ROUTER_MANDATORY, 1)
        router.set(zmq.ROUTER_HANDOVER, 1)
        router.set(zmq.SNDHWM, OUTBOX_FRAMES)
        router.set(zmq.TCP_KEEPALIVE, 1)
        if patient:
            router.set(zmq.TCP_MAXRT, 0)
        bound = socket.socket(fileno=descriptor)
        bound.setblocking(False)
        host, port = bound.getsockname()[:2]
        router.set(zmq.USE_FD, bound.detach())
        router.bind(f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}")

    def _lookup(self, public: str) -> Principal | None:
        try:
            return self._keyring.lookup(public)
        except (MinipoolError, OSError) as error:
            log.warning("Cannot read a key's entry: %s", error)
            return None

    def authenticate(self) -> None:
        version, serial, _domain, address, _route, mechanism, *keys = self.zap.recv_multipart()
        public = z85.encode(keys[0]) if mechanism == b"CURVE" and keys else b""
        if public and self._lookup(public.decode()):
            self.zap.send_multipart([version, serial, b"200", b"OK", public, b""])
        else:
            log.info("Refused an unknown key from %s", address.decode())
            self.zap.send_multipart([version, serial, b"400", b"Unknown key", b"", b""])

    def receive(self) -> Iterator[tuple[bytes, Principal, memoryview]]:
        """A bounded number of waiting frames, each with its route and its key's holder."""
        router, trusted = self.socket, self._trusted
        if (now := time.monotonic()) > self._trusted_until:
            trusted.clear()
            self._trusted_until = now + TRUST_SECONDS
        for _ in range(DRAIN_FRAMES):
            try:
                route = router.recv(zmq.DONTWAIT)
            except zmq.Again:
                return
            frame = router.recv(copy=False)
            while frame.more:  # not ours: every packet is one frame
                frame = router.recv(copy=False)
            public = str(frame.get("User-Id"))
            if public not in trusted:
                trusted[public] = self._lookup(public)
            if principal := trusted[public]:
                yield route, principal, frame.buffer

    def send(self, route: bytes, frame: bytes | bytearray | memoryview) -> bool:
        """Sends without waiting, or drops the frame if the peer is full. False if it is gone."""
        try:
            self.socket.send(route, zmq.SNDMORE | zmq.DONTWAIT)
            self.socket.send(frame, zmq.DONTWAIT)
        except zmq.ZMQError as error:
            return bool(error.errno == zmq.EAGAIN)
        return True

    def close(self, linger_ms: int = 0) -> None:
        self.socket.close(linger_ms)
        self.zap.close(0)
