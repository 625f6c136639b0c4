"""Runs one core: decodes frames into calls of its handlers, and encodes what it has to send.

The real shell and the simulator drive a daemon only through this class: `advance`, any number of
`from_client`, `from_server` and `event` calls, then `finish_turn`, its actions, and
`take_frames`.
"""

import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import msgspec

from minipool.errors import MinipoolError
from minipool.protocol import packets
from minipool.protocol.identity import Principal
from minipool.protocol.ids import COLLECTOR, peer_kind
from minipool.protocol.wire import LINK_VERSION, MAX_MESSAGE_BYTES, PROTOCOL_VERSION
from minipool.runtime.core import links
from minipool.runtime.core.base import Core, Event, Reconfigured, Shutdown
from minipool.runtime.core.context import Action, Caller, Log
from minipool.runtime.core.links import Session

LEAST_JUMP_SECONDS = 1.0  # of the wall clock

_encode = msgspec.msgpack.Encoder().encode
_to_listener = msgspec.msgpack.Decoder(packets.ToListener)
_to_dialer = msgspec.msgpack.Decoder(packets.ToDialer)
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError)
UNENCODABLE = (TypeError, UnicodeEncodeError, RecursionError, OverflowError)

# A frame and where it goes: to a client's route, or to a dialed peer by name.
Frame = tuple[bytes | str, bytes]


def version_mismatch(ours: int, theirs: int) -> str:
    return (
        f"Version mismatch: the pool speaks protocol {ours} and this host speaks "
        f"{theirs}. Install the same release of minipool on both."
    )


