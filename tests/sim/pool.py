"""A simulated pool: a head with one node of its own, and hosts that have joined it."""

from functools import cache

from minipool.daemons.negotiator.accounts import SavedAccount
from minipool.languages.config import Config
from minipool.languages.config.loading import config_from_text
from minipool.protocol.ids import COLLECTOR, MASTER, NEGOTIATOR, SCHEDD, STARTD
from tests.sim.head import CollectorShell, MasterShell, NegotiatorShell, ScheddShell
from tests.sim.network import Network
from tests.sim.node import Node, StartdShell
from tests.sim.programs import Crew
from tests.sim.promise import Promise
from tests.sim.storage import Disk
from tests.sim.world import Host, Process, World

NODE_CPUS, NODE_MEMORY = 2, 1024
SETTINGS = f"""
MEMORY = {NODE_MEMORY}
MachineMaxVacateTime = 3
REMOVE_GRACE_TIME = 1
SHUTDOWN_GRACEFUL_TIMEOUT = 4
POLLING_INTERVAL = 1
"""
_HEAD_DAEMONS = {SCHEDD: ScheddShell, COLLECTOR: CollectorShell, NEGOTIATOR: NegotiatorShell}


@cache
def _config(text: str) -> Config:
    return config_from_text(SETTINGS + text)


class Pool:
    def __init__(
        self,
        world: World,
        joined: int,
        settings: str = "",
        node_settings: str = "",
        cpus: int = NODE_CPUS,
    ):
        """`node_settings` apply to the first host that has joined."""
        self.world = world
        settings += f"\nNUM_CPUS = {cpus}\n"
        self.config = _config(settings)
        self.head = Host(world, "head", joined=False)
        self.hosts = [self.head, *(Host(world, f"far{n + 1}", joined=True) for n in range(joined))]
        self.nodes = {
            host.name: Node(host, host.name, _config(settings + node_settings * (number == 1)))
            for number, host in enumerate(self.hosts)
        }
        self.network = Network(world, self.head)
        self.disk = Disk(world)
        self.promise = Promise(world, self.disk, dict.fromkeys(self.nodes, (cpus, NODE_MEMORY)))
        self.accounts: dict[str, SavedAccount] = {}
        self.crews: dict[tuple[tuple[int, ...], int], Crew] = {}  # by attempt and serial

    def up(self, host: Host) -> None:
        """As `minipool up` does: a new master adopts whichever daemons still run."""
        if MASTER not in host.processes:
            MasterShell(self, host, [*(() if host.joined else _HEAD_DAEMONS), self.startd(host)])

    def startd(self, host: Host) -> str:
        return f"{STARTD}-{host.name}"

    def spawn(self, name: str) -> Process:
        if name in _HEAD_DAEMONS:
            return _HEAD_DAEMONS[name](self)
        return StartdShell(self, self.nodes[name.partition("-")[2]])

    def config_of(self, daemon: str) -> Config:
        node = self.nodes.get(daemon.partition("-")[2])
        return node.config if node else self.config

    def queued(self) -> list[int]:
        sql = "SELECT id FROM clusters WHERE finished IS NULL"
        return [row[0] for row in self.disk.connection.execute(sql)]
