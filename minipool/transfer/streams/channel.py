"""One end of a channel: named two-way byte streams, each with its own flow control. No I/O.

Packets may be lost or repeated on the way, as when a daemon restarts. A sender keeps each chunk
until it is acknowledged, so every byte arrives once and in order. Its driver passes on what
`take_packet` gives, feeds `receive`, and calls `tick` every `packets.TICK_SECONDS`.
"""

from collections import deque
from collections.abc import Callable

from minipool.transfer.streams import packets
from minipool.transfer.streams.packets import ASK, CHUNK, RESEND, STOP, Address, Packet, Segment

WINDOW = 1024 * 1024  # how far a writer may run ahead of its reader
LEAST_WINDOW = 64 * 1024  # what a writer assumes until it has been told
CHUNK_OVERHEAD = 256  # counted for each chunk, so that tiny ones are bounded too
# A writer that is ending may pass its limit by this much, so as not to wait for a slow reader.
OVERDRAFT = 4 * 1024 * 1024


def cost(chunk: bytes) -> int:
    return len(chunk) + CHUNK_OVERHEAD


class Stream:
    """One named stream. Write while `has_room`, and pass each used chunk's `cost` to `taken`."""

    def __init__(self, name: str, window: int, on_due: Callable[["Stream"], None]) -> None:
        self.name = name
        self.on_chunk: Callable[[bytes], None] = lambda _: None  # gets b"" at the end
        self.on_room: Callable[[], None] = lambda: None  # also called once it `is_unwanted`
        self.is_unwanted = False  # the other end has stopped reading
        self._window = window
        self._on_due = on_due
        self._flags = 0  # for the next segment

        self._kept: deque[bytes] = deque()
        self._acknowledged = 0  # the number of the first kept chunk
        self._sent = 0
        self._written_cost = 0
        self._limit = LEAST_WINDOW

        self._received = 0
        self._received_cost = 0
        self._granted = window
        self._announced = LEAST_WINDOW
        self._stopped = False
        self._asked_again = False

    @property
    def has_room(self) -> bool:
        return self._written_cost < self._limit

    @property
    def is_delivered(self) -> bool:
        """Whether the other end has received all that was written, or all that it wants."""
        return not self._kept or self.is_unwanted

    def write(self, chunk: bytes) -> None:
        """Queues a chunk. An empty one ends the stream."""
        self._kept.append(chunk)
        self._written_cost += cost(chunk)
        self._on_due(self)

    def taken(self, amount: int) -> None:
        self._granted += amount
        if self._granted - self._announced >= self._window // 4:
            self._on_due(self)

    def stop(self) -> None:
        """Tells the writer that nobody reads any more."""
        self._stopped = True
        self._on_due(self)

    def tick(self) -> None:
        self._asked_again = False
        if self._kept or not (self.has_room or self.is_unwanted):
            self._flags |= ASK
            self._on_due(self)

    def receive(self, segment: Segment) -> None:
        self._hear_of_reader(segment)
        if segment.flags & (CHUNK | ASK):
            self._on_due(self)
        if segment.number > self._received and not self._asked_again:
            self._asked_again = True
            self._flags |= RESEND
            self._on_due(self)
        is_next = segment.flags & CHUNK and segment.number == self._received
        if is_next and self._received_cost < self._granted + OVERDRAFT:
            self._received += 1
            self._received_cost += cost(segment.data)
            self._asked_again = False
            self.on_chunk(segment.data)

    def take_segments(self) -> list[Segment]:
        flags, self._flags = self._flags | (STOP if self._stopped else 0), 0
        self._announced = self._granted
        state = (self._received, self._granted)
        segments = []
        for index in range(self._sent - self._acknowledged, len(self._kept)):
            segments.append(
                Segment(self.name, flags | CHUNK, self._sent, *state, self._kept[index])
            )
            self._sent += 1
            flags &= STOP
        return segments or [Segment(self.name, flags, self._sent, *state)]

    def _hear_of_reader(self, segment: Segment) -> None:
        while self._kept and self._acknowledged < segment.received:
            self._kept.popleft()
            self._acknowledged += 1
        if segment.flags & RESEND or self._sent < self._acknowledged:
            self._sent = self._acknowledged
            self._on_due(self)
        before = (self.has_room, self.is_unwanted)
        self._limit = max(self._limit, segment.limit)
        self.is_unwanted |= bool(segment.flags & STOP)
        if (self.has_room, self.is_unwanted) != before:
            self.on_room()


class StreamChannel:
    def __init__(self, address: Address, window: int = WINDOW) -> None:
        self.address = address
        self.streams: dict[str, Stream] = {}
        # Gets each stream that the other end opens. Without it, such streams are ignored.
        self.on_stream: Callable[[Stream], None] | None = None
        self._window = max(window, LEAST_WINDOW)
        self._due: dict[Stream, None] = {}

    def open(self, name: str) -> Stream:
        """Makes a stream, with a name of up to 31 bytes. The other end learns of it at a write."""
        stream = self.streams[name] = Stream(name, self._window, self._due.setdefault)
        return stream

    @property
    def is_delivered(self) -> bool:
        return all(stream.is_delivered for stream in self.streams.values())

    def ping(self) -> bytes:
        """A packet with no segments. A node sends one at each tick, and the client answers it."""
        return packets.pack(self.address, [])

    def tick(self) -> None:
        for stream in self.streams.values():
            stream.tick()

    def receive(self, packet: Packet) -> None:
        """Passes a packet's segments to their streams. Raises MalformedPacketError."""
        for segment in packets.segments_of(packet):
            if segment.name not in self.streams and self.on_stream is not None:
                self.on_stream(self.open(segment.name))
            if stream := self.streams.get(segment.name):
                stream.receive(segment)

    def take_packet(self) -> bytes | None:
        if not self._due:
            return None
        segments = [segment for stream in self._due for segment in stream.take_segments()]
        self._due.clear()
        return packets.pack(self.address, segments)
