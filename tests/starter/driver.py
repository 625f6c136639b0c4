"""Stands in for the startds of one or more real starters, and for the schedd between them."""

import contextlib
import os
import select
import sys
import time

from minipool.protocol import starter as wire
from minipool.protocol.execution import GangNode, Relay
from minipool.protocol.ids import RunId
from minipool.protocol.isolation import Isolation
from minipool.protocol.message import Synced
from minipool.system.home import Home
from minipool.system.starter_link import StarterLink, stop_starter
from tests.harness import until

PATIENCE_SECONDS = 60
WHILE_ALIVE = (wire.Spawned, wire.Measured, wire.FromJob)
ENVIRONMENT = {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin", "HOME": "/nonexistent"}
START = """
import sys, minipool.system.home, minipool.system.starter_link as attach
attach.StarterLink(minipool.system.home.Home(sys.argv[1]), sys.argv[2])
"""


def setup(lease=600, memo=b"", **isolation):
    ads = ("JobAd = 1\n", "Cpus = 2\n")
    return wire.Setup(memo, time.monotonic() + lease, *ads, Isolation(**isolation))


class Driver:
    """Node N of a gang runs on starter N modulo their number."""

    def __init__(self, root, starters=1, hosts=()):
        """With `hosts`, each starter runs on one of those test hosts."""
        self.home = Home(root / "home")
        self.work = root / "work"
        self.work.mkdir()
        self.machines = [f"node{number}" for number in range(starters)]
        self.links = {}
        self.pids = {}
        self.addresses = {}
        self.inbox = []
        self.loses = lambda relay: False
        self._cluster = 0
        self._runs = set()
        for machine, host in zip(self.machines, hosts, strict=False):
            host.run("python", "-c", START, self.home.root, machine)
            self.addresses[machine] = host.address
        for machine in self.machines:
            self.links[machine] = StarterLink(self.home, machine)
        for machine in self.machines:
            self._synchronise(machine)

    def attach(self, machine="node0"):
        """Acts as a new startd, and returns what it is told before `Synced`."""
        self.links[machine].close()
        self.links[machine] = StarterLink(self.home, machine)
        return self._synchronise(machine)

    def _synchronise(self, machine):
        link, told = self.links[machine], []
        while Synced() not in told:
            assert select.select([link], [], [], PATIENCE_SECONDS)[0]
            told += link.receive()
        self.pids[machine] = told[0].pid
        self.inbox += told[told.index(Synced()) + 1 :]
        return told[: told.index(Synced())]

    def machine_of(self, node):
        return self.machines[node % len(self.machines)]

    def send(self, *messages):
        run = getattr(messages[0], "run", None)
        if run:
            self._runs.add(run)
        self.links[self.machine_of(run.node if run else 0)].send(messages)

    def forget_all(self):
        for run in list(self._runs):
            self.send(wire.Forget(run))
        self._runs.clear()
        self.inbox.clear()
        self.loses = lambda relay: False

    def new_run(self):
        self._cluster += 1
        return RunId(self._cluster, 0, 1, 0)

    def paths(self, run):
        return wire.run_paths(str(self.home.node_directory(self.machine_of(run.node))), run)

    def program(self, command, environment=None, **fields):
        """A string is a shell script."""
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        fields = {"directory": str(self.work), "stdout": "out", "stderr": "err", **fields}
        return wire.Program(argv[0], argv, {**ENVIRONMENT, **(environment or {})}, **fields)

    def spawn(self, command, run_setup=None, **fields):
        run = self.new_run()
        self.send(wire.Spawn(run, self.program(command, **fields), run_setup or setup()))
        return run

    def run(self, command, run_setup=None, **fields):
        return self.expect(wire.Ended, self.spawn(command, run_setup, **fields))

    def spawn_gang(self, command, ranks, mpi=True, flavor=None, cpus=1, account=None, **fields):
        """`ranks` gives each node's count."""
        machines = map(self.machine_of, range(len(ranks)))
        nodes = [
            GangNode(machine, self.addresses.get(machine, "127.0.0.1"), count, cpus)
            for machine, count in zip(machines, ranks, strict=True)
        ]
        first = self.new_run()
        runs = [first._replace(node=node) for node in range(len(nodes))]
        for run in runs:
            own = {**fields.get("environment", {}), "_CONDOR_PROCNO": str(run.node)}
            gang = wire.Gang(nodes, mpi, flavor)
            program = self.program(command, **{**fields, "environment": own, "gang": gang})
            self.send(wire.Spawn(run, program, setup(account=account)))
        return runs

    def finish_gang(self, runs):
        """Like the schedd, kills the rest at the first failure. The ends, as they came."""
        ends = []
        while len(ends) < len(runs):
            ends.append(self.expect(wire.Ended, *runs))
            if ends[-1].fault or ends[-1].exit.failure:
                for run in runs:
                    self.send(wire.Kill(run))
        return ends

    def run_gang(self, command, ranks, **options):
        return self.finish_gang(self.spawn_gang(command, ranks, **options))

    def expect(self, kind, *runs, where=lambda message: True):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            for message in self.inbox:
                if type(message) is kind and (not runs or message.run in runs) and where(message):
                    self.inbox.remove(message)
                    return message
                if type(message) is wire.Ended and message.run in runs and kind in WHILE_ALIVE:
                    raise AssertionError(f"no {kind.__name__} before {message}")
            assert time.monotonic() < deadline, f"no {kind.__name__}, only {self.inbox[-9:]}"
            self.pump(1)

    def pump(self, seconds):
        links = list(self.links.values())
        readable, writable, _ = select.select(links, [x for x in links if x.backlog], [], seconds)
        for link in writable:
            link.flush()
        for link in readable:
            for message in link.receive():
                if type(message) is not Relay:
                    self.inbox.append(message)
                elif not self.loses(message):
                    self.links[self.machine_of(message.target)].send([message])

    def text(self, name="out"):
        with contextlib.suppress(FileNotFoundError):
            return (self.work / name).read_text()
        return ""

    def lines(self, count, name="out"):
        """Waits until the job has written this many."""
        until(lambda: self.pump(0) or self.text(name).count("\n") >= count)
        return self.text(name).splitlines()

    def close(self):
        for machine, link in self.links.items():
            link.close()
            assert stop_starter(self.home, machine)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pids[machine], 0)
            log = self.home.log_file(f"starter-{machine}").read_text()
            assert "Traceback" not in log, log
