"""A client's end of the channels to all the nodes of one job, served by a thread of its own."""

import _socket
import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import zmq

from minipool.client.file_systems import is_one_host
from minipool.client.session import Session
from minipool.runtime.net.dealer import Dealer
from minipool.runtime.poller import Poller
from minipool.system.framing import ChannelClosed, FramedSocket, flush_later, listen_at
from minipool.transfer.streams import packets
from minipool.transfer.streams.channel import StreamChannel
from minipool.transfer.streams.packets import Address, Packet

Send = Callable[[bytes], None]


class StreamClient:
    """Put `attributes` in the job's ad, and `start` it before the job is submitted.

    `accept` makes the channel for a node that calls. That node's program starts only once it has;
    None leaves it waiting. Channels and streams may be used only in the client's thread: in their
    own callbacks, and through `call_soon`.
    """

    def __init__(
        self,
        session: Session,
        accept: Callable[[Address], StreamChannel | None],
        on_turn: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_turn` is called whenever the thread has woken, before it sends."""
        self.failure: Exception | None = None  # what has ended the thread
        self._session, self._accept, self._on_turn = session, accept, on_turn
        self._token = os.urandom(packets.TOKEN_BYTES // 2).hex().encode()
        self.attributes: dict[str, object] = {"ClientToken": self._token.decode()}
        self._channels: dict[Address, tuple[StreamChannel, Send]] = {}
        self._links: dict[int, FramedSocket] = {}
        self._dealer: Dealer | None = None
        self._poller = Poller(zmq.Poller(), int(zmq.POLLOUT))
        self._calls: deque[Callable[[], None]] = deque()
        self._woken, self._wake = os.pipe()
        self._closing = False
        self._lock = threading.Lock()  # for `_wake` and `_closing`
        self._poller.watch(self._woken, self._make_calls)
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self._cleanup = contextlib.ExitStack()

    def start(self) -> None:
        self.listen()
        self.thread.start()

    def listen(self) -> None:
        """On the head, makes a new socket for the nodes there, in place of any earlier one."""
        self.stop_listening()
        if self._session.on_head:
            folder = self._session.home.make_output_folder()
            self.attributes["ClientSocket"] = path = f"{folder}/socket"
            self._cleanup.callback(os.rmdir, folder)
            self._cleanup.callback(os.unlink, path)
            self._listener = _socket.socket(_socket.AF_UNIX)
            self._cleanup.callback(self._listener.close)
            listen_at(self._listener, path, 0o600)
            self._poller.watch(self._listener.fileno(), self._accept_link)
            self._cleanup.callback(self._poller.unwatch, self._listener.fileno())

    @property
    def has_lost_socket(self) -> bool:
        """As it has once the pool's home has been restored from a backup."""
        return self._session.on_head and not os.path.exists(str(self.attributes["ClientSocket"]))

    def stop_listening(self) -> None:
        """Removes the socket. Nodes that have connected to it are served as before."""
        with contextlib.suppress(FileNotFoundError):  # the pool's home has been deleted
            self._cleanup.close()

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Has the client's thread make a call. Any thread may ask."""
        with self._lock:
            self._calls.append(callback)
            if len(self._calls) == 1 and not self._closing:
                os.write(self._wake, b"\0")

    def drop_channels(self, addresses: Iterable[Address] | None = None) -> None:
        """Those of an attempt that is over, by default all. `accept` is asked if they call."""
        for address in list(self._channels if addresses is None else addresses):
            del self._channels[address]

    def close(self) -> None:
        with self._lock:
            self._closing = True
            os.close(self._wake)
        if self.thread.is_alive():
            self.thread.join()
        for link in self._links.values():
            link.close()
        if self._dealer is not None:
            self._dealer.close()
        os.close(self._woken)
        self.stop_listening()

    def _serve(self) -> None:
        try:
            tick_at = 0.0
            while not self._closing:
                if time.monotonic() >= tick_at:
                    tick_at = time.monotonic() + packets.TICK_SECONDS
                    self._tick()
                self._on_turn()
                self._transmit()
                self._poller.dispatch(self._poller.poll(tick_at - time.monotonic()))
        except Exception as error:
            self.failure = error

    def _tick(self) -> None:
        # Dialling the file server would start it, which a pool of one host can do without.
        if self._dealer is None and not is_one_host(self._session):
            contact, key = self._session.contact, self._session.key
            self._dealer = Dealer(contact, "files", key, watched=False)
            self._poller.watch(self._dealer.socket, self._from_relay)
        self._to_relay(packets.pack(Address(self._token), []))
        for channel, _ in self._channels.values():
            channel.tick()

    def _transmit(self) -> None:
        for channel, send in self._channels.values():
            if packet := channel.take_packet():
                send(packet)
        for link in self._links.values():
            flush_later(self._poller, link)

    def _make_calls(self) -> None:
        os.read(self._woken, 1)
        with self._lock:
            calls, self._calls = self._calls, deque()
        for callback in calls:
            callback()

    def _accept_link(self) -> None:
        descriptor, _ = self._listener._accept()  # type: ignore[attr-defined]
        link = FramedSocket(_socket.socket(fileno=descriptor), packets.MAX_PACKET_BYTES)
        self._links[link.fileno()] = link
        self._poller.watch(link.fileno(), partial(self._from_link, link))

    def _from_link(self, link: FramedSocket) -> None:
        try:
            frames = link.receive_frames()
        except ChannelClosed:
            self._poller.unwatch(link.fileno())
            del self._links[link.fileno()]
            link.close()
            return
        for packet in frames:
            self._on_packet(packet, link.send_frame)

    def _from_relay(self) -> None:
        assert self._dealer is not None
        self._on_packet(self._dealer.socket.recv(), self._to_relay)

    def _to_relay(self, packet: bytes) -> None:
        if self._dealer is not None:
            self._dealer.post(packet)

    def _on_packet(self, packet: Packet, send: Send) -> None:
        address = packets.address_of(packet)
        if address in self._channels:
            channel = self._channels[address][0]
        elif address.token == self._token and (accepted := self._accept(address)):
            channel = accepted
        else:
            return
        self._channels[address] = (channel, send)
        if packets.is_ping(packet):
            send(channel.ping())
        channel.receive(packet)
