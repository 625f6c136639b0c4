"""The link to a file server on another host. It connects when there is something to ask."""

import asyncio
import errno
import itertools
import time

import msgspec

from minipool.protocol.packets import Call
from minipool.protocol.wire import PROTOCOL_VERSION
from minipool.runtime.net.dealer import REFUSAL, Dealer, Trouble
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Contact
from minipool.transfer.link import Link
from minipool.transfer.polling import SocketWatch
from minipool.transfer.wire import INTERRUPTED, Drop, FileRequest, Ping, Reply

# For all transfers together. It bounds memory, and keeps the server's outbox from overflowing.
MAX_CALLS = 64
PING_SECONDS = 3.0
CONNECT_SECONDS = 15.0
SILENT_SECONDS = 60.0
FAREWELL_MS = 200

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Reply).decode


class NetworkLink(Link):
    window = 8

    def __init__(self, contact: Contact, key: KeyPair, patient: bool) -> None:
        """If `patient`, an absent server or a refused key interrupts a request, not fails it."""
        self._contact, self._key, self._patient = contact, key, patient
        self._dealer: Dealer | None = None
        self._watches: list[SocketWatch] = []
        self._heard = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._room = asyncio.Semaphore(MAX_CALLS)
        self._serials = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Reply]] = {}

    async def send(self, request: FileRequest) -> asyncio.Future[Reply]:
        await self._room.acquire()
        loop, serial = asyncio.get_running_loop(), next(self._serials)
        if self._dealer is None:
            self._connect()
        if not self._waiting:
            self._heard = time.monotonic()
        if self._timer is None:
            self._timer = loop.call_later(PING_SECONDS, self._check_alive)
        self._waiting[serial] = reply = loop.create_future()
        self._transmit(serial, request)
        return reply

    def drop(self, request: Drop) -> None:
        self._transmit(0, request)

    def close(self) -> None:
        self._hang_up(INTERRUPTED, "was left", FAREWELL_MS)

    def _connect(self) -> None:
        self._dealer = dealer = Dealer(self._contact, "files", self._key)
        self._watches = [
            SocketWatch(dealer.socket, lambda: self._receive(dealer)),
            SocketWatch(dealer.monitor, lambda: self._on_trouble(dealer.read_monitor())),
        ]

    def _transmit(self, serial: int, request: FileRequest) -> None:
        if self._dealer is not None:
            frame = _encode(Call(PROTOCOL_VERSION, serial, msgspec.Raw(_encode(request))))
            self._dealer.post(frame)  # if it is dropped, `_check_alive` ends the connection
            self._watches[0].look()

    def _receive(self, dealer: Dealer) -> None:
        reply = _decode(dealer.socket.recv())
        self._heard = time.monotonic()
        self._settle(reply.id, reply)

    def _settle(self, serial: int, reply: Reply) -> None:
        if (future := self._waiting.pop(serial, None)) is not None:
            self._room.release()
            if not future.cancelled():
                future.set_result(reply)

    def _on_trouble(self, trouble: Trouble | None) -> None:
        if trouble == "refused":
            self._hang_up(errno.EACCES, REFUSAL)
        elif trouble == "lost":
            self._hang_up(INTERRUPTED, "closed the connection")

    def _check_alive(self) -> None:
        """Pings the server, and gives up on a silent one. A reply may be as slow as a disk."""
        self._timer = None
        limit = SILENT_SECONDS if self._dealer and self._dealer.connected else CONNECT_SECONDS
        if not self._waiting:
            return
        if time.monotonic() - self._heard > limit:
            self._hang_up(errno.ETIMEDOUT, f"did not answer in {limit:.0f} s")
        else:
            self._transmit(0, Ping())
            self._timer = asyncio.get_running_loop().call_later(PING_SECONDS, self._check_alive)

    def _hang_up(self, number: int, what: str, linger_ms: int = 0) -> None:
        """Closes the socket, so that nothing stale is delivered later, and fails the calls."""
        if self._dealer is not None:
            for watch in self._watches:
                watch.close()
            self._dealer.close(linger_ms)
            self._dealer = None
        address = self._contact.endpoint("files").removeprefix("tcp://")
        failure = (INTERRUPTED if self._patient else number, f"the file server at {address} {what}")
        for serial in list(self._waiting):
            self._settle(serial, Reply(failure=failure))
