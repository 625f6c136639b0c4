"""A fake mover and file server, which go by the queue on disk just as the real ones do."""

from __future__ import annotations

import errno
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from minipool.daemons.schedd.storage.grants import grant_of
from minipool.protocol import transfer as wire
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault, checkpoint_name
from minipool.protocol.grant import FileGrant
from minipool.protocol.ids import JobId, RunId
from minipool.protocol.message import Message
from tests.sim.programs import Sandbox
from tests.sim.storage import CORRUPT
from tests.sim.world import Callback, Process

if TYPE_CHECKING:
    from tests.sim.node import Node
    from tests.sim.pool import Pool

RETRY_SECONDS = 0.5
MAX_TRANSFER_SECONDS = 0.3

Order = wire.StageIn | wire.StageOut | wire.StoreCheckpoint


class Mover(Process):
    def __init__(self, pool: Pool, node: Node, report: Callable[[Message], None]) -> None:
        super().__init__(node.host, f"mover-{node.machine}")
        self._pool, self._node, self._report = pool, node, report
        self._orders: dict[RunId, Order] = {}

    def receive(self, orders: list[wire.ToMover]) -> None:
        self.post_each(self._take, orders)

    def turn(self, inbox: list[Callback]) -> float:
        for callback in inbox:
            callback()
        return math.inf

    def _take(self, order: wire.ToMover) -> None:
        match order:
            case wire.Cancel(run):
                self._orders.pop(run, None)
                self._report(wire.Cancelled(run))
            case wire.Ask():
                self._report(order.question.answer(b""))
            case wire.StageIn() | wire.StageOut() | wire.StoreCheckpoint():
                assert order.site.run not in self._orders, "a run has one order out at a time"
                self._orders[order.site.run] = order
                self._later(self.world.random.random() ** 2 * MAX_TRANSFER_SECONDS, order)

    def _later(self, seconds: float, order: Order) -> None:
        self.host.after(seconds, lambda: self.post(lambda: self._carry_out(order)))

    def _carry_out(self, order: Order) -> None:
        pool, run = self._pool, order.site.run
        if self._orders.get(run) is not order:
            return
        if pool.head.asleep or not pool.network.reaches_head(self.host):
            self._later(RETRY_SECONDS, order)
            return
        del self._orders[run]
        grant, sandbox = grant_of(pool.disk.reader, run), self._node.sandboxes.get(run)
        result: Message
        if grant is None or grant.machine != self._node.machine:
            result = _failure(order, errno.ESTALE, "the run is not live")
        elif sandbox is None:
            result = _failure(order, errno.ENOENT, "the sandbox is gone")
        else:
            result = self._move(order, grant, sandbox)
        self.world.note(self, result)
        self.crash_point("before a transfer's result")
        self._report(result)

    def _move(self, order: Order, grant: FileGrant, sandbox: Sandbox) -> Message:
        disk, run = self._pool.disk, order.site.run
        job, promise = JobId(run.cluster, run.proc), self._pool.promise
        if isinstance(order, wire.StageOut):
            if order.files:
                promise.on_files_taken(order.site.directory)
                for node, folder in enumerate(grant.folders):
                    if folder == run.node:
                        disk.outputs[job, node] = run.attempt
            return wire.StagedOut(run)
        if isinstance(order, wire.StoreCheckpoint):
            if order.sequence <= grant.settled or disk.full:
                return _failure(order, errno.ENOSPC, "it is settled, or the spool is full")
            if grant.sandbox and promise.work_of(run.cluster).saves in ("exit", "sandbox"):
                promise.on_files_taken(order.site.directory)
            name = checkpoint_name(run.attempt, order.sequence)
            disk.spool.setdefault(job, {}).setdefault(name, {})[run.node] = sandbox.saved
            return wire.PartStored(run, order.sequence, 1)
        if order.checkpoint is not None:
            sandbox.saved = disk.spool[job][order.checkpoint][run.node]
            if sandbox.saved == CORRUPT:
                return wire.StagedIn(run, corrupt_checkpoint="its checksum is wrong")
        promise.staged.add(order.site.directory)
        library = promise.work_of(run.cluster).saves in ("library", "image")
        return wire.StagedIn(run, has_side=library and order.checkpoint is not None)


def _failure(order: Order, number: int, text: str) -> Message:
    run = order.site.run
    if isinstance(order, wire.StoreCheckpoint):
        return wire.PartStored(run, order.sequence, error=text)
    if isinstance(order, wire.StageIn):
        return wire.StagedIn(run, fault=Fault(Hold.INPUT_TRANSFER, number, text))
    return wire.StagedOut(run, fault=Fault(Hold.OUTPUT_TRANSFER, number, text))
