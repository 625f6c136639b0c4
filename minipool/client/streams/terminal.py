"""Stands this process's terminal in for one on a node: it passes on every key, and its size."""

import contextlib
import os
import signal
import termios
import tty
from typing import Any, NoReturn

from minipool.client.streams.client import StreamClient
from minipool.system.processes import close_descriptors_except
from minipool.transfer.streams.channel import Stream
from minipool.transfer.streams.packets import WINDOW_SIZE

DEFAULT_SIZE = (24, 80)
_SIGNALS = (signal.SIGWINCH, signal.SIGCONT)  # a shell may have changed the modes meanwhile


class Terminal:
    """Make and `close` it in the main thread. With no terminal here, it only gives a size."""

    def __init__(self, client: StreamClient) -> None:
        self._client = client
        self._window: Stream | None = None
        self._modes = termios.tcgetattr(0) if os.isatty(0) else None
        self._guard = _start_guard(self._modes) if self._modes else None
        self._handlers = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}

    def connect(self, window: Stream) -> None:
        """Call it in the client's thread. Until then, Ctrl-C still stops this process."""
        self._window = window
        self._update()

    def ignore_changes(self) -> None:
        """Call it before this thread uses the client, whose lock a signal's handler would need."""
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def close(self) -> None:
        """Gives the terminal its modes back."""
        self.ignore_changes()
        if self._modes and self._window:
            with contextlib.suppress(termios.error):  # it has hung up
                termios.tcsetattr(0, termios.TCSANOW, self._modes)
        self._window = None
        if self._guard is not None:
            os.kill(self._guard, signal.SIGKILL)
            os.waitpid(self._guard, 0)
            self._guard = None

    def _on_signal(self, *_: object) -> None:
        self._client.call_soon(self._update)

    def _update(self) -> None:
        if self._window is None:
            return
        size = DEFAULT_SIZE
        with contextlib.suppress(termios.error):
            if self._modes:
                tty.setraw(0, termios.TCSANOW)
            size = termios.tcgetwinsize(0 if self._modes else 1)
        self._window.write(WINDOW_SIZE.pack(*size))


def _start_guard(modes: list[Any]) -> int:
    """Forks a process that takes the terminal out of raw mode if this one is killed."""
    readable, _kept_open = os.pipe()
    if not (pid := os.fork()):
        _guard(readable, modes)
    os.close(readable)
    return pid


def _guard(readable: int, modes: list[Any]) -> NoReturn:
    try:
        os.setsid()
        close_descriptors_except({readable})
        os.read(readable, 1)
        if not termios.tcgetattr(0)[tty.LFLAG] & termios.ISIG:  # else a shell has seen to it
            termios.tcsetattr(0, termios.TCSANOW, modes)
    finally:
        os._exit(0)
