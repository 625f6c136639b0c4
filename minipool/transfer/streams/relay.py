"""The file server's part: it forwards packets between a job's nodes and its owner's client.

It learns each route from the packets themselves, so a new file server needs nothing of the last.
"""

import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass

from minipool.protocol.grant import FileGrant
from minipool.protocol.identity import Principal
from minipool.protocol.ids import RunId
from minipool.transfer.streams import packets
from minipool.transfer.streams.packets import Address, Packet

GRANT_SECONDS = 1.0  # how long the queue's word that a run is live is relied on
UNUSED_SECONDS = 60.0


@dataclass(slots=True)
class _Route:
    route: bytes
    owner: str
    since: float  # when a client's was last used, or a node's last checked


class Relay:
    def __init__(
        self, send: Callable[[bytes, Packet], bool], grant_of: Callable[[RunId], FileGrant | None]
    ) -> None:
        """`send` takes a route and a packet, and says whether that route is still connected."""
        self._send, self._grant_of = send, grant_of
        self._clients: dict[tuple[str, bytes], _Route] = {}  # by owner and token
        self._nodes: dict[Address, _Route] = {}
        self._sweep_at = 0.0

    def forward(self, route: bytes, who: Principal, packet: Packet) -> None:
        now, address = time.monotonic(), packets.address_of(packet)
        if who.role in ("user", "admin"):
            self._clients[who.name, address.token] = _Route(route, who.name, now)
            if (node := self._nodes.get(address)) and node.owner == who.name:
                self._send(node.route, packet)
        elif who.role in ("node", "daemon") and (node := self._node(route, who, address, now)):
            client = self._clients.get((node.owner, address.token))
            if client and self._send(client.route, packet):
                client.since = now
            else:
                self._send(route, packets.pack(address, [], absent=True))
        if now > self._sweep_at:
            self._sweep(now)

    def _node(self, route: bytes, who: Principal, address: Address, now: float) -> _Route | None:
        """The route to a run's node. None unless the run is live, on this key's machine."""
        node = self._nodes.get(address)
        if node and node.route == route and now < node.since + GRANT_SECONDS:
            return node
        try:
            grant = self._grant_of(address.run)
        except sqlite3.OperationalError:  # the packet is sent again
            return None
        if grant is None or (who.role == "node" and grant.machine != who.name):
            return None
        node = self._nodes[address] = _Route(route, grant.owner, now)
        return node

    def _sweep(self, now: float) -> None:
        self._sweep_at, oldest = now + UNUSED_SECONDS, now - UNUSED_SECONDS
        self._clients = {key: c for key, c in self._clients.items() if c.since > oldest}
        self._nodes = {key: n for key, n in self._nodes.items() if n.since > oldest}
