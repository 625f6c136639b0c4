"""The mover: `python -m minipool.daemons.mover MACHINE joined|local DESCRIPTOR`.

It does many runs' orders at once, and exits as soon as the startd's end of the channel closes.
"""

import asyncio
import contextlib
import functools
import os
import signal
import socket
import sys
import time
from collections.abc import Callable

import zmq

from minipool.daemons.mover.local_link import LocalLink
from minipool.protocol import transfer
from minipool.protocol.ids import RunId
from minipool.runtime.net.keys import KeyPair
from minipool.system.channel import Channel, ChannelClosed, flush_later
from minipool.system.home import Home
from minipool.system.memory import freeze_gc
from minipool.system.processes import allow_open_files
from minipool.transfer.file_transfer import FileTransfer
from minipool.transfer.files import OPEN_FILES
from minipool.transfer.link import Link
from minipool.transfer.network_link import NetworkLink
from minipool.transfer.streams.bridge import Bridge

LOCK_RETRY_SECONDS = 0.02


class _Run:
    """One run's transfers. It exists while it has tasks."""

    def __init__(self, files: FileTransfer) -> None:
        self.files = files
        self.turn = asyncio.Lock()
        self.tasks: set[asyncio.Task[None]] = set()
        self.streaming: asyncio.Task[None] | None = None


class Mover:
    def __init__(self, channel: Channel, link: Link, open_bridge: Callable[[], object]) -> None:
        self._channel, self._link, self._open_bridge = channel, link, open_bridge
        self._loop = asyncio.get_running_loop()
        self._runs: dict[RunId, _Run] = {}
        self._results: list[transfer.FromMover] = []
        self.orphaned = asyncio.Event()
        self._loop.add_reader(channel.fileno(), self._receive)

    async def stop(self) -> None:
        """Leaves no draft behind."""
        tasks = [task for run in self._runs.values() for task in run.tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._link.close()

    def _receive(self) -> None:
        try:
            for order in self._channel.receive():
                self._begin(order)
        except ChannelClosed:
            self._loop.remove_reader(self._channel.fileno())
            self.orphaned.set()

    def _begin(self, order: transfer.ToMover) -> None:
        if isinstance(order, transfer.Cancel):
            self._cancel(order.run)
            return
        if isinstance(order, transfer.Bridge):
            self._open_bridge()
            return
        name = order.site.run
        if (run := self._runs.get(name)) is None:
            run = self._runs[name] = _Run(FileTransfer(self._link, order.site))
        if run.streaming and isinstance(order, transfer.StageOut):
            run.streaming.cancel()

        def finished(task: asyncio.Task[None]) -> None:
            run.tasks.discard(task)
            if not run.tasks and self._runs.get(name) is run:
                del self._runs[name]

        task = self._loop.create_task(self._do(run, order))
        run.tasks.add(task)
        task.add_done_callback(finished)
        if isinstance(order, transfer.Stream):
            run.streaming = run.streaming or task

    async def _do(self, run: _Run, order: transfer.ToMover) -> None:
        match order:
            case transfer.StageIn():
                async with run.turn:
                    self._report(await run.files.stage_in(order))
            case transfer.StageOut():
                async with run.turn:
                    self._report(await run.files.stage_out(order))
            case transfer.StoreCheckpoint():
                async with run.turn:
                    self._report(await run.files.store(order))
            case transfer.Ask():
                self._report(await run.files.answer(order.question))
            case transfer.Stream() if run.streaming is asyncio.current_task():  # not a repeat
                await run.files.stream()

    def _cancel(self, name: RunId) -> None:
        run = self._runs.pop(name, None)
        tasks = list(run.tasks) if run else []
        for task in tasks:
            task.cancel()
        ended = asyncio.gather(*tasks, return_exceptions=True)
        ended.add_done_callback(lambda _: self._report(transfer.Cancelled(name)))

    def _report(self, result: transfer.FromMover) -> None:
        if not self._results:
            self._loop.call_soon(self._send_results)
        self._results.append(result)

    def _send_results(self) -> None:
        self._channel.send(self._results)
        self._results = []
        flush_later(self._loop, self._channel)


def _link_to_head(home: Home, machine: str, joined: bool) -> Link:
    if not joined:
        return LocalLink(home, machine)
    return NetworkLink(home.contact(), KeyPair.load(home.daemon_key_file), patient=True)


async def _serve(home: Home, machine: str, joined: bool, descriptor: int) -> None:
    channel = Channel(socket.socket(fileno=descriptor), transfer.ToMover)
    with contextlib.ExitStack() as bridges:
        open_bridge = functools.cache(lambda: bridges.callback(Bridge(home, machine).close))
        mover = Mover(channel, _link_to_head(home, machine, joined), open_bridge)
        freeze_gc()
        await mover.orphaned.wait()
        await mover.stop()
    if joined:
        zmq.Context.instance().term()  # lets the file server hear that its drafts may go
    os._exit(0)  # without waiting for a flush that nobody wants any more


def main(machine: str, place: str, descriptor: str) -> None:
    home = Home.locate()
    for number in (signal.SIGINT, signal.SIGHUP):  # those are for the startd
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    while home.lock(f"mover-{machine}") is None:  # a dead startd's mover is on its way out
        time.sleep(LOCK_RETRY_SECONDS)
    allow_open_files(OPEN_FILES)
    asyncio.run(_serve(home, machine, place == "joined", int(descriptor)))


if __name__ == "__main__":
    main(*sys.argv[1:])
