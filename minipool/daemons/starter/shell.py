"""The starter's process: its core, its host, and the link to whichever startd is current."""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Callable
from pathlib import Path

from minipool.daemons.starter.core import StarterCore
from minipool.daemons.starter.host import RealHost
from minipool.daemons.starter.loop import Loop, guarded, log
from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.leftovers import kill_leftovers, new_starter_id
from minipool.protocol.starter import ToStarter
from minipool.system.channel import Channel, ChannelClosed, flush_later
from minipool.system.home_watch import HomeWatch
from minipool.system.memory import freeze_gc

MAX_BACKLOG_BYTES = 256 * 1024 * 1024  # a startd this far behind gets a replay instead
HOME_CHECK_SECONDS = 2.0


class StarterShell:
    def __init__(
        self, directory: Path, listener: socket.socket, clock: Callable[[], float], watch: HomeWatch
    ) -> None:
        self._directory = directory
        self._listener = listener
        self._home_watch = watch
        self._link: Channel | None = None
        system.adopt_orphans()
        self._starter_id = new_starter_id(directory / "starter.tag")
        self._loop = loop = Loop(clock)
        self._host = host = RealHost(loop, str(directory), self._starter_id)
        self._core = core = StarterCore(host, os.getpid(), clock())
        host.report = core.on_report
        loop.watch(listener.fileno(), self._accept)
        loop.catch_signals(
            {signal.SIGCHLD: host.tracker.reap, signal.SIGTERM: core.quit, signal.SIGINT: core.quit}
        )
        for number in signal.valid_signals():  # a job inherits ignored signals, but not caught ones
            if number == signal.SIGHUP or signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    def run(self) -> None:
        loop, core = self._loop, self._core
        log(f"Started as process {os.getpid()}")
        self._host.tracker.reap()
        freeze_gc()
        while not core.finished:
            ready = loop.wait(core.deadline())
            guarded(core.advance, loop.timers.now)
            loop.serve(ready)
            self._transmit()
            self._host.tracker.shepherds.await_batch()
        self._host.directories.remove_all()
        kill_leftovers(self._starter_id)
        for name in ("jobs.sock", "starter.tag", "starter.sock"):
            (self._directory / name).unlink(missing_ok=True)
        log("Stopped")

    def _transmit(self) -> None:
        messages = self._core.take_messages()
        link = self._link
        if link is None or not messages:
            return
        link.send(messages)
        if link.backlog > MAX_BACKLOG_BYTES:
            self._detach("it has stopped reading")
        else:
            flush_later(self._loop, link)

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError):
            connection, _ = self._listener.accept()
            self._finish_reading()
            self._link = Channel(connection, ToStarter)
            self._loop.watch(connection.fileno(), self._receive)
            self._core.attach()

    def _finish_reading(self) -> None:
        """Applies what the last startd sent, before its successor is told the state."""
        if self._link is not None:
            poll = select.poll()
            poll.register(self._link, select.POLLIN)
            while self._link is not None and poll.poll(0):
                self._receive()
        if self._link is not None:
            self._detach("another has connected")

    def _receive(self) -> None:
        assert self._link is not None
        try:
            messages = self._link.receive()
        except ChannelClosed as error:
            self._detach(str(error))
            return
        for message in messages:
            guarded(self._core.on_message, message)

    def _detach(self, reason: str) -> None:
        assert self._link is not None
        log(f"Lost the startd: {reason}")
        self._loop.unwatch(self._link.fileno())
        self._link.close()
        self._link = None
        self._core.detach()
        self._quit_if_home_is_gone()

    def _quit_if_home_is_gone(self) -> None:
        """With no startd, watches the home, and quits if it goes: none can then ever come."""
        if self._link is not None:
            return
        if self._home_watch.is_gone():
            kill_leftovers(self._starter_id)
            os._exit(0)  # with no tidying, as its paths may be a new pool's by now
        self._loop.after(HOME_CHECK_SECONDS, self._quit_if_home_is_gone)
