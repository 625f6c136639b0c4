"""The shepherd: the parent of one job's processes, forked from the starter and kept for the next.

It enters the job's isolation once, so each process is born inside it by a mere vfork. It stands
between the job and the starter, so a job that signals its parent reaches no other. And it kills the
job if the starter dies, or has let the lease pass.
"""

import contextlib
import fcntl
import gc
import marshal
import math
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from typing import NoReturn

from minipool.daemons.starter.loop import guarded
from minipool.daemons.starter.process import diagnosis, isolation, spawn, system
from minipool.daemons.starter.process.cgroups import Cgroup
from minipool.daemons.starter.process.entrance import Entrance
from minipool.mpi import mpich
from minipool.protocol.execution import Fault
from minipool.protocol.isolation import Isolation
from minipool.protocol.message import Message
from minipool.system.channel import Channel, ChannelClosed

TITLE = "minipool-shepherd"
# A start is reported this late, or with the process's end. That spares a short job two turns.
HOLD_SECONDS = 0.01
MAX_WAIT_SECONDS = 1.0  # since a wait does not count the time that the host sleeps
MAX_DESCRIPTORS = 16
KILL_ROUNDS = 200
ORPHANS_AT_ONCE = 512
_ENTERED = Isolation()


class Start(Message):
    """Answered with `Started` or `Failed`. The launch's descriptors come first, on their socket."""

    launch: bytes  # from `pack`
    cpus: tuple[int, ...]  # the one part of the isolation that differs from rank to rank
    has_descriptors: bool
    lease: float
    urgent: bool


class Lease(Message):
    until: float


class ReapNext(Message):
    """Follows each batch of `Reaped` but the last, so that the starter sees the rest as zombies."""


class Started(Message):
    pid: int


class Failed(Message):
    fault: Fault


class Reaped(Message):
    pid: int
    code: int  # an exit code, or minus a signal
    user_seconds: float
    system_seconds: float
    max_rss: int
    is_last: bool = True
    fault: Fault | None = None  # why it never became its program
    blocks: int = 0  # of 512 bytes, read from and written to files


class Expired(Message):
    """The lease has passed, and the job is about to be killed."""


ToShepherd = Start | Lease | ReapNext
FromShepherd = Started | Failed | Reaped | Expired


def pack(launch: spawn.Launch) -> bytes:
    """By `marshal`, which is as quick as msgpack and keeps names that are no UTF-8."""
    what = (launch.executable, launch.argv, launch.environment, launch.directory)
    container = launch.container and tuple(launch.container)
    fields = (*what, launch.streams, launch.append, launch.passed, launch.terminal, container)
    return marshal.dumps(fields, 2)  # type: ignore[arg-type]


def _unpack(packed: bytes) -> spawn.Launch:
    fields = list(marshal.loads(packed))
    fields.insert(-3, _ENTERED)
    fields[-1] = fields[-1] and Entrance(*fields[-1])
    return spawn.Launch(*fields)


class Lifeline:
    """Has the kernel kill a process group when this process dies, however that happens.

    Closing either end of a pipe signals the owner of the other.
    """

    def __init__(self) -> None:
        self._ends = os.pipe() if system.LINUX else ()
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def attach(self, group: int) -> None:
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)


