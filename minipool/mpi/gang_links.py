"""Reliable, ordered messages between node 0 of a gang and each of its nodes, over lossy `Relay`s.

No I/O. Unacknowledged messages are sent again; so is everything when a peer asks, which it does
as it opens and then every few seconds. A closed link lingers, and answers that it has closed.
Runs on one starter never leave it, and packets for a run that is not yet open wait for it.
"""

import functools
from collections.abc import Callable
from typing import Never

import msgspec

from minipool.mpi.messages import BetweenNodes
from minipool.protocol.execution import Relay
from minipool.protocol.ids import RunId
from minipool.protocol.message import Record
from minipool.runtime.core.context import Context, Timer

ACK_SECONDS = 0.05
RESEND_SECONDS = 0.5
ASK_SECONDS = 5.0
LINGER_SECONDS = 600.0
MAX_LINGERING = 2000
MAX_EARLY_BYTES = 32 * 1024 * 1024
MAX_PACKET_BYTES = 512 * 1024  # unless one message is larger

Address = tuple[RunId, int]  # with the spawn's serial


class LinkPacket(Record):
    serial: int
    first: int  # how many messages came before these
    received: int
    messages: list[bytes]
    asking: bool
    closed: bool  # and nothing follows these messages


_encode = msgspec.msgpack.Encoder().encode
_decode_packet = msgspec.msgpack.Decoder(LinkPacket).decode
_decode_message = msgspec.msgpack.Decoder(BetweenNodes).decode


class _Peer:
    def __init__(self, now: float) -> None:
        self.unacknowledged: list[bytes] = []
        self.acknowledged = 0
        self.transmitted = 0
        self.received = 0
        self.heard = now
        self.closed = False
        self.asking = False
        self.flush: Timer | None = None
        self.acknowledge: Timer | None = None
        self.resend: Timer | None = None


class GangLink:
    def __init__(
        self,
        links: "GangLinks",
        address: Address,
        nodes: int,
        on_message: Callable[[int, BetweenNodes], None],
        on_closed: Callable[[int], None],
    ) -> None:
        self._links = links
        self._ctx = links.ctx
        self._run, self._serial = address
        self._handlers: tuple[Callable[[int, BetweenNodes], None], Callable[[int], None]] | None
        self._handlers = (on_message, on_closed)
        peers = range(nodes if self._run.node == 0 else 1)
        self._peers = {node: _Peer(self._ctx.now) for node in peers}
        self._ask()

    def send(self, node: int, message: BetweenNodes) -> None:
        """Sends a message at the end of this turn. It is never delivered during this call."""
        peer = self._peers[node]
        if not peer.closed and self._handlers is not None:
            peer.unacknowledged.append(_encode(message))
            self._flush_soon(node)

    def silence(self, node: int) -> float:
        return self._ctx.now - self._peers[node].heard

    def close(self) -> None:
        self._handlers = None
        self._asker.cancel()
        for node, peer in self._peers.items():
            if not peer.closed:
                self._flush(node)
        self._links.linger((self._run, self._serial))

    def receive(self, node: int, packet: LinkPacket) -> None:
        if (peer := self._peers.get(node)) is None:
            return
        peer.heard = self._ctx.now
        if packet.received > peer.acknowledged:
            del peer.unacknowledged[: packet.received - peer.acknowledged]
            peer.acknowledged = packet.received
            if peer.resend is not None:
                peer.resend.cancel()
            self._expect_acknowledgement(node, RESEND_SECONDS)
        if packet.asking or (self._handlers is None and not packet.closed):
            peer.transmitted = peer.acknowledged
            self._flush_soon(node)
        if packet.first > peer.received or self._handlers is None:
            return
        on_message, on_closed = self._handlers
        fresh = packet.messages[peer.received - packet.first :]
        peer.received += len(fresh)
        if packet.messages and not (peer.acknowledge and peer.acknowledge.pending):
            peer.acknowledge = self._ctx.after(ACK_SECONDS, lambda: self._flush(node))
        for raw in fresh:
            if self._handlers is not None:
                on_message(node, _decode_message(raw))
        if packet.closed and not peer.closed:
            peer.closed = True
            peer.unacknowledged.clear()
            if self._handlers is not None:
                on_closed(node)

    def _ask(self) -> None:
        self._asker = self._ctx.after(ASK_SECONDS, self._ask)
        for node, peer in self._peers.items():
            if not peer.closed and node != self._run.node:
                peer.asking = True
                self._flush_soon(node)

    def _flush_soon(self, node: int) -> None:
        peer = self._peers[node]
        if not (peer.flush and peer.flush.pending):
            peer.flush = self._ctx.after(0, lambda: self._flush(node))

    def _flush(self, node: int) -> None:
        peer = self._peers[node]
        for timer in (peer.flush, peer.acknowledge):
            if timer is not None:
                timer.cancel()
        first = max(peer.transmitted, peer.acknowledged)
        parts: list[list[bytes]] = [[]]
        size = 0
        for raw in peer.unacknowledged[first - peer.acknowledged :]:
            if size and size + len(raw) > MAX_PACKET_BYTES:
                parts.append([])
                size = 0
            parts[-1].append(raw)
            size += len(raw)
        for part in parts:
            closed = self._handlers is None and part is parts[-1]
            packet = LinkPacket(self._serial, first, peer.received, part, peer.asking, closed)
            self._links.transmit(self._run, node, packet)
            first += len(part)
            peer.asking = False
        peer.transmitted = first
        self._expect_acknowledgement(node, RESEND_SECONDS)

    def _expect_acknowledgement(self, node: int, wait: float) -> None:
        peer = self._peers[node]

        def resend() -> None:
            if peer.unacknowledged and wait < ASK_SECONDS:  # after that, the peer's asking does it
                self._expect_acknowledgement(node, 2 * wait)
                peer.transmitted = peer.acknowledged
                self._flush(node)

        if peer.unacknowledged and not (peer.resend and peer.resend.pending):
            peer.resend = self._ctx.after(wait, resend)


