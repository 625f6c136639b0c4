"""`python -m minipool.executor.supervisor [mpi]`: a worker's first process, for each of its ranks.

It forks the runner, stands between that and the client, and at last ends as the runner has.
"""

import contextlib
import os
import resource
import select
import signal
import sys
from functools import partial
from typing import NoReturn

from minipool.executor import runner
from minipool.executor.messages import (
    MARKER,
    MAX_TICKETS,
    TICKET,
    FromSupervisor,
    ToSupervisor,
    pack,
    unpacker,
)
from minipool.runtime.poller import Poller

READ_BYTES = 64 * 1024
MAX_DRAIN_READS = 32  # more than a pipe holds, in case something still writes to it


class Supervisor:
    def __init__(self) -> None:
        self._poller = Poller(select.poll(), select.POLLOUT)
        self._poller.catch_signals({signal.SIGCHLD: self._reap, signal.SIGTERM: self._terminate})
        self._messages = unpacker()
        self._fed = 0  # how many tickets there have been
        self._backlog = bytearray()  # for the runner
        self._printed = {number: os.pipe() for number in (1, 2)}
        for number, (readable, _) in self._printed.items():
            os.set_blocking(readable, False)
            self._poller.watch(readable, partial(self._pass_on_printed, number))
        _write(1, MARKER)

    def fork(self) -> runner.Pipes | None:
        """Starts a runner. In that process it returns the runner's ends of their pipes."""
        self._tickets, self._tickets_end = os.pipe()
        calls, self._calls = os.pipe()
        self._replies, replies = os.pipe()
        for descriptor in (self._tickets, self._calls, self._replies):
            os.set_blocking(descriptor, False)
        self._status: int | None = None
        self._is_open, self._renews = True, False
        self._pid = os.fork()
        if not self._pid:
            self._become_runner()
            return runner.Pipes(self._tickets, calls, replies)
        os.close(calls)
        os.close(replies)
        return None

    def serve(self) -> None:
        """Returns once the runner has ended as it was asked to, for another to follow."""
        self._send(pack(FromSupervisor.STARTED))
        self._poller.watch(0, self._from_client)
        self._poller.watch(self._replies, self._from_runner)
        while self._status is None:
            self._poller.dispatch(self._poller.poll(3600))
        self._drain()
        if not self._renews:
            self._give_back(FromSupervisor.ENDED)
            _end_as(self._status)
        self._poller.unwatch(self._replies)
        os.close(self._replies)
        os.close(self._tickets)

    def _become_runner(self) -> None:
        signal.set_wakeup_fd(-1)
        for caught in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(caught, signal.SIG_DFL)
        os.dup2(nothing := os.open(os.devnull, os.O_RDONLY), 0)
        for number, (readable, writable) in self._printed.items():
            os.dup2(writable, number)
            os.close(readable)
            os.close(writable)
        for descriptor in (nothing, self._tickets_end, self._calls, self._replies):
            os.close(descriptor)

    def _from_client(self) -> None:
        if not (data := os.read(0, READ_BYTES)):
            self._poller.unwatch(0)
            self._close_runner()
        self._messages.feed(data)
        for kind, *fields in self._messages:
            if kind == ToSupervisor.FEED:
                self._feed(*fields)
            elif kind == ToSupervisor.GIVE_BACK:
                self._give_back(FromSupervisor.GIVEN_BACK)
            else:
                self._renews = True
                self._close_runner()

    def _feed(self, tickets: bytes, data: bytes) -> None:
        self._fed += len(tickets) // TICKET.size
        self._backlog += data
        self._flush()
        if tickets:
            os.write(self._tickets_end, tickets)

    def _flush(self) -> None:
        try:
            del self._backlog[: os.write(self._calls, self._backlog)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._backlog.clear()
        if self._backlog:
            self._poller.watch(self._calls, self._flush)
            self._poller.add_writer(self._calls, self._flush)
        else:
            self._poller.unwatch(self._calls)

    def _close_runner(self) -> None:
        if self._is_open:
            self._is_open = False
            self._backlog.clear()
            self._poller.unwatch(self._calls)
            os.close(self._calls)
            os.close(self._tickets_end)

    def _give_back(self, kind: int) -> None:
        tickets = _read(self._tickets, MAX_TICKETS * TICKET.size)
        self._drain()
        self._send(pack(kind, TICKET.unpack_from(tickets)[0] if tickets else self._fed))

    def _from_runner(self) -> bool:
        """Passes on replies, each after all that was printed before it."""
        data = _read(self._replies)
        if data == b"":
            self._poller.unwatch(self._replies)
        for number in self._printed:
            for _ in range(MAX_DRAIN_READS):
                if not self._pass_on_printed(number):
                    break
        if data:
            self._send(pack(FromSupervisor.FORWARD, data))
        return bool(data)

    def _drain(self) -> None:
        while self._from_runner():
            pass

    def _pass_on_printed(self, number: int) -> bool:
        if data := _read(self._printed[number][0]):
            if number == 2:  # the starter and the client explain a death by the end of it
                _write(2, data)
            self._send(pack(FromSupervisor.PRINTED, number, data))
        return bool(data)

    def _send(self, message: bytes) -> None:
        _write(1, message)

    def _reap(self) -> None:
        if self._status is None and (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(ended[1])

    def _terminate(self) -> None:
        self._renews = False
        if self._status is None:
            os.kill(self._pid, signal.SIGTERM)


def _read(descriptor: int, size: int = READ_BYTES) -> bytes | None:
    try:
        return os.read(descriptor, size)
    except BlockingIOError:
        return None


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _end_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # it would replace the runner's
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main(mpi: str = "") -> None:
    supervisor = Supervisor()
    while (pipes := supervisor.fork()) is None:
        supervisor.serve()
    runner.serve(pipes, bool(mpi))


if __name__ == "__main__":
    main(*sys.argv[1:])
