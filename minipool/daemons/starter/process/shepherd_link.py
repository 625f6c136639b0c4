"""The starter's end of its link to one shepherd."""

import math
import os
import select
import signal
import socket
from collections import deque
from collections.abc import Callable

from minipool.daemons.starter.loop import Loop
from minipool.daemons.starter.process import shepherd
from minipool.daemons.starter.process.cgroups import Cgroup
from minipool.daemons.starter.process.spawn import Launch, fork_detached
from minipool.daemons.starter.process.system import send_signal
from minipool.protocol.isolation import Isolation
from minipool.system.channel import Channel, ChannelClosed, flush_later

# The starter ends a lease itself if it can. The schedd allows 2 s more than the lease for a kill.
LEASE_GRACE_SECONDS = 0.5
CONTINUE_SECONDS = 0.05
ANSWER_SECONDS = 60.0  # past this, a start is taken to hang

Answer = shepherd.Started | shepherd.Failed


class ShepherdLink:
    """Forks a shepherd, which takes `tag`, `isolation` and `cgroup`. Raises OSError."""

    on_message: Callable[[shepherd.FromShepherd], None]

    def __init__(self, loop: Loop, tag: int, isolation: Isolation, cgroup: Cgroup | None) -> None:
        self.tag, self.isolation, self.cgroup = tag, isolation, cgroup
        self.lease = math.inf
        self.is_open = True
        self.is_starting = False  # it has yet to answer a `Start`
        self.ordered_at = 0.0
        self.has_children = False
        self.has_failed = False
        self._loop = loop
        self._inbox: deque[shepherd.FromShepherd] = deque()
        ours, orders = socket.socketpair()
        self._descriptors, descriptors = socket.socketpair(type=socket.SOCK_DGRAM)
        with orders, descriptors:
            self.pid = fork_detached([orders.fileno(), descriptors.fileno()], may_signal=False)
            if self.pid == 0:
                shepherd.Shepherd(orders, descriptors, tag, cgroup, loop.clock).run(isolation)
        self._channel = Channel(ours, shepherd.FromShepherd)
        loop.watch(ours.fileno(), self.catch_up)

    def start(self, launch: Launch, lease: float, urgent: bool) -> None:
        """Orders a process. Its descriptors may be closed at once. Raises OSError."""
        if descriptors := launch.descriptors():
            socket.send_fds(self._descriptors, [b"\0"], descriptors)
        self.is_starting, self.lease, self.ordered_at = True, lease, self._loop.clock()
        cpus, until = launch.isolation.cpus, lease + LEASE_GRACE_SECONDS
        self._send([shepherd.Start(shepherd.pack(launch), cpus, bool(descriptors), until, urgent)])

    def renew(self, lease: float) -> None:
        self.lease = lease
        self._send([shepherd.Lease(lease + LEASE_GRACE_SECONDS)])

    def await_answer(self) -> Answer | None:
        """Blocks until the last `start` is answered. Other messages wait for the loop."""
        deadline = self._loop.clock() + ANSWER_SECONDS
        while self.is_starting and self.is_open:
            if self._loop.clock() > deadline:
                self.kill()
            elif not self.wait(CONTINUE_SECONDS):
                self.resume()
            self._channel.flush()
            self._read()
        answer = next((each for each in self._inbox if isinstance(each, Answer)), None)
        if answer is not None:
            self._inbox.remove(answer)
        if self._inbox:
            self._loop.after(0, self.catch_up)
        return answer

    def wait(self, seconds: float) -> bool:
        """Blocks until there is something to read, or room for what is unsent. False if not."""
        if not self.is_open:
            return True
        poll = select.poll()
        poll.register(self._channel, select.POLLIN | select.POLLOUT * bool(self._channel.backlog))
        return bool(poll.poll(seconds * 1000))

    def catch_up(self) -> None:
        """Passes on all that the shepherd has said."""
        self._read()
        is_waiting = False
        while self._inbox:
            message = self._inbox.popleft()
            self.on_message(message)
            if type(message) is shepherd.Reaped:
                is_waiting = not message.is_last
        if is_waiting:
            self._send([shepherd.ReapNext()])

    def resume(self) -> None:
        """Undoes a job's `kill -STOP $PPID`."""
        send_signal([self.pid], signal.SIGCONT)

    def kill(self) -> None:
        if self.is_open:
            os.kill(self.pid, signal.SIGKILL)
            self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.unwatch(self._channel.fileno())
            self._channel.close()
            self._descriptors.close()

    def _send(self, orders: list[shepherd.ToShepherd]) -> None:
        if self.is_open:
            self._channel.send(orders)
            flush_later(self._loop, self._channel)

    def _read(self) -> None:
        try:
            messages = self._channel.receive() if self.is_open else []
        except ChannelClosed:
            self.close()
            return
        for message in messages:
            if isinstance(message, Answer):
                self.is_starting = False
                self.has_children |= type(message) is shepherd.Started
                self.has_failed |= type(message) is shepherd.Failed
            elif type(message) is shepherd.Reaped:
                self.has_children = not message.is_last
        self._inbox += messages
