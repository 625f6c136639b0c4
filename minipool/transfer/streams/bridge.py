"""The mover's part: it passes packets between its node's starter and the file server."""

import asyncio

from minipool.protocol.transfer import bridge_socket
from minipool.runtime.net.dealer import Dealer
from minipool.runtime.net.keys import KeyPair
from minipool.system.channel import flush_later, listen
from minipool.system.framing import ChannelClosed, FramedSocket
from minipool.system.home import Home
from minipool.transfer.polling import SocketWatch
from minipool.transfer.streams import packets

MAX_BACKLOG_BYTES = 8 * 1024 * 1024  # for one channel; past it packets are dropped


class Bridge:
    """Forwards packets between the file server and the starter's connections, one a channel."""

    def __init__(self, home: Home, machine: str) -> None:
        key = KeyPair.load(home.daemon_key_file)
        self._loop = asyncio.get_running_loop()
        self._dealer = Dealer(home.contact(), "files", key, watched=False)
        self._watch = SocketWatch(self._dealer.socket, self._from_head)
        self._links: dict[packets.Address, FramedSocket] = {}
        self._listener = listen(bridge_socket(str(home.node_directory(machine))), 0o600)
        self._loop.add_reader(self._listener, self._accept)

    def close(self) -> None:
        self._watch.close()
        self._dealer.close()

    def _accept(self) -> None:
        link = FramedSocket(self._listener.accept()[0], packets.MAX_PACKET_BYTES)
        self._loop.add_reader(link, self._from_starter, link)

    def _from_starter(self, link: FramedSocket) -> None:
        try:
            frames = link.receive_frames()
        except ChannelClosed:
            self._links = {key: other for key, other in self._links.items() if other is not link}
            self._loop.remove_reader(link)
            self._loop.remove_writer(link)
            link.close()
            return
        for packet in frames:
            self._links[packets.address_of(packet)] = link
            self._dealer.post(packet)
        self._watch.look()

    def _from_head(self) -> None:
        packet = self._dealer.socket.recv()
        link = self._links.get(packets.address_of(packet))
        if link is not None and link.backlog < MAX_BACKLOG_BYTES:
            link.send_frame(packet)
            flush_later(self._loop, link)
