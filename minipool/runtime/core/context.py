"""A core's whole view of the world: the time comes in, and messages and actions go out.

Nothing leaves while a core runs. At the end of a turn its shell performs the actions, commits
among them, and only then transmits the messages and replies.
"""

import heapq
import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar, final

from minipool.protocol.identity import Principal
from minipool.protocol.message import Message, Reply, Request

TIMERS_PER_TURN = 500  # the rest wait for the next, as when a large cluster falls due at once

Action = TypeVar("Action")  # the union of what one daemon's core may ask of its shell
Asked = TypeVar("Asked", covariant=True)


class Caller(NamedTuple, Generic[Asked]):
    """The client to whom a request of type `Asked` is to be answered, now or in a later turn."""

    route: bytes
    id: int
    principal: Principal


@final
class Log(NamedTuple):
    """An action: a line for the daemon's own log."""

    text: str


class Timer:
    """A callback that `Context.after` has scheduled."""

    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None

    @property
    def pending(self) -> bool:
        return self.callback is not None


class Context(Generic[Action]):
    """The time and timers of one core, and what it has asked for in the present turn."""

    def __init__(self, incarnation: str, now: float = 0.0, wall: float = 0.0) -> None:
        self.incarnation = incarnation  # never the same for two starts of a daemon
        self.now = now  # monotonic: for timers and leases
        self.wall = wall  # for what people read; it may jump
        self.asleep = 0.0  # how long the host has slept since it booted
        # How long this turn has taken, for cutting work short. Only a real shell sets it.
        self.elapsed: Callable[[], float] = lambda: 0.0
        self.finished = False  # set by a core that has shut down
        self.messages: dict[str, list[Message]] = {}
        self.replies: list[tuple[Caller[object], str | None, object]] = []
        self.actions: list[Action | Log] = []
        # By peer, on our clock: when a dialer was last heard, and the latest moment at which a
        # listener is known to have heard us. Leases are counted from these.
        self.heard: dict[str, float] = {}
        self.confirmed: dict[str, float] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._serial = 0
        self._compact_at = 64

    def send(self, peer: str, message: Message) -> None:
        """Sends to a peer, unless its link is down: both sides resend their state when it is up."""
        self.messages.setdefault(peer, []).append(message)

    def reply(self, caller: Caller[Request[Reply]], value: Reply) -> None:
        self.replies.append((caller, None, value))

    def refuse(self, caller: Caller[object], error: str) -> None:
        self.replies.append((caller, error, None))

    def reassure(self, caller: Caller[object]) -> None:
        """Tells a client that its request is being worked on, by a reply to no request."""
        self.replies.append((caller._replace(id=0), None, None))

    def act(self, action: Action) -> None:
        self.actions.append(action)

    def log(self, text: str) -> None:
        self.actions.append(Log(text))

    def fresh_id(self) -> str:
        self._serial += 1
        return f"{self.incarnation}-{self._serial}"

    def after(self, seconds: float, callback: Callable[[], None]) -> Timer:
        if len(self._timers) > self._compact_at:
            self._timers = [entry for entry in self._timers if entry[2].pending]
            heapq.heapify(self._timers)
            self._compact_at = 2 * len(self._timers) + 64
        timer = Timer(callback)
        self._serial += 1
        heapq.heappush(self._timers, (self.now + seconds, self._serial, timer))
        return timer

    def next_timer(self) -> float:
        while self._timers and not self._timers[0][2].pending:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else math.inf

    def pop_due(self) -> list[Timer]:
        due: list[Timer] = []
        while self._timers and self._timers[0][0] <= self.now and len(due) < TIMERS_PER_TURN:
            due.append(heapq.heappop(self._timers)[2])
        return due
