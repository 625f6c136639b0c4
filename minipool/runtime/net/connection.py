"""A client's blocking calls to one daemon. A connection belongs to one thread."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgpack
import zmq

from minipool.errors import MinipoolError
from minipool.protocol.wire import MAX_MESSAGE_BYTES, PROTOCOL_VERSION
from minipool.runtime.net.dealer import REFUSAL, Dealer
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Contact

if TYPE_CHECKING:
    from minipool.protocol.message import Reply, Request

UNREACHABLE_SECONDS = 15.0
SILENT_SECONDS = 120.0


class UnreachableError(MinipoolError):
    """The daemon does not answer."""


class KeyRefusedError(MinipoolError):
    """The pool does not know this key, or is not the pool that the key was made for."""


class WrongServerKeyError(KeyRefusedError):
    """What answers does not hold the pool's key."""


class Connection:
    def __init__(
        self,
        contact: Contact,
        service: str,
        key: KeyPair,
        on_retry: Callable[[], None] = lambda: None,
        patience: float = UNREACHABLE_SECONDS,
    ) -> None:
        """`on_retry` runs after each failed try to connect, and may raise to give up early."""
        self._contact, self._service, self._key = contact, service, key
        self._on_retry = on_retry
        self._patience = patience
        self._dealer: Dealer | None = None
        self._serial = 0

    def call(self, request: "Request[Reply]") -> "Reply":
        """Sends a request and waits for its reply. Asks again if the daemon restarts meanwhile."""
        value: Reply
        self._serial += 1
        frame = _pack(["Call", PROTOCOL_VERSION, self._serial, request])
        try:
            error, value = self._exchange(frame)
        except BaseException:
            self.close()  # or the unsent request would be delivered some time later
            raise
        if error is not None:
            raise MinipoolError(error)
        return value

    def close(self) -> None:
        if self._dealer is not None:
            self._dealer.close()
            self._dealer = None

    def _send(self, frame: bytes) -> Dealer:
        self._dealer = self._dealer or Dealer(self._contact, self._service, self._key)
        self._dealer.socket.send(frame)
        return self._dealer

    def _exchange(self, frame: bytes) -> tuple[str | None, Any]:
        dealer = self._send(frame)
        since, where = time.monotonic(), f"{self._service} at {dealer.address}"
        while True:
            limit = SILENT_SECONDS if dealer.connected else self._patience
            if (left := since + limit - time.monotonic()) <= 0:
                raise UnreachableError(f"The {where} did not answer in {limit:.0f} s.")
            ready, _, _ = zmq.select([dealer.socket, dealer.monitor], [], [], left)
            if dealer.socket in ready:
                _, serial, error, value = msgpack.unpackb(dealer.socket.recv())
                if serial == self._serial:
                    return error, value
                since = time.monotonic()  # the daemon says that it is still at work
                continue
            match dealer.read_monitor() if ready else None:
                case "lost":  # a new socket, so that the request is queued once and only once
                    self.close()
                    dealer, since = self._send(frame), time.monotonic()
                case "retrying":
                    self._on_retry()
                case "refused":
                    raise KeyRefusedError(f"The {where} {REFUSAL}.")
                case "stranger":
                    raise WrongServerKeyError(
                        f"What listens in place of the {where} is another pool or program."
                    )


def _pack(packet: list[object]) -> bytes:
    try:
        frame: bytes = msgpack.packb(packet)
    except UnicodeEncodeError as error:
        raise MinipoolError(f"{error.object!r} is not valid UTF-8, so it cannot be sent.") from None
    except OverflowError:
        raise MinipoolError("A number in the request does not fit in 64 bits.") from None
    if len(frame) > MAX_MESSAGE_BYTES:
        raise MinipoolError(
            f"The request is {len(frame) >> 20} MB, over the limit of {MAX_MESSAGE_BYTES >> 20} MB."
            " Split it into smaller submits."
        )
    return frame
