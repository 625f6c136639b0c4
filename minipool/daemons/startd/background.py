"""Runs the startd's slow probes in threads, so that one which hangs holds up nothing else."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable

from minipool.daemons.startd.host import Action, Event
from minipool.runtime.net.shell import Shell

log = logging.getLogger(__name__)


class Background:
    def __init__(self, shell: Shell[Action, Event]) -> None:
        self._shell = shell
        self._results: deque[Event] = deque()
        self._readable, self._writable = os.pipe()
        shell.watch(self._readable, self._deliver)

    def run(self, probe: Callable[[], Event], failed: Event) -> None:
        """The core gets the probe's result as an event, or `failed` if it raises."""

        def work() -> None:
            try:
                self._results.append(probe())
            except Exception:
                log.exception("A probe failed")
                self._results.append(failed)
            os.write(self._writable, b".")

        threading.Thread(target=work, daemon=True).start()

    def _deliver(self) -> None:
        for _ in os.read(self._readable, 4096):
            self._shell.driver.event(self._results.popleft())