class Shepherd:
    def __init__(
        self,
        orders: socket.socket,
        descriptors: socket.socket,
        tag: int,
        cgroup: Cgroup | None,
        clock: Callable[[], float],
    ) -> None:
        self._channel = Channel(orders, ToShepherd)
        self._descriptors = descriptors
        self._tag, self._cgroup, self._clock = tag, cgroup, clock
        self._lease = math.inf
        self._outbox: list[FromShepherd] = []
        self._may_reap = True
        self._children: dict[int, Lifeline] = {}  # those that it has started
        self._spare_lifelines: list[Lifeline] = []
        self._fault_pipes: dict[int, int] = {}
        self._cpus: tuple[int, ...] = ()

    def run(self, own: Isolation) -> NoReturn:
        """Becomes the shepherd. Call it in the child of `spawn.fork_detached`."""
        try:
            guarded(self._serve, own)
            self._kill(self._job_pids())
        finally:
            os._exit(0)

    def _serve(self, own: Isolation) -> None:
        gc.freeze()  # the starter's objects must not close descriptors whose numbers are reused
        woken = spawn.shield_from_signals()
        system.set_title(TITLE)
        system.adopt_orphans()
        system.tag_children(self._tag)
        try:
            isolation.enter(own, self._cgroup)
        except OSError as error:
            self._channel.send([Failed(diagnosis.isolation_fault(error))])
            return
        poll, orders = select.poll(), self._channel.fileno()
        poll.register(woken, select.POLLIN)
        poll.register(orders, select.POLLIN)
        with contextlib.suppress(ChannelClosed):
            while True:
                wait = min(self._lease - self._clock(), MAX_WAIT_SECONDS)
                ready = dict(poll.poll(1000 * (HOLD_SECONDS if self._outbox else max(wait, 0))))
                if woken in ready:
                    os.read(woken, 4096)
                self._turn(orders in ready)

    def _turn(self, has_orders: bool) -> None:
        may_hold = False
        for order in self._channel.receive() if has_orders else ():
            if type(order) is Start:
                self._lease = order.lease
                may_hold = self._start(order) and not order.urgent
            elif type(order) is Lease:
                self._lease = order.until
            else:
                self._may_reap = True
        if may_hold:
            return
        if self._may_reap:
            self._reap()
        doomed = []
        if self._lease <= self._clock():
            self._lease = math.inf
            if doomed := self._job_pids():
                self._outbox.append(Expired())
        if self._outbox:
            self._channel.send(self._outbox)
            self._outbox.clear()
        if doomed:
            self._kill(doomed)

    def _start(self, order: Start) -> bool:
        launch = _unpack(order.launch)
        received: list[int] = []
        try:
            if order.has_descriptors:
                received = socket.recv_fds(self._descriptors, 1, MAX_DESCRIPTORS)[1]
                launch.renumber(received)
            if order.cpus != self._cpus:
                isolation.bind(order.cpus)
                self._cpus = order.cpus
            if not self._spare_lifelines:
                self._spare_lifelines.append(Lifeline())
            if launch.terminal or launch.container or spawn.uses_fifo(launch):
                pid, self._fault_pipes[pid] = spawn.fork_program(launch)
            else:
                pid = spawn.start_program(launch)
        except spawn.CannotStart as failure:
            self._outbox.append(Failed(failure.fault))
            return False
        except OSError as error:
            self._outbox.append(Failed(diagnosis.execution_fault(launch.executable, error)))
            return False
        finally:
            for descriptor in received:
                os.close(descriptor)
        lifeline = self._children[pid] = self._spare_lifelines.pop()
        lifeline.attach(pid)
        self._outbox.append(Started(pid))
        return True

    def _reap(self) -> None:
        """Orphans go in batches, as the starter may read every process between two answers."""
        for _ in range(ORPHANS_AT_ONCE):
            if not self._reap_one():
                return

    def _reap_one(self) -> bool:
        """Returns whether it was an orphan, and more may follow."""
        try:
            pid, status, used = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if not pid:
            return False
        if lifeline := self._children.pop(pid, None):
            self._spare_lifelines.append(lifeline)
        pipe = self._fault_pipes.pop(pid, None)
        self._may_reap = is_last = not (self._children or system.has_children())
        code, fault = os.waitstatus_to_exitcode(status), pipe and spawn.read_fault(pipe)
        spent, blocks = (used.ru_utime, used.ru_stime), used.ru_inblock + used.ru_oublock
        self._outbox.append(
            Reaped(pid, code, *spent, used.ru_maxrss, is_last, fault or None, blocks)
        )
        return not (lifeline or is_last)

    def _job_pids(self) -> list[int]:
        own, confined = os.getpid(), self._cgroup.pids() if self._cgroup else ()
        return [
            pid
            for pid, parent, _, _, zombie, *_ in system.process_table()
            if pid != own and not zombie
            if parent == own or pid in confined or self._tag in system.tags_of(pid)
        ]

    def _kill(self, pids: list[int]) -> None:
        """Kills these, and whatever they fork or leave meanwhile."""
        for _ in range(KILL_ROUNDS):
            if not pids:
                return
            for pid in pids:
                mpich.remove_segments(mpich.mapped_segments(pid))
            system.kill_together([-pid for pid in self._children] + pids)
            time.sleep(0.005)
            pids = self._job_pids()
