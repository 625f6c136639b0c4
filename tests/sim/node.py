"""A simulated node: the shells of its startd and starter, and the socket between the two."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

import msgspec

from minipool.daemons.startd import host as startd_host
from minipool.daemons.startd.core import Startd
from minipool.daemons.starter.core import ProgramOrder, Report, StarterCore
from minipool.daemons.starter.process.shepherd import MAX_WAIT_SECONDS
from minipool.daemons.starter.process.shepherd_link import LEASE_GRACE_SECONDS
from minipool.languages.config import Config
from minipool.protocol import starter as wire
from minipool.protocol.claims import Cause
from minipool.protocol.execution import Fault, Relay
from minipool.protocol.ids import COLLECTOR, SCHEDD, STARTD, RunId, peer_name
from minipool.protocol.message import Answer
from minipool.protocol.transfer import ToMover
from tests.sim.daemon import Daemon
from tests.sim.mover import Mover
from tests.sim.programs import Crew, Rank, Sandbox
from tests.sim.world import EPOCH, Callback, Host, Process

if TYPE_CHECKING:
    from tests.sim.pool import Pool

PLATFORM = "LINUX X86_64 6.x normal N/A ssse3"
RESTART_SECONDS = 0.5
MAX_DUMP_SECONDS = 0.3

_FOR_STARTER, _FOR_MOVER = frozenset(get_args(wire.ToStarter)), frozenset(get_args(ToMover))
_encode = msgspec.msgpack.Encoder().encode
_to_starter = msgspec.msgpack.Decoder(list[wire.ToStarter]).decode
_from_starter = msgspec.msgpack.Decoder(list[wire.FromStarter]).decode


class Node:
    """What outlives a node's daemons: its files, its jobs' processes, and its owner."""

    def __init__(self, host: Host, machine: str, config: Config) -> None:
        self.host, self.machine, self.config = host, machine, config
        self.sandboxes: dict[RunId, Sandbox] = {}
        self.ranks: dict[RunId, Rank] = {}
        self.drain: Cause | None = None
        self.typed_at = -math.inf

    def activity(self) -> startd_host.HostActivity:
        typed = self.host.wall() - min(EPOCH, self.host.world.now - self.typed_at)
        return startd_host.HostActivity(0.0, typed, typed)

    def kill_ranks(self) -> None:
        for rank in self.ranks.values():
            rank.vanish()

    def clear(self) -> None:
        self.kill_ranks()
        self.ranks.clear()
        self.sandboxes.clear()


class StarterShell(Process):
    """The real core, on a `Host` whose processes are fake."""

    def __init__(self, pool: Pool, node: Node) -> None:
        super().__init__(node.host, f"starter-{node.machine}")
        self._pool, self._node = pool, node
        self._core = StarterCore(self, self.pid, node.host.clock())
        self._startd: StartdShell | None = None
        self.post(node.clear)  # what the last starter left
        self._leases: dict[RunId, float] = {}
        self.on_exit.append(lambda code: node.kill_ranks())  # as their shepherds do

    def accept(self, startd: StartdShell) -> None:
        def attach() -> None:
            self._startd = startd
            self._core.attach()

        self.post(attach)
        startd.on_exit.append(lambda code: self.post(self._core.detach))

    def receive(self, batch: bytes) -> None:
        self.post_each(self._core.on_message, _to_starter(batch))

    def turn(self, inbox: list[Callback]) -> float:
        core = self._core
        core.advance(self.host.clock())
        for callback in inbox:
            callback()
        core.validate()
        if (messages := core.take_messages()) and self._startd:
            self.crash_point("before its messages")
            self.world.note(self, messages)
            self._startd.receive(_encode(messages))
        if core.finished:
            self.end(0)
        return core.deadline()

    def prepare(self, run: RunId, setup: wire.Setup) -> Fault | None:
        self._node.sandboxes[run] = Sandbox()
        self._leases[run] = setup.lease_until
        return None

    def renew(self, run: RunId, until: float) -> None:
        self._leases[run] = until

    def spawn(self, run: RunId, serial: int, program: wire.Program) -> None:
        node, promise = self._node, self._pool.promise
        self.world.note(self, f"spawns {run}, serial {serial}")
        rank = Rank(self.host, node.machine, run, serial, node.sandboxes[run], self._report)
        rank.directory = program.directory
        promise.on_spawn(rank)
        node.ranks[run] = rank
        crew = Crew(self.world, promise.work_of(run.cluster), lambda: promise.on_finish(run))
        rank.start(self._pool.crews.setdefault((run[:3], serial), crew))
        self._shepherd(rank)

    def _shepherd(self, rank: Rank) -> None:
        """Kills it when its lease has passed, though the core may be stalled."""
        if rank.alive:
            left = self._leases[rank.run] + LEASE_GRACE_SECONDS - self.host.clock()
            if left > 0:
                self.host.after(
                    min(max(left, 0.01), MAX_WAIT_SECONDS), lambda: self._shepherd(rank)
                )
            else:
                rank.kill()

    def command(self, order: ProgramOrder) -> None:
        rank = self._node.ranks[order.run]
        match order:
            case wire.Signal():
                rank.signal(order.number)
            case wire.Suspend():
                rank.suspend(order.suspended)
            case wire.ToJob():
                rank.hear(order.topic, order.payload)
            case wire.Dump():
                self._dump(order.run, order.directory, order.stop)

    def ask(self, question: wire.RunQuestion) -> None:
        self._report(Answer(question.question, error="Fake ranks have no processes."))

    def kill(self, run: RunId) -> None:
        self._node.ranks[run].kill()

    def _dump(self, run: RunId, directory: str, stop: bool) -> None:
        rank = self._node.ranks[run]

        def finish() -> None:
            if not rank.ending:
                rank.sandbox.saved = rank.crew.done
                self._report(wire.Dumped(run, directory))
                if stop:
                    rank.kill()

        self.host.after(self.world.random.random() * MAX_DUMP_SECONDS, finish)

    def discard(self, run: RunId) -> None:
        del self._node.sandboxes[run]
        self._node.ranks.pop(run, None)

    def relay(self, message: Relay) -> None:
        """Fake ranks need no MPI traffic to keep in step."""

    def probe_criu(self, command: str) -> None:
        self._core.on_report(wire.CriuProbed(None))

    def probe_limits(self) -> None:
        self._core.on_report(wire.LimitsProbed([], None))

    def _report(self, report: Report) -> None:
        self.post(lambda: self._core.on_report(report))


class StartdShell(Daemon):
    def __init__(self, pool: Pool, node: Node) -> None:
        name, peer = f"{STARTD}-{node.machine}", peer_name(STARTD, node.machine)
        super().__init__(node.host, pool.network, name, peer)
        self._pool, self._node = pool, node
        self._held: list[bytes] | None = None  # for the starter, while its restart waits
        self._mover: Mover | None = None
        self.on_exit.append(lambda code: self._mover.end() if self._mover else None)
        facts = startd_host.Host(
            lambda: startd_host.Location(node.host.name),
            not node.host.joined,
            "/pool",
            f"/pool/{node.machine}",
            "/bin",
            PLATFORM,
            node.activity(),
            lambda owner: startd_host.Login(owner, None, None),
            node.drain,
        )
        self.core = Startd(self.ctx, self.identity, node.config, facts)
        self.attach(self.core, (COLLECTOR, SCHEDD))
        self._open_starter()

    def receive(self, batch: bytes) -> None:
        self.post_each(self.driver.event, _from_starter(batch))

    def perform(self, actions: list[Any]) -> None:
        for action in actions:
            match action:
                case startd_host.MeasureActivity():
                    self.driver.event(self._node.activity())
                case startd_host.ProbePlatform():
                    self.driver.event(startd_host.PlatformProbed(PLATFORM))
                case startd_host.ProbeApptainer():
                    self.driver.event(startd_host.NO_APPTAINER)
                case startd_host.SaveDrain(cause):
                    self._node.drain = cause
        if batch := [action for action in actions if type(action) in _FOR_STARTER]:
            self.world.note(self, [type(action).__name__ for action in batch])
            self._send_to_starter(_encode(batch))
        if orders := [action for action in actions if type(action) in _FOR_MOVER]:
            self.crash_point("between its starter and its mover")
            self._send_to_mover(orders)

    def _send_to_starter(self, batch: bytes) -> None:
        if self._held is None:
            self._starter.receive(batch)
        else:
            self._held.append(batch)

    def _send_to_mover(self, orders: list[ToMover]) -> None:
        if self._mover is None:
            self._mover = Mover(self._pool, self._node, self.tell)
            self._on_loss(self._mover, _FOR_MOVER, self._lose_mover)
        self._mover.receive(orders)

    def _open_starter(self) -> None:
        running = self.host.processes.get(f"starter-{self._node.machine}")
        starter = running if isinstance(running, StarterShell) else None
        self._starter = starter or StarterShell(self._pool, self._node)
        self._starter.accept(self)
        self._on_loss(self._starter, _FOR_STARTER, self._lose_starter)
        held, self._held = self._held or [], None
        for batch in held:
            self._starter.receive(batch)

    def _on_loss(self, child: Process, kinds: frozenset[type], then: Callable[[], None]) -> None:
        def notice() -> None:
            self.ctx.actions[:] = [each for each in self.ctx.actions if type(each) not in kinds]
            then()

        child.on_exit.append(lambda code: self.post(notice))

    def _lose_starter(self) -> None:
        self._held = []
        self.ctx.after(self.world.random.random() * RESTART_SECONDS, self._open_starter)
        self.driver.event(startd_host.StarterLost())

    def _lose_mover(self) -> None:
        self._mover = None
        self.driver.event(startd_host.MoverLost())
