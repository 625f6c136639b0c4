"""The simulated shell under a core. Like the real one, it drives it only through a Driver."""

from collections.abc import Iterable
from typing import Any

from minipool.protocol.identity import Principal
from minipool.protocol.ids import peer_machine
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.base import Core
from minipool.runtime.core.context import Context, Log
from minipool.runtime.core.driver import Driver, Frame
from tests.sim.network import LATENCY_SECONDS, Network
from tests.sim.world import Callback, Host, Process, Violation


class Daemon(Process):
    """Make one, build the core on its `ctx`, then `attach` it."""

    def __init__(self, host: Host, network: Network, name: str, peer: str) -> None:
        super().__init__(host, name)
        self.network, self.peer = network, peer
        self.route = str(self.pid).encode()
        self.principal = Principal("node" if host.joined else "daemon", host.name)
        self.identity = Identity(peer_machine(peer) or host.name, self.pid, "<head>")
        self.ctx = Context(f"i{self.pid}", host.clock(), host.wall())
        self.world.wall = host.wall()
        self._dials: tuple[str, ...] = ()

    def attach(self, core: Core, dials: Iterable[str] = (), listens: bool = False) -> None:
        self.driver = Driver(core, self.peer)
        self._dials = tuple(dials)
        for service in self._dials:
            self.driver.dial(service)
        self.network.dialers[self.route] = self
        if listens:
            self.network.listeners[self.peer] = self
        self.on_exit.append(self._close_sockets)

    def perform(self, actions: list[Any]) -> None:
        assert not actions

    def tell(self, event: object) -> None:
        self.post(lambda: self.driver.event(event))

    def hear(self, service: str, frame: bytes) -> None:
        self.post(lambda: self.driver.from_server(service, frame))

    def serve(self, route: bytes, principal: Principal, frame: bytes) -> None:
        self.post(lambda: self.driver.from_client(route, principal, frame))

    def turn(self, inbox: list[Callback]) -> float:
        driver, ctx = self.driver, self.ctx
        driver.advance(self.host.clock(), self.world.wall)
        for callback in inbox:
            callback()
        actions = self._without_logs(driver.finish_turn())
        driver.core.validate()
        if actions:
            self.crash_point("before its actions")
            self.perform(actions)
            self.world.spring_ambush()
            self.crash_point("between its actions and its messages")
        self.transmit(driver.take_frames())
        if ctx.finished:
            self.transmit(driver.close_links(""))
            self.end(0)
        return ctx.now if ctx.actions or ctx.messages else ctx.next_timer()

    def transmit(self, frames: list[Frame]) -> None:
        for count, (destination, frame) in enumerate(frames):
            if count:
                self.crash_point("between two messages")
            if isinstance(destination, str):
                self.network.to_service(self, destination, frame)
            else:
                self.network.to_route(self.peer, destination, frame)

    def _without_logs(self, actions: list[Any]) -> list[Any]:
        for action in actions:
            if type(action) is Log:
                self.world.note(self, action.text)
                if "malformed" in action.text:
                    raise Violation(f"{self}: {action.text}")
        return [action for action in actions if type(action) is not Log]

    def _close_sockets(self, code: int) -> None:
        """A dialer that can be reached is told by TCP. A listener only ever notices silence."""
        network = self.network
        del network.dialers[self.route]
        if network.listeners.get(self.peer) is self:
            del network.listeners[self.peer]
            for dialer in network.dialers.values():
                if isinstance(dialer, Daemon) and network.reaches_head(dialer.host):
                    dialer._notice_hang_up(self.peer)

    def _notice_hang_up(self, service: str) -> None:
        if service in self._dials:
            self.world.after(LATENCY_SECONDS, lambda: self.post(lambda: self.driver.drop(service)))
