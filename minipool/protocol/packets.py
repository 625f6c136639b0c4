"""What one ZeroMQ frame holds: a client's call and its result, or a step of a link.

`Call` and `Open` keep their shape in every version, so that a mismatch can always be named.
"""

from typing import Any

import msgspec


class Packet(msgspec.Struct, array_like=True, tag=True):
    pass


class Call(Packet):
    version: int
    id: int
    request: msgspec.Raw


class Result(Packet):
    id: int
    error: str | None
    value: Any = None


class Open(Packet):
    version: int
    peer: str
    nonce: str


class Offer(Packet):
    """Answers `Open`. The listener names the session, so no replayed packet can belong to it."""

    nonce: str
    session: str


class Refuse(Packet):
    nonce: str
    reason: str


class Data(Packet):
    """A batch of messages, or with none a heartbeat.

    `stamp` is the dialer's clock: its present reading going out, the latest one heard coming back.
    """

    session: str
    sequence: int
    stamp: float
    messages: list[msgspec.Raw]


class Reset(Packet):
    session: str


ToListener = Call | Open | Data | Reset
ToDialer = Offer | Refuse | Data | Reset
