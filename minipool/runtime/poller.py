"""Waiting for descriptors and signals: the part that the event loops share."""

import math
import operator
import os
import select
import signal
from collections.abc import Callable, Mapping
from typing import Any

Callback = Callable[[], object]


class Poller:
    """Calls back when a source is ready. A source is whatever `poll` can wait for."""

    def __init__(self, poll: Any, pollout: int) -> None:
        """`poll` is a `select.poll` or a `zmq.Poller`, which differ in their value of POLLOUT."""
        self._poll = poll
        self._pollout = pollout
        self._readers: dict[Any, Callback] = {}
        self._writers: dict[Any, Callback] = {}

    def watch(self, source: Any, on_readable: Callback) -> None:
        self._readers[source] = on_readable
        self._register(source)

    def unwatch(self, source: Any) -> None:
        self._writers.pop(source, None)
        if self._readers.pop(source, None) is not None:
            self._poll.unregister(source)

    def add_writer(self, descriptor: int, on_writable: Callback) -> None:
        """Also calls back when a descriptor that is being watched has room."""
        self._writers[descriptor] = on_writable
        self._register(descriptor)

    def remove_writer(self, descriptor: int) -> None:
        if self._writers.pop(descriptor, None) is not None:
            self._register(descriptor)

    def catch_signals(self, handlers: Mapping[int, Callback]) -> None:
        """Has each handler called from the loop, between other callbacks."""
        readable, writable = os.pipe()
        os.set_blocking(writable, False)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        for number in handlers:
            signal.signal(number, lambda *_: None)
        # The master starts its children with these blocked, so that none arrives too early.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handlers)

        def deliver() -> None:
            for number in dict.fromkeys(os.read(readable, 4096)):
                if number in handlers:
                    handlers[number]()

        self.watch(readable, deliver)

    def poll(self, seconds: float) -> list[tuple[Any, int]]:
        """Waits until a source is ready, or for `seconds`. The result is for `dispatch`."""
        ready: list[tuple[Any, int]] = self._poll.poll(math.ceil(max(seconds, 0) * 1000))
        return ready

    def dispatch(
        self, ready: list[tuple[Any, int]], call: Callable[[Callback], object] = operator.call
    ) -> None:
        """Passes the callbacks that are due to `call`.

        A descriptor may have been closed and reused since `poll`, so callbacks must not block.
        """
        for source, flags in ready:
            if flags & self._pollout and source in self._writers:
                call(self._writers[source])
            if flags & ~self._pollout and source in self._readers:
                call(self._readers[source])

    def _register(self, source: Any) -> None:
        self._poll.register(source, select.POLLIN | self._pollout * (source in self._writers))
