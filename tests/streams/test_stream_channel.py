"""The two ends of a channel over a path that loses and repeats packets, and the relay's rules."""

import random
from types import SimpleNamespace

import pytest

from minipool.client.streams.output import MAX_UNFINISHED_BYTES, LineBuffer
from minipool.protocol.identity import Principal
from minipool.protocol.ids import RunId
from minipool.transfer.streams import packets
from minipool.transfer.streams.channel import LEAST_WINDOW, OVERDRAFT, WINDOW, StreamChannel, cost
from minipool.transfer.streams.packets import Address
from minipool.transfer.streams.relay import Relay

ADDRESS = Address(b"0123456789abcdef", RunId(7, 0, 1, 0), 1)


class End:
    """Writes `data` to a stream as there is room, and reads what comes at a pace of its own."""

    def __init__(self, channel, name, data, rng):
        self.stream, self.data, self.rng = channel.open(name), data, rng
        self.written, self.closed, self.unread, self.read = 0, False, [], []
        self.stream.on_chunk = self.unread.append

    def step(self):
        if self.stream.has_room and not self.closed:
            chunk = self.data[self.written : self.written + self.rng.choice([1, 900, 30_000])]
            self.stream.write(chunk)
            self.written, self.closed = self.written + len(chunk), not chunk
        assert sum(map(len, self.unread)) <= LEAST_WINDOW + 30_000
        if self.unread and self.rng.random() < 0.4:
            self.read.append(self.unread.pop(0))
            self.stream.taken(cost(self.read[-1]))


@pytest.mark.parametrize("seed", range(20))
def test_every_byte_arrives_once_and_in_order_whatever_is_lost(seed):
    rng = random.Random(seed)
    channels = [StreamChannel(ADDRESS, LEAST_WINDOW) for _ in range(2)]
    pairs = [[End(c, name, rng.randbytes(400_000), rng) for c in channels] for name in "ab"]
    ends, paths = [end for pair in pairs for end in pair], ([], [])
    for _ in range(50_000):
        rng.choice(ends).step()
        side = rng.randrange(2)
        if packet := channels[side].take_packet():
            paths[side].extend([packet] * rng.choice([0, 1, 1, 1, 1, 2]))
        if paths[side] and rng.random() < 0.9:
            channels[1 - side].receive(paths[side].pop(rng.randrange(min(2, len(paths[side])))))
        if rng.random() < 0.02:
            channels[side].tick()
        if all(end.read[-1:] == [b""] for end in ends) and all(c.is_delivered for c in channels):
            break
    else:
        pytest.fail("the streams never ended")
    for near, far in pairs:
        assert b"".join(near.read) == far.data and b"".join(far.read) == near.data


def test_a_stream_that_nobody_reads_holds_up_no_other():
    near, far, got = StreamChannel(ADDRESS), StreamChannel(ADDRESS), []
    far.on_stream = lambda stream: setattr(stream, "on_chunk", lambda _: got.append(stream.name))
    stuck, free = near.open("stuck"), near.open("free")
    while stuck.has_room:
        stuck.write(bytes(65536))
        far.receive(near.take_packet())
        near.receive(far.take_packet())
    free.write(b"x")
    far.receive(near.take_packet())
    assert got == ["stuck"] * (WINDOW // 65536) + ["free"]
    far.streams["stuck"].stop()
    near.receive(far.take_packet())
    assert stuck.is_unwanted and not free.is_unwanted


def test_a_writer_that_ignores_its_limit_cannot_fill_the_readers_memory():
    near, far, got = StreamChannel(ADDRESS), StreamChannel(ADDRESS), []
    far.open("in").on_chunk = got.append
    stream = near.open("in")
    for _ in range(20):
        stream.write(bytes(WINDOW))
        far.receive(near.take_packet())
    assert sum(map(len, got)) == WINDOW + OVERDRAFT


def test_a_packet_that_is_cut_short_is_refused():
    near = StreamChannel(ADDRESS)
    near.open("a").write(b"data")
    packet = near.take_packet()
    for size in (len(packet) - 1, len(near.ping()) + 3):
        with pytest.raises(packets.MalformedPacketError):
            StreamChannel(ADDRESS).receive(packet[:size])


def test_the_relay_joins_a_live_run_to_its_owner_alone():
    sent, connected = [], {b"alice", b"bob", b"root", b"w1", b"w2"}
    grant = SimpleNamespace(machine="w1", owner="alice")

    def send(route, packet):
        sent.append((route, packets.says_absent(packet)))
        return route in connected

    relay = Relay(send, {ADDRESS.run: grant}.get)

    def reaches(role, name, address=ADDRESS):
        sent.clear()
        relay.forward(name.encode(), Principal(role, name), packets.pack(address, []))
        return sent

    assert reaches("user", "bob") == [] and reaches("admin", "root") == []
    assert reaches("node", "w1") == [(b"w1", True)]
    assert reaches("user", "alice") == [(b"w1", False)]
    assert reaches("node", "w1") == [(b"alice", False)]
    for stranger in (("user", "bob"), ("admin", "root"), ("node", "w2"), ("invite", "alice")):
        assert reaches(*stranger) == []
    assert reaches("node", "w1", ADDRESS._replace(run=RunId(7, 0, 2, 0))) == []
    connected.remove(b"alice")
    assert reaches("node", "w1")[-1] == (b"w1", True)


def test_unfinished_lines_wait_up_to_a_limit():
    lines = LineBuffer(b"\n")
    assert lines.add(0, b"a\nb") == b"a\n" and lines.add(1, b"c") == b""
    assert lines.add(0, b"b\nd") == b"bb\n"
    endless = bytes(MAX_UNFINISHED_BYTES)
    assert lines.add(2, endless) == endless and lines.take_rests() == [b"d", b"c"]
