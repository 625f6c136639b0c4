"""The simulated shells of the schedd, the negotiator, the collector and a host's master."""

from __future__ import annotations

import sqlite3
from typing import TYPE_CHECKING, Any

from minipool.daemons.collector.core import Collector
from minipool.daemons.master.core import Exited, Master, Signal, Start
from minipool.daemons.negotiator.core import Negotiator
from minipool.daemons.schedd.core import Schedd
from minipool.daemons.schedd.model.actions import AppendLog, ClearSpool, PruneCheckpoints, ReadFile
from minipool.daemons.schedd.storage.effects import Effects
from minipool.protocol.ids import COLLECTOR, MASTER, NEGOTIATOR, SCHEDD, JobId, peer_name
from minipool.runtime.core.base import Reconfigured, Shutdown
from tests.sim.daemon import Daemon
from tests.sim.storage import CrashingStore, Logs
from tests.sim.world import Host, Killed

if TYPE_CHECKING:
    from tests.sim.pool import Pool


class CollectorShell(Daemon):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.head, pool.network, COLLECTOR, COLLECTOR)
        self.attach(Collector(self.ctx, self.identity, pool.config.stamp), listens=True)


class NegotiatorShell(Daemon):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.head, pool.network, NEGOTIATOR, NEGOTIATOR)
        self._pool = pool
        self.core = Negotiator(self.ctx, self.identity, pool.config, dict(pool.accounts))
        self.attach(self.core, (COLLECTOR, SCHEDD))

    def perform(self, actions: list[Any]) -> None:
        self._pool.accounts = actions[-1].accounts


class ScheddShell(Daemon):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.head, pool.network, SCHEDD, SCHEDD)
        self._disk, self._promise = disk, _ = pool.disk, pool.promise
        self.on_exit.append(lambda code: disk.connection.rollback())
        self._store = store = CrashingStore(disk, self, pool.promise.on_commit)
        self.core = Schedd(self.ctx, pool.config, self.identity, store)
        self.attach(self.core, (COLLECTOR,), listens=True)
        self.post(self._recover)

    def perform(self, actions: list[Any]) -> None:
        self._store.events = [action for action in actions if type(action) is AppendLog]
        try:
            self._effects.perform(actions)
        except sqlite3.OperationalError as error:
            self.world.seen["schedd out of reserve"] += 1
            self.transmit(self.driver.close_links(str(error)))
            self.end(1)
            raise Killed from None

    def _recover(self) -> None:
        disk, logs = self._disk, Logs(self._disk, self)
        self._effects = Effects(self.ctx, self._store, logs, disk, self._touch, self.driver.event)

    def _touch(self, action: Any) -> None:
        spool = self._disk.spool
        match action:
            case ReadFile():
                self.ctx.reply(action.caller, action.answer)
            case PruneCheckpoints(cluster, proc, keep):
                job = JobId(cluster, proc)
                spool[job] = {name: v for name, v in spool.get(job, {}).items() if name in keep}
                if record := self._disk.reader.job(cluster, proc):
                    self._promise.check_checkpoints(job, record)
            case ClearSpool(cluster, proc):
                spool.pop(JobId(cluster, proc), None)


class MasterShell(Daemon):
    def __init__(self, pool: Pool, host: Host, daemons: list[str]) -> None:
        super().__init__(host, pool.network, MASTER, peer_name(MASTER, host.name))
        self._pool = pool
        self.attach(Master(self.ctx, pool.config, self.identity, daemons), (COLLECTOR,))

    def perform(self, actions: list[Start | Signal]) -> None:
        for action in actions:
            child = self.host.processes.get(action.daemon)
            if isinstance(action, Start):
                self._watch(action.daemon)
            elif child is not None and action.name in ("SIGKILL", "SIGUSR1"):
                child.end()
            elif isinstance(child, Daemon):
                hup = action.name == "SIGHUP"
                child.tell(Reconfigured(self._pool.config_of(child.name)) if hup else Shutdown())

    def _watch(self, name: str) -> None:
        child = self.host.processes.get(name) or self._pool.spawn(name)
        child.on_exit.append(lambda code: self.tell(Exited(name, code)))
