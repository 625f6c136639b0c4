"""Fake processes. The ranks of a gang take their steps together, as MPI would make them."""

from __future__ import annotations

import signal
from collections.abc import Callable
from typing import Literal

import msgspec

from minipool.checkpoint import notes
from minipool.daemons.starter.core import Report
from minipool.protocol import starter as wire
from minipool.protocol.codes import Universe
from minipool.protocol.execution import Exit, RankFailure, Usage
from minipool.protocol.ids import RunId
from tests.sim.work import CHECKPOINT_EXIT_CODE, Work
from tests.sim.world import Host, Violation, World

MEASURE_SECONDS = 1.0
MAX_DEATH_SECONDS = 0.02
USAGE = Usage(0.5, 0.0, 20_000, 8)


class Sandbox:
    """A run's directory. All that a program keeps in it is how many steps it has done."""

    def __init__(self) -> None:
        self.saved = 0


class Rank:
    """The processes of one spawn of one run."""

    def __init__(
        self,
        host: Host,
        machine: str,
        run: RunId,
        serial: int,
        sandbox: Sandbox,
        report: Callable[[Report], None],
    ) -> None:
        self.host, self.machine, self.run, self.serial = host, machine, run, serial
        self.sandbox = sandbox
        self.directory = ""  # where it works, which may be another run's sandbox
        self.report = report
        self.alive = True
        self.ending = False
        self.stopped = False
        self.signals: tuple[int, ...] = ()
        self.wanted = notes.Wanted(0, final=False)
        self.released = 0
        self.on_gone: Callable[[], None] = lambda: None

    def start(self, crew: Crew) -> None:
        self.crew = crew
        self.report(wire.Spawned(self.run, self.serial, 1))
        if crew.work.saves == "library":
            self.say(notes.LISTENING, notes.Listening(True, None))
        self.host.after(MEASURE_SECONDS, self._measure)
        crew.join(self)

    def say(self, topic: str, note: object) -> None:
        self.report(wire.FromJob(self.run, topic, msgspec.msgpack.encode(note)))

    def hear(self, topic: str, payload: bytes) -> None:
        if topic == notes.WANTED:
            self.wanted = msgspec.msgpack.decode(payload, type=notes.Wanted)
        else:
            self.released = msgspec.msgpack.decode(payload, type=int)

    def signal(self, number: int) -> None:
        if not self.ending:
            self.signals += (number,)
            self.suspend(self.stopped)

    def suspend(self, stopped: bool) -> None:
        self.stopped = stopped
        if self.signals and not (stopped or self.crew.work.stubborn):
            self.end(Exit(None, self.signals[0]))

    def kill(self) -> None:
        self.end(Exit(None, int(signal.SIGKILL)), "kill")

    def end(self, exit: Exit, stopped: Literal["kill"] | None = None) -> None:
        """The first outcome stands. The processes take a moment to go."""
        if not self.ending:
            self.ending = True
            ended = wire.Ended(self.run, self.serial, exit, USAGE, None, stopped)
            ended.signals = self.signals
            seconds = self.host.world.random.random() * MAX_DEATH_SECONDS
            self.host.after(seconds, lambda: self.vanish(ended))

    def vanish(self, ended: wire.Ended | None = None) -> None:
        if self.alive:
            self.alive, self.ending = False, True
            self.host.world.note(
                self.machine, f"process {self.run} is gone: {ended and ended.exit}"
            )
            self.on_gone()
            self.crew.miss(self)
            if ended:
                self.report(ended)

    def _measure(self) -> None:
        if not self.ending:
            self.report(wire.Measured(self.run, USAGE))
            self.host.after(MEASURE_SECONDS, self._measure)


class Crew:
    """The ranks that were spawned together: one, unless the job is a gang."""

    def __init__(self, world: World, work: Work, on_finish: Callable[[], None]) -> None:
        self._world, self.work, self._on_finish = world, work, on_finish
        self._ranks: list[Rank] = []
        self._generation = 0
        self._has_left = False
        self.done = 0

    def join(self, rank: Rank) -> None:
        alone = self.work.universe == Universe.PARALLEL  # node 0 works, and the others idle
        if alone and rank.run.node:
            return
        if self._ranks and rank.sandbox.saved != self.done:
            raise Violation(f"{rank.run} restored another step than the rest of its gang")
        self.done = rank.sandbox.saved
        self._ranks.append(rank)
        if alone or len(self._ranks) == self.work.nodes:
            self._world.after(self.work.step_seconds, self._step)

    def miss(self, dead: Rank) -> None:
        """Some ranks crash when a peer has died, and others hang."""
        for rank in self._ranks if self.work.universe == Universe.MPI else ():
            if not (rank.ending or rank.signals or rank.stopped) and self._world.chance(0.5):
                failure = RankFailure(rank.run.node, f"lost rank {dead.run.node}")
                rank.end(Exit(1, None, True, failure))

    def _step(self) -> None:
        ranks = self._ranks
        if any(rank.ending for rank in ranks):
            return
        if not any(r.stopped or r.host.asleep or r.released < self._generation for r in ranks):
            self.done += 1
            if self.done >= self.work.steps:
                self._on_finish()
                self._exit(self.work.exit_code)
                return
            self._save()
        self._world.after(self.work.step_seconds, self._step)

    def _save(self) -> None:
        saves, ranks = self.work.saves, self._ranks
        final = not self._has_left and any(rank.wanted.final for rank in ranks)
        asked = final or any(rank.wanted.generation > self._generation for rank in ranks)
        if saves in ("exit", "sandbox") or (saves == "library" and asked):
            for rank in ranks:
                rank.sandbox.saved = self.done
        if saves == "exit":
            self._exit(CHECKPOINT_EXIT_CODE)
        elif saves == "library" and asked:
            self._generation += 1
            self._has_left |= final
            for rank in ranks:
                rank.say(notes.SAVED, notes.Saved(self._generation, final, None))

    def _exit(self, code: int) -> None:
        for rank in self._ranks:
            rank.end(Exit(code, None, self.work.universe == Universe.MPI))
