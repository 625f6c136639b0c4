"""The event loop of every daemon but the starter: sockets, signals and the clock around a core."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, Generic, NoReturn

import zmq

from minipool.errors import MinipoolError
from minipool.languages.config.snapshot import config_in_force
from minipool.protocol.ids import peer_kind, peer_machine
from minipool.runtime.core.advert import Identity
from minipool.runtime.core.base import Core, Event, Reconfigured, Shutdown
from minipool.runtime.core.context import Action, Context, Log
from minipool.runtime.core.driver import Driver, Frame
from minipool.runtime.net.daemon_log import start_logging
from minipool.runtime.net.dealer import Dealer
from minipool.runtime.net.keys import KeyPair, Keyring
from minipool.runtime.net.listener import DRAIN_FRAMES, Listener
from minipool.runtime.poller import Poller
from minipool.system.home import Home
from minipool.system.home_watch import HomeWatch
from minipool.system.host import boot_time
from minipool.system.master_record import RESTART_SIGNAL
from minipool.system.memory import freeze_gc

FAREWELL_MS = 200
REFUSED_RETRY_SECONDS = 10.0

log = logging.getLogger(__name__)


def _seconds_asleep() -> float:
    return boot_time() - time.monotonic()


class Shell(Poller, Generic[Action, Event]):
    """Make one, build the core on its `ctx`, `attach` it, `listen` and `dial`, then `run`."""

    def __init__(
        self,
        home: Home,
        peer: str,
        clock: Callable[[], float] = time.monotonic,
        lock: int | None = None,
    ) -> None:
        """`peer` is the daemon's link name: "schedd", or "startd:MACHINE" and the like.

        `lock` is what `Home.lock` gave, if the process holds that already.
        """
        super().__init__(zmq.Poller(), int(zmq.POLLOUT))
        self.home = home
        self.peer = peer
        self._clock = clock
        name = "master" if peer_kind(peer) == "master" else peer.replace(":", "-")
        if lock is None and (lock := home.lock(name)) is None:
            sys.exit(f"The {name} of {home.root} is already running.")
        self.lock: int = lock
        self.is_restarting = False  # it ends without a word to its core, for a successor to go on
        self._home_watch = HomeWatch(home, name, lock)
        self._machine = peer_machine(peer) if peer_kind(peer) == "startd" else None
        self.config = config_in_force(home, self._machine, peer_kind(peer).upper())
        start_logging(home.log_file(name), self.config)
        self.key = KeyPair.load(home.daemon_key_file)
        self.contact = home.contact()
        self.ctx: Context[Action] = Context(os.urandom(6).hex(), clock(), time.time())
        self.ctx.asleep = _seconds_asleep()
        self.ctx.elapsed = lambda: clock() - self.ctx.now
        self._dealers: dict[str, Dealer] = {}
        self._listener: Listener | None = None
        self.on_signal: dict[int, Callable[[], None]] = {
            signal.SIGTERM: lambda: self.driver.event(Shutdown()),
            signal.SIGINT: lambda: self.driver.event(Shutdown()),
            signal.SIGHUP: self._reconfigure,
            RESTART_SIGNAL: self._restart,
        }

    def identity(self, service: str | None = None) -> Identity:
        machine = peer_machine(self.peer) or self.config.text("FULL_HOSTNAME") or ""
        address = self.contact.endpoint(service).removeprefix("tcp://") if service else ""
        return Identity(machine, os.getpid(), f"<{address}>" if address else "")

    def attach(self, core: Core[Action, Event, Any, Any]) -> None:
        self.driver: Driver[Action, Event] = Driver(core, self.peer, keep_going=True)

    def listen(self, descriptor: int) -> None:
        self._listener = listener = Listener(descriptor, self.key, Keyring(self.home))

        def receive() -> None:
            for route, principal, frame in listener.receive():
                self.ctx.wall = time.time()  # what it reports may be later than the turn's start
                self.driver.from_client(route, principal, frame)

        self.watch(listener.zap, listener.authenticate)
        self.watch(listener.socket, receive)

    def dial(self, peer: str) -> None:
        self._connect(peer)
        self.driver.dial(peer)

    def run(self, perform: Callable[[list[Action]], None]) -> None:
        """`perform` gets each turn's actions. If it raises, nothing of that turn is sent."""
        self.catch_signals(self.on_signal)
        freeze_gc()
        log.info("Started as process %d", os.getpid())
        driver, ctx = self.driver, self.ctx
        while True:
            if actions := driver.finish_turn():
                for action in actions:
                    if type(action) is Log:
                        log.info("%s", action.text)
                perform([action for action in actions if type(action) is not Log])
            self._transmit(driver.take_frames())
            if ctx.finished:
                break
            unsettled = ctx.actions or ctx.messages  # `perform` fed the core an event
            ready = self.poll(0 if unsettled else ctx.next_timer() - self._clock())
            if self._home_watch.is_gone():
                os._exit(0)  # the starter follows, and kills the jobs
            driver.advance(self._clock(), time.time(), _seconds_asleep())
            self.dispatch(ready)
        self._close()

    def abort(self, error: str) -> NoReturn:
        """After `perform` has failed: refuses the turn's requests with `error`, and exits."""
        log.info("%s", error)
        self._close(error)
        sys.exit(1)

    def _connect(self, peer: str) -> None:
        dealer = self._dealers[peer] = Dealer(self.contact, peer, self.key)

        def receive() -> None:
            for _ in range(DRAIN_FRAMES):
                try:
                    frame = dealer.socket.recv(zmq.DONTWAIT)
                except zmq.Again:
                    return
                self.driver.from_server(peer, frame)

        def reconnect() -> None:
            self.unwatch(dealer.socket)
            self.unwatch(dealer.monitor)
            dealer.close()
            self._connect(peer)

        def notice() -> None:
            if (trouble := dealer.read_monitor()) == "lost":
                self.driver.drop(peer)
            elif trouble == "refused":
                log.info("The %s refused this host's key: it is unknown or revoked", peer)
                self.ctx.after(REFUSED_RETRY_SECONDS, reconnect)  # ZeroMQ itself gives up

        self.watch(dealer.socket, receive)
        self.watch(dealer.monitor, notice)

    def _transmit(self, frames: list[Frame]) -> None:
        for destination, frame in frames:
            if isinstance(destination, str):
                self._dealers[destination].post(frame)
            elif self._listener is not None and not self._listener.send(destination, frame):
                self.driver.core.on_client_gone(destination)

    def _restart(self) -> None:
        self.is_restarting = self.ctx.finished = True

    def _reconfigure(self) -> None:
        try:
            self.config = config_in_force(self.home, self._machine, peer_kind(self.peer).upper())
        except MinipoolError as error:
            log.info("Kept the old configuration: %s", error)
        else:
            self.driver.event(Reconfigured(self.config))

    def _close(self, error: str = "") -> None:
        self._transmit(self.driver.close_links(error))
        for dealer in self._dealers.values():
            dealer.close(FAREWELL_MS)
        if self._listener is not None:
            self._listener.close(FAREWELL_MS)
        zmq.Context.instance().term()
        self._home_watch.stop_beating()
        log.info("Stopped")
