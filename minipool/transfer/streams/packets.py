"""What travels on a stream channel. A packet is a header, and then any number of segments."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from minipool.protocol.ids import RunId

# msgpack never uses this byte, so it tells a packet from a request for a file.
MARK = 0xC1
TOKEN_BYTES = 16  # of hexadecimal digits, so that it can be in an ad
MAX_PACKET_BYTES = 64 * 1024 * 1024
# Each end sends something this often, by which a loss is noticed and a route is kept.
TICK_SECONDS = 1.0

# A segment's flags.
CHUNK = 1  # it carries the chunk of that number; an empty one ends the stream
ASK = 2  # answer, even with no news
RESEND = 4  # send again all that follows `received`
STOP = 8  # nobody reads this stream any more

WINDOW_SIZE = struct.Struct("!2H")  # a chunk of the stream "window": a terminal's rows and columns
_HEADER = struct.Struct(f"!B{TOKEN_BYTES}s5I?")
_SEGMENT = struct.Struct("!32pB3QI")

Packet = bytes | bytearray | memoryview


class MalformedPacketError(ValueError):
    pass


class Address(NamedTuple):
    """Names a channel: the client's random token, and one spawn of one node of its job."""

    token: bytes
    run: RunId = RunId(0, 0, 0, 0)  # by default, a client making itself known to the relay
    serial: int = 0


class Segment(NamedTuple):
    """The state of both directions of one stream, as its sender has it."""

    name: str
    flags: int
    number: int  # of its chunk, or else of the next one
    received: int  # how many of the other end's chunks have arrived
    limit: int  # the cost of all the chunks that the other end may send
    data: bytes = b""


def pack(address: Address, segments: list[Segment], absent: bool = False) -> bytes:
    """Encodes a packet. With `absent` it is the relay's word that no such client is connected."""
    parts = [_HEADER.pack(MARK, address.token, *address.run, address.serial, absent)]
    for name, flags, number, received, limit, data in segments:
        parts += _SEGMENT.pack(name.encode(), flags, number, received, limit, len(data)), data
    return b"".join(parts)


def is_packet(frame: Packet) -> bool:
    return len(frame) >= _HEADER.size and frame[0] == MARK


def address_of(packet: Packet) -> Address:
    if not is_packet(packet):
        raise MalformedPacketError("it has no header")
    _, token, *run, serial, _ = _HEADER.unpack_from(packet)
    return Address(token, RunId(*run), serial)


def says_absent(packet: Packet) -> bool:
    return is_packet(packet) and bool(packet[_HEADER.size - 1])


def is_ping(packet: Packet) -> bool:
    return len(packet) == _HEADER.size


def segments_of(packet: Packet) -> Iterator[Segment]:
    view, start = memoryview(packet), _HEADER.size
    while start < len(view):
        try:
            name, flags, number, received, limit, size = _SEGMENT.unpack_from(view, start)
        except struct.error:
            raise MalformedPacketError("a segment is cut short") from None
        start += _SEGMENT.size + size
        if start > len(view):
            raise MalformedPacketError("a chunk is cut short")
        data = bytes(view[start - size : start])
        yield Segment(name.decode(errors="replace"), flags, number, received, limit, data)