class Driver(Generic[Action, Event]):
    def __init__(
        self, core: Core[Action, Event, Any, Any], name: str, *, keep_going: bool = False
    ) -> None:
        """With `keep_going`, an exception in a handler is logged and costs only that link."""
        self.core = core
        self.ctx = core.ctx
        self.name = name
        self._keep_going = keep_going
        self._failure = f"The {name} failed on this request. See its log."
        self._decoders = {kind: msgspec.msgpack.Decoder(t) for kind, t in core.accepts.items()}
        self._requests = msgspec.msgpack.Decoder(core.requests)
        self._links: dict[str, Session] = {}  # by peer
        self._sessions: dict[str, Session] = {}  # accepted ones, by session name
        self._offers: dict[str, tuple[str, Session]] = {}  # by peer, with the dialer's nonce
        self._opening: dict[str, str] = {}  # dialed peers that are down, with our nonce
        self._heartbeats = 0
        self._refusals: dict[str, str] = {}
        self._frames: list[Frame] = []
        self.ctx.after(links.HEARTBEAT_SECONDS, self._heartbeat)

    def advance(self, now: float, wall: float, asleep: float = 0.0) -> None:
        ctx = self.ctx
        jump, slept = (wall - ctx.wall) - (now - ctx.now), asleep - ctx.asleep
        ctx.now, ctx.wall, ctx.asleep = now, wall, asleep
        if abs(jump) > LEAST_JUMP_SECONDS:
            self._guarded(self.core.on_clock_jump, jump - slept, slept)

    def dial(self, peer: str) -> None:
        """Keeps a link to `peer` up from now on."""
        nonce = self._opening[peer] = self.ctx.fresh_id()

        def try_open() -> None:
            if self._opening.get(peer) == nonce:
                self._emit(peer, packets.Open(LINK_VERSION, self.name, nonce))
                self.ctx.after(links.REOPEN_SECONDS, try_open)

        try_open()

    def drop(self, peer: str) -> None:
        """Ends the present session with `peer`, if any, as when its connection breaks."""
        session = self._links.pop(peer, None)
        if session is None:
            return
        self._sessions.pop(session.name, None)
        self._emit(session.route or peer, packets.Reset(session.name))
        self.core.on_disconnect(peer)
        if session.route is None:
            self.dial(peer)

    def close_links(self, error: str) -> list[Frame]:
        """Tells every peer that this daemon is going, in place of what the turn would have said."""
        self._frames.clear()
        self.ctx.replies = [(caller, error, None) for caller, _, _ in self.ctx.replies]
        for session in self._links.values():
            self._emit(session.route or session.peer, packets.Reset(session.name))
        return self.take_frames()

    def event(self, event: Event | Reconfigured | Shutdown) -> None:
        self._guarded(self.core.on_event, event)

    def from_client(self, route: bytes, principal: Principal, frame: bytes | memoryview) -> None:
        try:
            packet = _to_listener.decode(frame)
        except MALFORMED as error:
            self.ctx.log(f"Ignored a malformed packet from {principal.name}: {error}")
            return
        if isinstance(packet, packets.Data):
            self._on_inbound_data(route, principal, packet)
        elif isinstance(packet, packets.Call):
            self._on_call(Caller(route, packet.id, principal), packet)
        elif isinstance(packet, packets.Open):
            self._on_open(route, principal, packet)
        elif (session := self._sessions.get(packet.session)) and session.principal == principal:
            self.drop(session.peer)

    def from_server(self, peer: str, frame: bytes | memoryview) -> None:
        try:
            packet = _to_dialer.decode(frame)
        except MALFORMED as error:
            self.ctx.log(f"Ignored a malformed packet from the {peer}: {error}")
            return
        session = self._links.get(peer)
        if isinstance(packet, packets.Data | packets.Reset):
            if session is None or session.name != packet.session:
                return
            if isinstance(packet, packets.Reset):
                self.drop(peer)
            else:
                self._deliver(session, packet)
        elif self._opening.get(peer) != packet.nonce:
            return
        elif isinstance(packet, packets.Offer):
            del self._opening[peer]
            session = Session(packet.session, peer, self.ctx.now)
            self._emit(peer, session.wrap([], self.ctx.now))
            self._link_up(session)
        elif self._refusals.get(peer) != packet.reason:
            self._refusals[peer] = packet.reason
            self.ctx.log(f"The {peer} refuses this daemon: {packet.reason}")

    def finish_turn(self) -> list[Action | Log]:
        """Returns the actions to perform before anything of this turn is transmitted."""
        ctx = self.ctx
        for timer in ctx.pop_due():
            if (callback := timer.callback) is not None:
                timer.cancel()
                self._guarded(callback)
        self._guarded(self.core.settle)
        messages, ctx.messages = ctx.messages, {}
        for peer, batch in messages.items():
            if session := self._links.get(peer):
                for data in session.pack(self._encoded(batch), ctx.now):
                    self._emit(session.route or peer, data)
        actions, ctx.actions = ctx.actions, []
        return actions

    def take_frames(self) -> list[Frame]:
        """What is ready to transmit, replies made while performing actions included."""
        replies, self.ctx.replies = self.ctx.replies, []
        for caller, error, value in replies:
            encoded = list(self._encoded([packets.Result(caller.id, error, value)]))
            frame = encoded[0] if encoded else _encode(packets.Result(caller.id, self._failure))
            if len(frame) > MAX_MESSAGE_BYTES:
                frame = _encode(packets.Result(caller.id, "The answer is too large. Ask for less."))
            self._frames.append((caller.route, frame))
        frames, self._frames = self._frames, []
        return frames

    def _emit(self, destination: bytes | str, packet: packets.Packet) -> None:
        self._frames.append((destination, _encode(packet)))

    def _encoded(self, messages: Iterable[object]) -> Iterator[bytes]:
        """Encodes each. With `keep_going`, one that cannot be is logged and left out."""
        for message in messages:
            try:
                yield _encode(message)
            except UNENCODABLE:
                if not self._keep_going:
                    raise
                self.ctx.log(f"Internal error:\n{traceback.format_exc()}")

    def _guarded(self, handler: Callable[..., None], *arguments: object) -> bool:
        try:
            handler(*arguments)
        except Exception:
            if not self._keep_going:
                raise
            self.ctx.log(f"Internal error:\n{traceback.format_exc()}")
            return False
        return True

    def _link_up(self, session: Session) -> None:
        self.ctx.messages.pop(session.peer, None)
        self._links[session.peer] = session
        self.core.on_connect(session.peer)

    def _on_call(self, caller: Caller[object], call: packets.Call) -> None:
        if call.version != PROTOCOL_VERSION:
            self.ctx.refuse(caller, version_mismatch(PROTOCOL_VERSION, call.version))
        elif not self._guarded(self._serve, caller, call.request):
            self.ctx.refuse(caller, self._failure)

    def _serve(self, caller: Caller[object], raw: msgspec.Raw) -> None:
        try:
            request = self._requests.decode(raw)
        except MALFORMED as error:
            self.ctx.refuse(caller, f"The {self.name} cannot take this request: {error}")
            return
        try:
            self.core.on_request(caller, request)
        except MinipoolError as error:
            self.ctx.refuse(caller, str(error))

    def _on_open(self, route: bytes, principal: Principal, packet: packets.Open) -> None:
        if packet.version != LINK_VERSION:
            self._emit(
                route, packets.Refuse(packet.nonce, version_mismatch(LINK_VERSION, packet.version))
            )
            if principal.may_link_as(packet.peer):
                self._guarded(self.core.on_refused, packet.peer, packet.version)
        elif not principal.may_link_as(packet.peer) or peer_kind(packet.peer) not in self._decoders:
            reason = f"Its key may not act as {packet.peer}."
            self._emit(route, packets.Refuse(packet.nonce, reason))
        else:
            nonce, session = self._offers.get(packet.peer, (None, None))
            if session is None or nonce != packet.nonce:
                if session is not None:
                    del self._sessions[session.name]
                session = Session(self.ctx.fresh_id(), packet.peer, self.ctx.now, route, principal)
                self._offers[packet.peer] = (packet.nonce, session)
                self._sessions[session.name] = session
            self._emit(route, packets.Offer(packet.nonce, session.name))

    def _on_inbound_data(self, route: bytes, principal: Principal, data: packets.Data) -> None:
        session = self._sessions.get(data.session)
        if session is None or session.principal != principal:
            self._emit(route, packets.Reset(data.session))
            return
        session.route = route
        if self._links.get(session.peer) is not session:
            del self._offers[session.peer]
            self.drop(session.peer)
            self._link_up(session)
        self._deliver(session, data)

    def _deliver(self, session: Session, data: packets.Data) -> None:
        if session.is_repeat(data):
            return
        peer, now = session.peer, self.ctx.now
        if not session.accept(data, now):
            self.drop(peer)
            return
        if session.route is None:
            self.ctx.confirmed[peer] = min(data.stamp, now)
        else:
            self.ctx.heard[peer] = now
            if not data.messages:
                self._emit(session.route, session.wrap([], now))
        if not self._guarded(self._dispatch, peer, data.messages):
            self.drop(peer)

    def _dispatch(self, peer: str, batch: list[msgspec.Raw]) -> None:
        if (decoder := self._decoders.get(peer_kind(peer))) is None:
            return  # a peer that is only told things, as most daemons' collector is
        decode, handle = decoder.decode, self.core.on_message
        for raw in batch:
            try:
                message = decode(raw)
            except MALFORMED as error:
                self.ctx.log(f"Ignored a malformed message from {peer}: {error}")
            else:
                handle(peer, message)

    def _heartbeat(self) -> None:
        """Ends silent links, and beats on the rest: at half rate where no lease depends on it."""
        now = self.ctx.now
        self.ctx.after(links.HEARTBEAT_SECONDS, self._heartbeat)
        self._heartbeats += 1
        for session in list(self._links.values()):
            if now - session.heard > links.SILENCE_SECONDS:
                self.ctx.log(f"Nothing heard from {session.peer} for {now - session.heard:.0f} s")
                self.drop(session.peer)
            elif session.route is None and (session.peer != COLLECTOR or self._heartbeats % 2):
                self._emit(session.peer, session.wrap([], now))
