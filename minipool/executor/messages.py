"""What a client and its workers say. Each message is a msgpack array that begins with its kind."""

import struct
from typing import Any, Final

import msgpack

# A supervisor writes this first. Whatever precedes it was printed as Python started.
MARKER = b"\0minipool worker\0"
# A runner must take a call's ticket, its serial number, before it begins the call. Tickets wait in
# a pipe from which the supervisor may take them too, so no call is both begun and given back.
TICKET = struct.Struct("Q")
MAX_TICKETS = 512  # as many as the smallest pipe holds

Message = list[Any]


class ToSupervisor:
    FEED: Final = 0  # tickets, and bytes for the runner
    GIVE_BACK: Final = 1  # the calls that have not begun
    RENEW: Final = 2  # end the runner, and start another


class FromSupervisor:
    STARTED: Final = 0  # a new runner, which waits for SETUP
    FORWARD: Final = 1  # bytes from the runner
    PRINTED: Final = 2  # the descriptor, and bytes
    GIVEN_BACK: Final = 3  # the first serial number that has not begun
    ENDED: Final = 4  # the same; the job now ends as its runner has


class ToRunner:
    SETUP: Final = 0  # the client's `Outbox`, and the first of its regions that are this worker's
    CHANGE: Final = 1  # to the surroundings; see `Runner.change`
    FUNCTION: Final = 2  # for the calls that follow: its parts, and whether to load it only once
    CALL: Final = 3  # its serial number, and the parts of its arguments


class FromRunner:
    READY: Final = 0  # its rank, and whether it shares memory with the client
    RESULT: Final = 1  # its parts, and the seconds that the call took
    ERROR: Final = 2  # the pickled exception, and its traceback


# Between client and runner, some of a part of the next message: the part's index and size and the
# piece's start; and then its bytes, or from a runner its offset and size in the outbox.
PIECE: Final = 9


def pack(*message: object) -> bytes:
    packed: bytes = msgpack.packb(message)
    return packed


def unpacker() -> Any:
    """Feed it bytes, and iterate over it for whole messages."""
    return msgpack.Unpacker(max_buffer_size=0)
