"""A thread for reading or writing a descriptor that is shared with other processes.

Such a descriptor cannot be made non-blocking, and even `poll` cannot promise that it is ready.
"""

import threading
from _queue import Empty, SimpleQueue  # the rest of `queue` would slow the start of `run`
from collections.abc import Callable

Step = Callable[[], None]

QUIET_SECONDS = 0.5


class WorkerThread:
    """Takes steps one after another, and `when_quiet` in a pause. It starts with the first."""

    def __init__(self, when_quiet: Step | None = None) -> None:
        self._when_quiet = when_quiet
        self._steps: SimpleQueue[Step | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def submit(self, step: Step) -> None:
        self._steps.put(step)
        if self._thread is None:
            thread = threading.Thread(target=self._work, daemon=True)
            thread.start()
            self._thread = thread

    def finish(self, timeout: float | None) -> None:
        """Waits for the steps so far. Later ones are never taken."""
        if self._thread is not None:
            self._steps.put(None)
            self._thread.join(timeout)

    def _work(self) -> None:
        while step := self._next():
            step()

    def _next(self) -> Step | None:
        try:
            return self._steps.get(timeout=QUIET_SECONDS if self._when_quiet else None)
        except Empty:
            return self._when_quiet
