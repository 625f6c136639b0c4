"""What goes wrong. Every fault passes by itself, or is put right by someone who runs `up`."""

from minipool.daemons.master.core import Restart
from minipool.protocol.identity import Principal
from minipool.protocol.ids import MASTER
from minipool.protocol.packets import Result
from minipool.runtime.core.base import Reconfigured, Shutdown
from tests.sim.daemon import Daemon
from tests.sim.network import Weather
from tests.sim.pool import Pool
from tests.sim.storage import CORRUPT, RESERVE_PIECES
from tests.sim.users import Client
from tests.sim.world import Host, Process

MAX_OUTAGE_SECONDS = 14.0  # long enough for a link to fall silent and a short lease to end
MAX_CLOCK_SKEW = 0.04

# Under a long lease, none of these may cost a running job its work.
HARMLESS = (
    *("kill_daemon", "kill_schedd", "kill_mover", "kill_master", "restart_daemons", "stall"),
    *(
        "storm",
        "partition",
        "jump_clock",
        "sleep",
        "fill_disk",
        "reconfigure",
        "owner_returns",
        "owner_unplugs",
    ),
)
COSTLY = (
    *("kill_starter", "stop_starter", "power_cut"),
    *("restart_pool", "corrupt_checkpoint", "lose_node"),
)


class Faults:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._world, self._random = pool, pool.world, pool.world.random
        self.calm_from = 0.0
        self._admin = Client(pool, Principal("admin", "operator"))
        for host in pool.hosts:
            host.rate = 1 + self._random.uniform(-MAX_CLOCK_SKEW, MAX_CLOCK_SKEW)

    def strike(self, kind: str) -> None:
        host = self._random.choice(self._pool.hosts)
        if not host.asleep:
            self._world.note("FAULT", f"{kind} ({host.name})")
            self._world.seen[f"fault {kind}"] += 1
            getattr(self, kind)(host)

    def calm(self) -> None:
        self._world.ambushes.clear()
        for host in self._pool.hosts:
            for process in host.processes.values():
                process.doom = 0

    def kill_daemon(self, host: Host) -> None:
        self._kill(self._some_daemon(host))

    def kill_schedd(self, host: Host) -> None:
        self._kill(self._pool.head.processes.get("schedd"))

    def kill_mover(self, host: Host) -> None:
        self._kill(host.processes.get(f"mover-{host.name}"))

    def kill_starter(self, host: Host) -> None:
        self._kill(host.processes.get(f"starter-{host.name}"))

    def stop_starter(self, host: Host) -> None:
        if starter := host.processes.get(f"starter-{host.name}"):
            starter.stall(self._outage())

    def kill_master(self, host: Host) -> None:
        if master := host.processes.get(MASTER):
            master.end()
            self._up_later(host)

    def stall(self, host: Host) -> None:
        if daemon := self._some_daemon(host):
            daemon.stall(self._outage())

    def storm(self, host: Host) -> None:
        network, uniform = self._pool.network, self._random.uniform
        network.weather = Weather(uniform(0, 0.15), uniform(0, 0.15), uniform(0, 0.3))
        self._world.after(self._outage(), lambda: setattr(network, "weather", Weather()))

    def partition(self, host: Host) -> None:
        host.cut_off = True
        self._world.after(self._outage(), lambda: setattr(host, "cut_off", False))

    def jump_clock(self, host: Host) -> None:
        host.wall_offset += self._random.choice((-86_400, -3600, -5, 5, 3600, 86_400))

    def sleep(self, host: Host) -> None:
        host.sleep(self._outage())

    def fill_disk(self, host: Host) -> None:
        disk = self._pool.disk
        disk.full, disk.room = True, 0
        disk.reserve = min(disk.reserve, self._random.choice((3, RESERVE_PIECES)))
        self._world.after(self._outage(), lambda: setattr(disk, "full", False))

    def reconfigure(self, host: Host) -> None:
        self._tell_master(host, Reconfigured(self._pool.config))

    def power_cut(self, host: Host) -> None:
        for process in list(host.processes.values()):
            process.end()
        self._pool.nodes[host.name].clear()
        host.boot_offset -= host.clock()
        if not host.joined:
            self._pool.disk.lose_power()
        self._up_later(host)

    def restart_pool(self, host: Host) -> None:
        """`down`, and then `up`."""
        if master := host.processes.get(MASTER):
            master.on_exit.append(lambda code: self._up_later(host))
            self._tell_master(host, Shutdown())

    def restart_daemons(self, host: Host) -> None:
        """`restart`."""
        if master := host.processes.get(MASTER):
            master.on_exit.append(lambda code: host.after(0.2, lambda: self._pool.up(host)))
            self._tell_master(host, Restart())

    def lose_node(self, host: Host) -> None:
        """`node lost`, for a node that is only cut off, and comes back with its jobs."""
        promise, joined = self._pool.promise, self._pool.hosts[1:]
        host = max(joined, key=lambda each: len(self._pool.nodes[each.name].sandboxes))

        def answered(result: Result) -> None:
            promise.being_lost[host.name] -= 1
            self._world.seen["node lost with jobs"] += bool(result.value)
            promise.disowned.update(self._pool.nodes[host.name].sandboxes)

        self.partition(host)
        self.kill_schedd(host)  # or the link would outlast the leases
        promise.being_lost[host.name] += 1
        self._admin.call("NodeLost", answered, machine=host.name)

    def owner_returns(self, host: Host) -> None:
        self._pool.nodes[host.name].typed_at = self._world.now

    def owner_unplugs(self, host: Host) -> None:
        """What the machine's policy then does, the schedd hears of late."""
        self.owner_returns(host)
        self.partition(host)

    def corrupt_checkpoint(self, host: Host) -> None:
        spool = self._pool.disk.spool
        if stored := [(job, parts) for job, named in spool.items() for parts in named.values()]:
            job, parts = self._random.choice(stored)
            parts[self._random.choice(list(parts))] = CORRUPT
            self._pool.promise.corrupted.add(job)

    def _outage(self) -> float:
        seconds: float = MAX_OUTAGE_SECONDS * self._random.random() ** 1.5
        self.calm_from = max(self.calm_from, self._world.now + seconds)
        return seconds

    def _some_daemon(self, host: Host) -> Daemon | None:
        daemons = [p for p in host.processes.values() if isinstance(p, Daemon) and p.name != MASTER]
        return self._random.choice(daemons) if daemons else None

    def _kill(self, process: Process | None) -> None:
        """Now, or at one of its next crash points."""
        if process is not None and not process.host.asleep:
            process.doom = self._random.randint(0, 7)
            if not process.doom:
                process.end()

    def _tell_master(self, host: Host, event: object) -> None:
        if isinstance(master := host.processes.get(MASTER), Daemon):
            master.tell(event)

    def _up_later(self, host: Host) -> None:
        host.after(self._outage() / 3, lambda: self._pool.up(host))
