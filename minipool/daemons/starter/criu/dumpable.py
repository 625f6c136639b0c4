"""`universe = standard`: a program run under a keeper, and the probe that CRIU really works."""

import errno
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable

from minipool.daemons.starter.criu import keeper
from minipool.daemons.starter.execution import OUT_OF_MEMORY, Execution, ProcessResult
from minipool.daemons.starter.gang.rank_output import RankOutput
from minipool.daemons.starter.loop import Loop
from minipool.daemons.starter.process import diagnosis, system
from minipool.daemons.starter.process.spawn import (
    CannotStart,
    Launch,
    closing_descriptors,
    fork_detached,
)
from minipool.daemons.starter.process.tracker import ProcessTracker, name_prefix
from minipool.daemons.starter.process.tree import ProcessTree
from minipool.protocol import starter as wire
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault
from minipool.protocol.isolation import Isolation
from minipool.system.channel import Channel, ChannelClosed

PROBE_SECONDS = 30.0


class KeeperLink:
    """Forks a keeper and talks to it. `on_message` gets one `Finished`, once it has gone."""

    def __init__(
        self,
        loop: Loop,
        tree: ProcessTree,
        task: keeper.Task,
        on_message: Callable[[keeper.FromKeeper], None],
    ) -> None:
        self._loop = loop
        self._on_message = on_message
        self._finished = keeper.Finished(-signal.SIGKILL)
        ours, theirs = socket.socketpair()
        with theirs:
            self.pid = fork_detached([theirs.fileno(), *task.pipes.values()])
            if self.pid == 0:
                system.tag_children(tree.tag)
                keeper.keep(task, tree.cgroup, theirs)
        self._channel = Channel(ours, keeper.FromKeeper)
        tree.add_fork(self.pid, self._on_exit)
        loop.watch(ours.fileno(), self._receive)

    def send(self, order: keeper.ToKeeper) -> None:
        self._channel.send([order])

    def _receive(self) -> None:
        try:
            messages = self._channel.receive()
        except ChannelClosed:
            self._loop.unwatch(self._channel.fileno())
            return
        for message in messages:
            if isinstance(message, keeper.Finished):
                self._finished = message
            else:
                self._on_message(message)

    def _on_exit(self, _code: int) -> None:
        self._receive()
        self._loop.unwatch(self._channel.fileno())
        self._channel.close()
        self._on_message(self._finished)


class DumpableExecution(Execution):
    """A spawn whose program runs under a keeper, and so can be dumped."""

    _keeper: KeeperLink
    _output: RankOutput

    def suspend(self, suspended: bool) -> None:
        """Stops or continues the program, but not its keeper, which can then still dump."""
        self._deliver(signal.SIGSTOP if suspended else signal.SIGCONT, tree=True)

    def dump(self, directory: str, stop: bool) -> None:
        if self.outcome is None:
            self._limit_memory(0)  # what CRIU needs for a dump must not kill the job
            self._keeper.send(keeper.TakeImage(directory, stop))
        else:
            self.services.report(wire.Dumped(self.run, directory, "the program is not running"))

    def _deliver(self, number: int, tree: bool) -> None:
        if self.outcome is None:
            self._keeper.send(keeper.SendSignal(number, tree))

    def _start_processes(self) -> None:
        kind = self.program.kind
        assert isinstance(kind, wire.UnderCriu)
        if (command := shutil.which(kind.command)) is None:
            raise CannotStart(Fault(Hold.CANNOT_START, 2, f"Cannot find {kind.command}"))
        directory = self.prepared.paths.directory
        self.launch.append |= kind.restore_from is not None
        with closing_descriptors() as child_ends:
            self._output = self.open_output()
            outputs = enumerate(self._output.streams(child_ends)[:2], 1)
            pipes = {number: stream for number, stream in outputs if isinstance(stream, int)}
            task = keeper.Task(self.launch, command, directory, kind.restore_from, pipes)
            self._keeper = KeeperLink(self.loop, self.tree, task, self._on_message)
        self.pid = self._keeper.pid

    def _limit_memory(self, kilobytes: int) -> None:
        try:
            if self.tree.cgroup is not None:
                self.tree.cgroup.limit_memory(kilobytes)
        except OSError as error:
            if error.errno == errno.EBUSY:  # it has grown past its cap while that was lifted
                self.finish(OUT_OF_MEMORY)
            else:
                self.fail(diagnosis.isolation_fault(error))

    def _on_message(self, message: keeper.FromKeeper) -> None:
        match message:
            case keeper.Running():
                self.started(self.pid)
            case keeper.ImageTaken(order, error):
                self._output.drain()  # an image does not hold what is still in the pipes
                self.services.report(wire.Dumped(self.run, order.directory, error))
                if order.stop and error is None:
                    self.kill()
                else:
                    self._limit_memory(self.launch.isolation.memory_limit_kb)
            case keeper.Finished(code) if code is not None:
                self.exited(code)
            case keeper.Finished(_, fault, bad_image):
                self.finish(ProcessResult(fault=fault, bad_image=bad_image))


class Probe:
    """Finds out whether CRIU works here, by dumping and restoring a `sleep`."""

    def __init__(
        self, tracker: ProcessTracker, command: str, report: Callable[[wire.CriuProbed], None]
    ) -> None:
        self._tracker = tracker
        self._command = command
        self._report = report
        self._directory = tempfile.mkdtemp(
            prefix=name_prefix(tracker.starter_id), dir=system.shared_memory_folder()
        )
        self._image = f"{self._directory}/image"
        os.mkdir(f"{self._directory}/scratch")
        self._start(None)

    def _start(self, image: str | None) -> None:
        loop = self._tracker.loop
        sleep = shutil.which("sleep", path=os.defpath) or "sleep"
        argv = [sleep, str(2 * PROBE_SECONDS)]
        launch = Launch(sleep, argv, {}, "/", [None] * 3, True, Isolation())
        task = keeper.Task(launch, self._command, self._directory, image, {})
        tree = self._tracker.track()

        def end(then: Callable[[], None]) -> None:
            if timeout.pending:
                timeout.cancel()
                tree.destroy(then)

        def on_message(message: keeper.FromKeeper) -> None:
            match message:
                case keeper.Running() if image is None:
                    link.send(keeper.TakeImage(self._image, stop=True))
                case keeper.Running():
                    end(lambda: self._conclude(None))
                case keeper.ImageTaken(_, None):
                    end(lambda: self._start(self._image))
                case keeper.ImageTaken(_, error):
                    end(lambda: self._conclude(f"a trial dump did not work: {error}"))
                case keeper.Finished(_, Fault(message=reason)):
                    end(lambda: self._conclude(reason))
                case keeper.Finished(_, _, bad_image):
                    end(lambda: self._conclude(f"a trial restore did not work: {bad_image}"))

        timeout = loop.after(
            PROBE_SECONDS, lambda: tree.destroy(lambda: self._conclude("a trial did not finish"))
        )
        link = KeeperLink(loop, tree, task, on_message)

    def _conclude(self, problem: str | None) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
        self._report(wire.CriuProbed(problem))
