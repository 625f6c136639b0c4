"""The starter's end of a run's stream channel. See transfer/streams for its route."""

from collections.abc import Callable

from minipool.daemons.starter.loop import Loop
from minipool.protocol.ids import Account
from minipool.protocol.starter import Client
from minipool.system.channel import connect, flush_later
from minipool.system.framing import ChannelClosed, FramedSocket
from minipool.system.rights import rights_of
from minipool.transfer.streams import packets
from minipool.transfer.streams.channel import StreamChannel

FIRST_TICK_SECONDS = 0.005  # until the client has answered; the mover may still be starting
MAX_ABSENT_TICKS = 20  # time for a client to find a new file server, or for its network to return


class ClientLink:
    """Carries a channel's packets. Call `transmit` after using a stream outside its callbacks."""

    def __init__(
        self,
        loop: Loop,
        client: Client,
        channel: StreamChannel,
        account: Account | None,
        on_client_packet: Callable[[], None],
        on_gone: Callable[[], None],
    ) -> None:
        self._loop, self._client, self._channel = loop, client, channel
        self._account = account if client.direct else None
        self._on_client_packet, self._on_gone = on_client_packet, on_gone
        self._socket: FramedSocket | None = None
        self._pause = FIRST_TICK_SECONDS
        self._is_absent = False  # says the relay, since the last tick
        self._absent_ticks = 0
        self._timer = loop.after(0, self._tick)

    def transmit(self) -> None:
        """Sends the next packet. With no connection it is lost, and so sent again later."""
        if packet := self._channel.take_packet():
            self._send(packet)

    def close(self) -> None:
        self._timer.cancel()
        self._disconnect()

    def _tick(self) -> None:
        self._timer = self._loop.after(self._pause, self._tick)
        self._pause = min(1.5 * self._pause, packets.TICK_SECONDS)
        self._absent_ticks += self._is_absent and self._pause == packets.TICK_SECONDS
        self._is_absent = False
        if self._absent_ticks >= MAX_ABSENT_TICKS:
            self._give_up()
        elif (link := self._socket or self._connect()) and not link.backlog:
            self._send(self._channel.ping())
            self._channel.tick()
            self.transmit()

    def _connect(self) -> FramedSocket | None:
        try:
            with rights_of(self._account):
                connection = connect(self._client.socket, may_wait=False)
        except OSError as error:
            if self._client.direct and not isinstance(error, BlockingIOError):
                self._give_up()
            return None
        self._socket = FramedSocket(connection, packets.MAX_PACKET_BYTES)
        self._loop.watch(connection.fileno(), self._receive)
        return self._socket

    def _send(self, packet: bytes) -> None:
        if self._socket is not None:
            self._socket.send_frame(packet)
            flush_later(self._loop, self._socket)

    def _receive(self) -> None:
        assert self._socket is not None
        try:
            from_client = [self._take(packet) for packet in self._socket.receive_frames()]
        except (ChannelClosed, packets.MalformedPacketError):
            self._disconnect()
            if self._client.direct:
                self._give_up()
            return
        self.transmit()
        if any(from_client):
            self._on_client_packet()

    def _take(self, packet: packets.Packet) -> bool:
        """Takes in a packet, and says whether it is from the client itself."""
        self._is_absent = packets.says_absent(packet)
        if not self._is_absent:
            self._absent_ticks, self._pause = 0, packets.TICK_SECONDS
            self._channel.receive(packet)
        return not self._is_absent

    def _give_up(self) -> None:
        self.close()
        self._on_gone()

    def _disconnect(self) -> None:
        if self._socket is not None:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            self._socket = None
