"""Virtual time, hosts with clocks of their own, and the processes that take turns on them."""

import heapq
import math
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import partial
from random import Random
from typing import TypeVar

T = TypeVar("T")
Callback = Callable[[], object]

EPOCH = 1_800_000_000.0
TURN_SECONDS = 0.001  # what arrives within this long is handled in one turn
AMBUSH_CHANCE = 0.3
MAX_STEPS = 200_000


class Violation(Exception):
    """The pool has broken its promise."""


class Killed(BaseException):
    """Ends a process in the middle of a turn. No handler in a daemon can catch it."""


class World:
    def __init__(self, seed: int, trace: Callable[[str], None] | None = None) -> None:
        self.random = Random(seed)
        self.now = 0.0
        self.wall = EPOCH  # of the host whose process is taking a turn
        self.trace = trace
        self.digest = 0  # of every byte sent, by which two runs are compared
        self.steps = 0
        self.seen: Counter[str] = Counter()  # what has happened, to show what a set of seeds covers
        self.ambushes: list[Callback] = []  # each waits for some daemon to do something
        self._events: list[tuple[float, int, Callback]] = []
        self._serial = 0

    def serial(self) -> int:
        self._serial += 1
        return self._serial

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def after(self, seconds: float, callback: Callback) -> None:
        self._serial += 1
        heapq.heappush(self._events, (self.now + seconds, self._serial, callback))

    def run(self, seconds: float) -> None:
        end, events = self.now + seconds, self._events
        while events and events[0][0] <= end:
            self.now, _, callback = heapq.heappop(events)
            callback()
            self.steps += 1
            if self.steps > MAX_STEPS:
                raise Violation(f"livelock: {MAX_STEPS} steps")
        self.now = end

    def spring_ambush(self) -> None:
        if self.ambushes and self.chance(AMBUSH_CHANCE):
            self.after(self.random.random() * TURN_SECONDS, self.ambushes.pop())

    def absorb(self, data: bytes) -> None:
        self.digest = zlib.crc32(data, self.digest)

    def note(self, who: object, text: object) -> None:
        if self.trace:
            self.trace(f"{self.now:9.4f} {who!s:<16} {text}")


class Host:
    """While it sleeps nothing on it moves. Only a joined host's lease clock counts that time."""

    def __init__(self, world: World, name: str, joined: bool) -> None:
        self.world, self.name, self.joined = world, name, joined
        self.rate = 1.0
        self.wall_offset = 0.0
        self.boot_offset = world.random.uniform(0, 1000)
        self.wakes_at = -math.inf
        self.cut_off = False  # from the network
        self.processes: dict[str, Process] = {}  # the living, by name
        self._slept = 0.0  # including all of the present sleep

    @property
    def asleep(self) -> bool:
        return self.world.now < self.wakes_at

    def clock(self) -> float:
        return self.boot_offset + self.rate * (self.world.now - (0 if self.joined else self._slept))

    def wall(self) -> float:
        return EPOCH + self.wall_offset + self.world.now

    def sleep(self, seconds: float) -> None:
        if not self.asleep:
            self.wakes_at = self.world.now + seconds
            self._slept += seconds

    def after(self, seconds: float, callback: Callback) -> None:
        """Like the timeout of a poll, it does not count time asleep."""
        world, slept = self.world, self._slept

        def fire() -> None:
            nonlocal slept
            if (late := self._slept - slept) > 0:
                slept = self._slept
                world.after(late, fire)
            else:
                callback()

        world.after(seconds + max(0.0, self.wakes_at - world.now), fire)


class Process(ABC):
    """Takes what has been posted to it in turns, and may be killed at any point of one."""

    def __init__(self, host: Host, name: str) -> None:
        self.host, self.world, self.name = host, host.world, name
        self.pid = self.world.serial()
        self.alive = True
        self.doom = 0  # if set, it dies at the crash point that counts this down to 0
        self.on_exit: list[Callable[[int], object]] = []
        self._inbox: list[Callback] = []
        self._stalled_until = 0.0
        self._alarm = math.inf
        self._is_turn_due = False
        host.processes[name] = self
        self.stall(self.world.random.uniform(0.02, 0.2))  # starting up
        self.post(lambda: None)

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def turn(self, inbox: list[Callback]) -> float:
        """Returns when it next wants a turn, on its host's clock."""

    def post(self, callback: Callback) -> None:
        if self.alive:
            self._inbox.append(callback)
            self._wake(self.world.random.random() * TURN_SECONDS)

    def post_each(self, handle: Callable[[T], object], items: list[T]) -> None:
        """As one batch, which a turn takes whole."""
        self._inbox += (partial(handle, item) for item in items)
        self.post(lambda: None)

    def stall(self, seconds: float) -> None:
        self._stalled_until = self.world.now + seconds

    def crash_point(self, where: str) -> None:
        if self.doom:
            self.doom -= 1
            if not self.doom:
                self.world.seen[f"crash {where}"] += 1
                self.world.note(self, f"dies {where}")
                raise Killed

    def end(self, code: int = -9) -> None:
        if self.alive:
            self.world.note(self, f"ended with {code}")
            self.alive = False
            del self.host.processes[self.name]
            for callback in self.on_exit:
                callback(code)

    def _wake(self, seconds: float) -> None:
        if not self._is_turn_due:
            self._is_turn_due = True
            self.host.after(max(seconds, self._stalled_until - self.world.now), self._take_turn)

    def _take_turn(self) -> None:
        self._is_turn_due = False
        if not self.alive:
            return
        inbox, self._inbox = self._inbox, []
        self.world.wall = self.host.wall()
        try:
            wanted = self.turn(inbox)
        except Killed:
            self.end()
            return
        if wanted < self._alarm:
            self._alarm = wanted
            seconds = max(0.0, wanted - self.host.clock()) / self.host.rate
            self.host.after(seconds + 1e-6, lambda: self._ring(wanted))

    def _ring(self, alarm: float) -> None:
        if alarm == self._alarm:
            self._alarm = math.inf
            self._wake(0)
