"""Clients. Each request is sent again until it is answered, as the real client's is."""

from collections.abc import Callable
from typing import Any

import msgspec

from minipool.daemons.schedd.model.records import Stage
from minipool.protocol.codes import Hold
from minipool.protocol.identity import Principal
from minipool.protocol.ids import SCHEDD, JobId
from minipool.protocol.packets import Result
from minipool.protocol.wire import PROTOCOL_VERSION
from tests.sim.pool import Pool
from tests.sim.work import Work
from tests.sim.world import Violation

RETRY_SECONDS = 1.0
HARMLESS_COMMANDS = ("suspend", "continue", "checkpoint", "edit", "why", "query", "logs", "wait")
COSTLY_COMMANDS = ("remove", "hold", "release", "vacate", "vacate", "drain", "undrain")


class Client:
    def __init__(self, pool: Pool, principal: Principal) -> None:
        self._pool, self._world = pool, pool.world
        self.host, self.principal = pool.head, principal
        self.route = principal.name.encode()
        self.waiting: dict[int, Callable[[Result], None]] = {}
        pool.network.dialers[self.route] = self

    def __str__(self) -> str:
        return self.principal.name

    def call(
        self, kind: str, then: Callable[[Result], None] = lambda _: None, /, **fields: Any
    ) -> int:
        number = self._world.serial()
        frame = msgspec.msgpack.encode(["Call", PROTOCOL_VERSION, number, {"type": kind, **fields}])

        def send() -> None:
            if number in self.waiting:
                self._pool.network.to_service(self, SCHEDD, frame)
                self.host.after(RETRY_SECONDS, send)

        self.waiting[number] = then
        send()
        return number

    def hear(self, service: str, frame: bytes) -> None:
        result = msgspec.msgpack.decode(frame, type=Result)
        if then := self.waiting.pop(result.id, None):
            then(result)

    def submit(self, work: Work, dies: bool = False) -> None:
        """A client that `dies` sends its jobs once, and never hears of them."""
        self._pool.promise.works[work.name] = work

        def send(numbered: Result) -> None:
            if numbered.error is not None:
                finish(numbered)
                return
            fields = {"token": work.name, "count": work.jobs, "ad": work.ad()}
            number = self.call("Submit", finish, cluster=numbered.value, **fields)
            if dies:
                del self.waiting[number]

        def finish(result: Result) -> None:
            if result.value is not None:
                self._pool.promise.on_acknowledged(result.value["cluster"], work)
            elif result.error is None:
                self.submit(work)
            elif "is full" in result.error:
                self._world.seen["submit refused"] += 1
            elif result.error:
                raise Violation(f"{work.name} was refused: {result.error}")

        self.call("NewCluster", send)

    def command(self, verb: str) -> None:
        """Aims it at a random job, or at a whole cluster."""
        random, promise = self._world.random, self._pool.promise
        if not (queued := self._pool.queued()):
            return
        cluster = random.choice(queued)
        job = JobId(cluster, random.choice([None, *range(promise.work_of(cluster).jobs)]))
        match verb:
            case "drain" | "undrain":
                machine = random.choice(list(self._pool.nodes))
                self.call("Drain", machine=machine, draining=verb == "drain")
            case "edit":
                self.call("Edit", ids=[job], attributes={"JobPrio": random.randint(-1, 1)})
            case "why":
                self.call("Why", job=job)
            case "query":
                self.call("Query", story=True, history=random.random() < 0.5)
            case "logs":
                self.call("ReadOutput", job=job, stream="stdout")
            case "wait":
                self.call("Wait", ids=[job], timeout=1.0)
            case _:
                if verb == "remove":
                    promise.removals.add(job)
                self.call("Act", verb=verb, ids=[job])

    def undo_commands(self) -> None:
        """Lifts everything that could keep a job from finishing."""
        for node in self._pool.nodes.values():
            if node.drain:
                self.call("Drain", machine=node.machine, draining=False)
        if self._pool.promise.corrupted:
            corrupt = f"HoldReasonCode == {Hold.CHECKPOINT_FAILED}"
            self.call("Act", verb="discard_checkpoint", constraint=corrupt)
        stuck = f"SELECT DISTINCT stage FROM jobs WHERE stage IN ({Stage.SUSPENDED}, {Stage.HELD})"
        for (stage,) in self._pool.disk.connection.execute(stuck):
            self.call("Act", verb="continue" if stage == Stage.SUSPENDED else "release")
