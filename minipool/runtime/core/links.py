"""Ordered, at-most-once sessions over a network that may lose, repeat or delay packets.

Nothing is retransmitted. A gap in the sequence, or silence, ends the session; the dialer opens a
new one, and the two cores exchange their state afresh. So recovery from a lost packet, a
partition and a crash is one and the same code, and a stale command can never be delivered.
"""

import math
from collections.abc import Iterable, Iterator

import msgspec

from minipool.protocol.identity import Principal
from minipool.protocol.packets import Data

HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 12.0
REOPEN_SECONDS = 0.5
PACKET_BYTES = 4 * 1024 * 1024  # unless one message is larger


class Session(msgspec.Struct):
    """One life of a link, as one end sees it."""

    name: str
    peer: str
    heard: float
    route: bytes | None = None  # these two are None at the dialing end
    principal: Principal | None = None
    sent: int = 0
    received: int = 0
    stamp: float = -math.inf  # the dialer's latest clock reading that has arrived

    def wrap(self, messages: list[msgspec.Raw], now: float) -> Data:
        self.sent += 1
        return Data(self.name, self.sent, now if self.route is None else self.stamp, messages)

    def pack(self, messages: Iterable[bytes], now: float) -> Iterator[Data]:
        batch: list[msgspec.Raw] = []
        size = 0
        for message in messages:
            size += len(message)
            if batch and size > PACKET_BYTES:
                yield self.wrap(batch, now)
                batch, size = [], len(message)
            batch.append(msgspec.Raw(message))
        yield self.wrap(batch, now)

    def is_repeat(self, data: Data) -> bool:
        return data.sequence <= self.received

    def accept(self, data: Data, now: float) -> bool:
        """Takes the next packet in the sequence. False if one before it was lost."""
        if data.sequence != self.received + 1:
            return False
        self.received = data.sequence
        self.heard = now
        self.stamp = data.stamp
        return True
