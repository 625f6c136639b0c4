"""Frames between hosts, which may be lost, delayed, repeated, reordered or cut off."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import msgspec

from minipool.protocol.identity import Principal
from tests.sim.world import Host, World

LATENCY_SECONDS = 0.0005
MAX_DELAY_SECONDS = 4.0
TRACED_CHARACTERS = 600


class Weather(NamedTuple):
    """The chance of each mishap, for every frame."""

    loss: float = 0.0
    delay: float = 0.0
    repeat: float = 0.0


class Dialer(Protocol):
    host: Host
    route: bytes
    principal: Principal

    def hear(self, service: str, frame: bytes) -> None: ...


class Listener(Protocol):
    def serve(self, route: bytes, principal: Principal, frame: bytes) -> None: ...


class Network:
    def __init__(self, world: World, head: Host) -> None:
        self._world, self._head = world, head
        self.weather = Weather()
        self.listeners: dict[str, Listener] = {}
        self.dialers: dict[bytes, Dialer] = {}

    def reaches_head(self, host: Host) -> bool:
        return host is self._head or not (host.cut_off or self._head.cut_off)

    def to_service(self, sender: Dialer, service: str, frame: bytes) -> None:
        def arrive() -> None:
            if listener := self.listeners.get(service):
                listener.serve(sender.route, sender.principal, frame)

        self._carry(sender, service, sender.host, frame, arrive)

    def to_route(self, service: str, route: bytes, frame: bytes) -> None:
        if dialer := self.dialers.get(route):
            self._carry(service, dialer, dialer.host, frame, lambda: dialer.hear(service, frame))

    def _carry(
        self, source: object, target: object, far: Host, frame: bytes, arrive: Callable[[], None]
    ) -> None:
        world, weather = self._world, self.weather
        world.absorb(frame)
        delays = [LATENCY_SECONDS] if self.reaches_head(far) else []
        if delays and any(weather):
            if world.chance(weather.loss):
                delays = []
            elif world.chance(weather.delay):
                delays = [self._long_delay()]
            if world.chance(weather.repeat):
                delays.append(self._long_delay())
        for delay in delays:
            world.after(delay, arrive)
        if world.trace:
            fate = "" if delays == [LATENCY_SECONDS] else f" (arrives after {delays})"
            for line in _described(frame, always=bool(fate)):
                world.note(source, f"-> {target}{fate}: {line[:TRACED_CHARACTERS]}")

    def _long_delay(self) -> float:
        return MAX_DELAY_SECONDS * self._world.random.random() ** 4


def _described(frame: bytes, always: bool) -> list[str]:
    packet = msgspec.msgpack.decode(frame)
    if packet[0] != "Data" or (always and not packet[4]):
        return [str(packet)]
    return [str(message) for message in packet[4]]
