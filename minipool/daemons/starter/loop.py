"""The starter's event loop: descriptors, signals and timers, with no ZeroMQ and no threads."""

import contextlib
import os
import select
import sys
import time
from collections.abc import Callable
from typing import Never

from minipool.runtime.core.context import Context
from minipool.runtime.poller import Poller

MAX_WAIT_SECONDS = 10.0
MAX_LOG_BYTES = 1024 * 1024


class StarterLog:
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


log = StarterLog()


def guarded(callback: Callable[..., object], *arguments: object) -> None:
    """Calls back, and logs any error: a fault in serving one job must not cost the others."""
    try:
        callback(*arguments)
    except Exception:
        log("Internal error:")
        sys.excepthook(*sys.exc_info())


class Loop(Poller):
    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__(select.poll(), select.POLLOUT)
        self.clock = clock
        self.timers = Context[Never]("starter", clock())
        self.after = self.timers.after

    def wait(self, deadline: float) -> list[tuple[int, int]]:
        wait = min(deadline, self.timers.next_timer()) - self.clock()
        ready = self.poll(min(wait, MAX_WAIT_SECONDS))
        self.timers.now = self.clock()
        return ready

    def serve(self, ready: list[tuple[int, int]]) -> None:
        """Runs the callbacks of what `wait` has found ready, and of the timers that are due."""
        self.dispatch(ready, guarded)
        for timer in self.timers.pop_due():
            if (callback := timer.callback) is not None:
                timer.cancel()
                guarded(callback)
