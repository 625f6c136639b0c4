"""The starter's event loop: descriptors, signals and timers, with no ZeroMQ and no threads."""

import contextlib
import math
import os
import select
import signal
import sys
import time
from collections.abc import Callable

from minipool.runtime.core.context import Context

Callback = Callable[[], None]

MAX_WAIT_SECONDS = 10.0
MAX_LOG_BYTES = 1024 * 1024


class Log:
    """Writes to stderr, which the startd has pointed at the file `path`."""

    path = ""

    def __call__(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a full disk must not stop the jobs
            if os.fstat(2).st_size > MAX_LOG_BYTES:
                self._rotate()
        with contextlib.suppress(OSError):
            os.write(2, f"{time.strftime('%F %T')} {text}\n".encode(errors="replace"))

    def _rotate(self) -> None:
        os.rename(self.path, f"{self.path}.1")
        with open(self.path, "ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)


log = Log()


def guarded(callback: Callable[..., None], *arguments: object) -> None:
    """A fault in serving one job must not cost all the others."""
    try:
        callback(*arguments)
    except Exception:
        log("Internal error:")
        sys.excepthook(*sys.exc_info())


class Loop:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.timers = Context("starter", clock())
        self.after = self.timers.after
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}

    def watch(self, descriptor: int, on_readable: Callback) -> None:
        self._readers[descriptor] = on_readable
        self._register(descriptor)

    def watch_writable(self, descriptor: int, on_writable: Callback | None) -> None:
        if on_writable is not None:
            self._writers[descriptor] = on_writable
        elif self._writers.pop(descriptor, None) is None:
            return
        self._register(descriptor)

    def unwatch(self, descriptor: int) -> None:
        self._writers.pop(descriptor, None)
        if self._readers.pop(descriptor, None) is not None:
            self._poll.unregister(descriptor)

    def catch_signals(self, handlers: dict[int, Callback]) -> None:
        """Also turns ignored signals into caught ones, which unlike them a job does not inherit."""
        readable, writable = os.pipe()
        os.set_blocking(writable, False)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        for number in signal.valid_signals():
            if number in handlers or signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

        def deliver() -> None:
            for number in set(os.read(readable, 4096)):
                if number in handlers:
                    handlers[number]()

        self.watch(readable, deliver)

    def wait(self, deadline: float) -> list[tuple[int, int]]:
        wait = min(min(deadline, self.timers.next_timer()) - self._clock(), MAX_WAIT_SECONDS)
        ready = self._poll.poll(math.ceil(wait * 1000) if wait > 0 else 0)
        self.timers.now = self._clock()
        return ready

    def dispatch(self, ready: list[tuple[int, int]]) -> None:
        """A descriptor may have been reused since `wait`, so callbacks must not block."""
        for descriptor, flags in ready:
            if flags & select.POLLOUT and descriptor in self._writers:
                guarded(self._writers[descriptor])
            if flags & ~select.POLLOUT and descriptor in self._readers:
                guarded(self._readers[descriptor])
        for timer in self.timers.pop_due():
            if (callback := timer.callback) is not None:
                timer.cancel()
                guarded(callback)

    def _register(self, descriptor: int) -> None:
        writing = select.POLLOUT if descriptor in self._writers else 0
        self._poll.register(descriptor, select.POLLIN | writing)
