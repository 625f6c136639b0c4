"""The real collector, negotiator and schedd under 1,000 emulated nodes, over real sockets.

An emulated node speaks the startd's protocol, encrypted, but only pretends to run jobs.
"""

import multiprocessing
import os
import resource
import select
import time
from collections.abc import Iterator
from typing import Any

import psutil
import zmq

from benchmarks.measure import TRUE, Row, finish, interleaved, milliseconds, running_pool, seconds
from minipool.protocol import execution
from minipool.protocol.ads import Advertise, FromCollector
from minipool.protocol.ids import COLLECTOR, SCHEDD, STARTD, peer_name
from minipool.protocol.message import Ad
from minipool.protocol.plain import requests
from minipool.runtime.core.base import Core
from minipool.runtime.core.context import Context
from minipool.runtime.core.driver import Driver
from minipool.runtime.net.dealer import Dealer
from minipool.runtime.net.keys import KeyPair
from minipool.system.home import Home

NODES = 1000
CPUS = 8
JOBS = 50_000
TICK_SECONDS = 0.1


class EmulatedNode(Core):
    accepts = {COLLECTOR: FromCollector, SCHEDD: execution.ToStartd}

    def __init__(self, machine: str, template: Ad) -> None:
        super().__init__(Context(f"{machine}-{os.getpid()}", time.monotonic()))
        self._slot = template | {"Name": f"slot1@{machine}", "Machine": machine, "Emulated": True}

    def on_connect(self, peer: str) -> None:
        hello = execution.Hello("127.0.0.1", self._slot["FileSystemDomain"], False, [])
        self.ctx.send(peer, hello if peer == SCHEDD else Advertise(self._slot))

    def on_message(self, peer: str, message: Any) -> None:
        if isinstance(message, execution.RequestClaim):
            self.ctx.send(peer, execution.ClaimGranted(message.claim.id, self._slot))
        elif isinstance(message, execution.Activate):
            ended = execution.RunEnded(message.run, execution.Exit(0), execution.Usage(), True)
            self.ctx.send(peer, execution.RunStarted(message.run, "/"))
            self.ctx.send(peer, ended)

    def on_event(self, event: object) -> None:
        """It has no shell to hear from."""


def emulate(home: Home, template: Ad) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    zmq.Context.instance().set(zmq.MAX_SOCKETS, 8 * NODES)
    contact, key, poller = home.contact(), KeyPair.load(home.daemon_key_file), select.epoll()
    nodes, by_descriptor = [], {}
    for machine in (f"emulated{number}" for number in range(NODES)):
        driver = Driver(EmulatedNode(machine, template), peer_name(STARTD, machine))
        dealers = {p: Dealer(contact, p, key) for p in (COLLECTOR, SCHEDD)}
        nodes.append((driver, dealers))
        for peer, dealer in dealers.items():
            by_descriptor[dealer.socket.fileno()] = nodes[-1]
            poller.register(dealer.socket.fileno(), select.EPOLLIN)
            driver.dial(peer)
    tick = 0.0
    while True:
        ready = [by_descriptor[descriptor] for descriptor, _ in poller.poll(TICK_SECONDS)]
        if (now := time.monotonic()) > tick:
            ready += [node for node in nodes if node[0].ctx.next_timer() <= now]
            tick = now + TICK_SECONDS
        for node in ready:
            _take_turns(*node, now)


def _take_turns(driver: Driver, dealers: dict[str, Dealer], now: float) -> None:
    """A ZeroMQ descriptor is edge-triggered, so go on until sending has uncovered no more input."""
    driver.advance(now, now)
    while True:
        driver.finish_turn()
        for peer, frame in driver.take_frames():
            dealers[peer].post(frame)
        waiting = [p for p, dealer in dealers.items() if dealer.socket.get(zmq.EVENTS) & zmq.POLLIN]
        if not waiting:
            return
        for peer in waiting:
            driver.from_server(peer, dealers[peer].socket.recv())


def rows(repeats: int) -> Iterator[Row]:
    job = TRUE | {"requirements": "Emulated"}
    with running_pool("--cpus", CPUS) as pool:
        [template] = pool.status()
        swarm = multiprocessing.get_context("spawn").Process(
            target=emulate, args=(pool.home, template)
        )
        swarm.start()
        try:
            names = [f"emulated{number}" for number in range(NODES)]
            joining = seconds(lambda: pool.session.call(requests.Ping(machines=names, timeout=10)))
            yield Row("1,000 emulated nodes link up", "s", [joining])
            while len(pool.status(attributes=["Name"])) <= NODES:
                time.sleep(TICK_SECONDS)
            head = [
                psutil.Process(pool.home.pid_of(name)) for name in (COLLECTOR, "negotiator", SCHEDD)
            ]
            before = _cpu_seconds(head)
            time.sleep(10)
            yield Row(
                "the idle head, with them", "% of a core", [10 * (_cpu_seconds(head) - before)]
            )
            gang = job | {"universe": "mpi", "machine_count": NODES, "mpi_placement": "spread"}
            one, wide, status = interleaved(
                repeats,
                lambda: finish(pool, pool.submit(job)),
                lambda: finish(pool, pool.submit(gang)),
                pool.status,
            )
            yield Row("one job among them", "ms", milliseconds(one))
            yield Row("a gang on all 1,000", "ms", milliseconds(wide))
            yield Row("their slot ads, by API", "ms", milliseconds(status))
            before = _cpu_seconds(head[2:])
            taken = seconds(lambda: finish(pool, pool.submit(job, JOBS)))
            yield Row("empty jobs on their 8,000 slots", "/s", [JOBS / taken])
            cost = 1e6 * (_cpu_seconds(head[2:]) - before) / JOBS
            yield Row("the schedd's CPU for each", "µs", [cost])
            yield Row(
                "the head's memory then", "MB", [sum(p.memory_info().rss for p in head) / 1e6]
            )
        finally:
            swarm.kill()


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