class GangLinks:
    def __init__(self, ctx: Context[Never], send: Callable[[Relay], None]) -> None:
        self.ctx = ctx
        self._send = send
        self._open: dict[Address, GangLink] = {}
        self._lingering: dict[Address, Timer] = {}
        self._early: dict[Address, list[Relay]] = {}
        self._early_bytes = 0

    def open(
        self,
        run: RunId,
        serial: int,
        nodes: int,
        on_message: Callable[[int, BetweenNodes], None],
        on_closed: Callable[[int], None],
    ) -> GangLink:
        address = (run, serial)
        link = self._open[address] = GangLink(self, address, nodes, on_message, on_closed)
        for relay in self._early.get(address, ()):
            self.ctx.after(0, functools.partial(self.receive, relay))
        self._drop_early(address)
        return link

    def receive(self, relay: Relay) -> None:
        try:
            packet = _decode_packet(relay.payload)
        except msgspec.DecodeError:
            return
        address = (relay.source._replace(node=relay.target), packet.serial)
        if link := self._open.get(address):
            link.receive(relay.source.node, packet)
        elif self._early_bytes + len(relay.payload) <= MAX_EARLY_BYTES:
            if address not in self._early:  # whatever is dropped here is sent again
                self.ctx.after(2 * ASK_SECONDS, lambda: self._drop_early(address))
            self._early.setdefault(address, []).append(relay)
            self._early_bytes += len(relay.payload)

    def transmit(self, source: RunId, target: int, packet: LinkPacket) -> None:
        if link := self._open.get((source._replace(node=target), packet.serial)):
            self.ctx.after(0, lambda: link.receive(source.node, packet))
        else:
            self._send(Relay(source, target, _encode(packet)))

    def linger(self, address: Address) -> None:
        self._lingering[address] = self.ctx.after(LINGER_SECONDS, lambda: self._drop(address))
        if len(self._lingering) > MAX_LINGERING:
            self._drop(next(iter(self._lingering)))

    def _drop(self, address: Address) -> None:
        self._lingering.pop(address).cancel()
        del self._open[address]

    def _drop_early(self, address: Address) -> None:
        self._early_bytes -= sum(len(relay.payload) for relay in self._early.pop(address, ()))
