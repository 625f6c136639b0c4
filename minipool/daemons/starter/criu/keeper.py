"""The keeper: process 1 of a dumpable program's namespaces, forked from the starter.

It starts or restores the program, signals and dumps it when told, and says how it ended. CRIU runs
beside the program, inside the namespaces, so an image holds plain processes and no mounts.
"""

import contextlib
import os
import select
import signal
import socket
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from minipool.daemons.starter.criu import command as criu
from minipool.daemons.starter.criu import namespaces
from minipool.daemons.starter.process import isolation, spawn
from minipool.daemons.starter.process.cgroups import Cgroup
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault
from minipool.protocol.isolation import Isolation
from minipool.protocol.message import Message
from minipool.system.channel import Channel, ChannelClosed


class SendSignal(Message):
    number: int
    tree: bool


class TakeImage(Message):
    directory: str
    stop: bool  # leave it stopped after a good dump


class Running(Message):
    pass


class ImageTaken(Message):
    order: TakeImage
    error: str | None


class Finished(Message):
    code: int | None = None  # an exit code, or minus a signal
    fault: Fault | None = None
    bad_image: str | None = None


ToKeeper = SendSignal | TakeImage
FromKeeper = Running | ImageTaken | Finished


class Task(NamedTuple):
    launch: spawn.Launch
    command: str  # CRIU's path
    run_directory: str
    restore_from: str | None
    pipes: dict[int, int]  # to the starter, in place of the streams of those numbers


def keep(task: Task, cgroup: Cgroup | None, connection: socket.socket) -> NoReturn:
    """Becomes the keeper. Call it in the child of `spawn.fork_detached`.

    It takes the job's account, cgroup and CPUs, which a restored program inherits from it. The
    rest of the isolation is entered by the program, and saved in its image: a dump must not run at
    its niceness.
    """
    try:
        channel = Channel(connection, ToKeeper)
        try:
            own = task.launch.isolation
            isolation.enter(
                Isolation(own.account, cpus=own.cpus, passwd_entry=own.passwd_entry), cgroup
            )
            namespaces.unshare()
            if first := os.fork():
                os.waitpid(first, 0)
            else:
                channel.send([_Keeper(task, channel).serve()])
        except OSError as error:
            reason = f"universe = standard needs private namespaces, which failed here: {error}"
            channel.send([Finished(fault=Fault(Hold.CANNOT_START, error.errno or 0, reason))])
    finally:
        os._exit(0)


class _Keeper:
    def __init__(self, task: Task, channel: Channel) -> None:
        self._task = task
        self._channel = channel
        self._scratch = f"{namespaces.RUN_DIRECTORY}/scratch"
        self._outputs: list[str] = []
        self._pid = 0
        self._suspended = False
        namespaces.mount_private_folders(task.run_directory)

    def serve(self) -> Finished:
        try:
            self._begin()
        except spawn.CannotStart as failure:
            return Finished(fault=failure.fault)
        except criu.CriuError as error:
            return Finished(bad_image=str(error))
        self._channel.send([Running()])
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        poll = select.poll()
        poll.register(woken, select.POLLIN)
        poll.register(self._channel, select.POLLIN)
        while (code := self._reap()) is None:
            if woken in dict(poll.poll()):
                os.read(woken, 4096)
            try:
                orders = self._channel.receive()
            except ChannelClosed:  # with process 1 goes every other
                return Finished()
            for order in orders:
                self._handle(order)
        return Finished(code)

    def _inside(self, text: str) -> str:
        return text.replace(f"{self._task.run_directory}/", f"{namespaces.RUN_DIRECTORY}/")

    def _begin(self) -> None:
        task, inside = self._task, self._inside
        launch = replace(
            task.launch,
            executable=inside(task.launch.executable),
            argv=list(map(inside, task.launch.argv)),
            environment={name: inside(value) for name, value in task.launch.environment.items()},
            directory=inside(task.launch.directory),
            # By name even for /dev/null: CRIU takes no descriptor opened outside the namespace.
            streams=[inside(s) if isinstance(s, str) else os.devnull for s in task.launch.streams],
            isolation=replace(task.launch.isolation, account=None, passwd_entry=""),
        )
        self._outputs = [os.path.join(launch.directory, str(s)) for s in launch.streams[1:]]
        launch.streams = [task.pipes.get(number, s) for number, s in enumerate(launch.streams)]
        if task.restore_from is None:
            namespaces.reserve_low_pids()
            self._pid, pipe = spawn.fork_program(launch)
            if fault := spawn.read_fault(pipe):
                raise spawn.CannotStart(fault)
            namespaces.pass_on_capabilities()
            return
        with spawn.acting_for(launch), spawn.closing_descriptors() as opened:
            streams = spawn.open_streams(replace(launch, append=True), opened)
            namespaces.pass_on_capabilities()
            image = inside(task.restore_from)
            self._pid = criu.restore(task.command, image, self._scratch, self._outputs, streams)
        self._signal(-1, signal.SIGCONT)

    def _reap(self) -> int | None:
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == self._pid:
                return os.waitstatus_to_exitcode(reaped[1])
        return None

    def _signal(self, pid: int, number: int) -> None:
        """Signals one process, or with -1 the whole job, as this is process 1 of its namespace."""
        assert os.getpid() == 1
        with contextlib.suppress(OSError):
            os.kill(pid, number)

    def _handle(self, order: ToKeeper) -> None:
        if isinstance(order, SendSignal):
            if order.tree and order.number in (signal.SIGSTOP, signal.SIGCONT):
                self._suspended = order.number == signal.SIGSTOP
            self._signal(-1 if order.tree else self._pid, order.number)
            return
        problem = None
        try:
            task, image = self._task, self._inside(order.directory)
            criu.dump(task.command, self._pid, image, self._scratch, self._outputs, task.pipes)
        except criu.CriuError as error:
            problem = str(error)
        if not self._suspended and (problem or not order.stop):
            self._signal(-1, signal.SIGCONT)
        self._channel.send([ImageTaken(order, problem)])
