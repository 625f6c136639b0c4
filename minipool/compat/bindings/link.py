"""The pipe from a program to `server`: a line of JSON each way for each call."""

from __future__ import annotations

import atexit
import json
import os
import threading
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import Any


class Link:
    """Starts the server at the first call. Threads, forks and signal handlers may all call."""

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._user = os.geteuid()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self._stop_idle)

    def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The server's answer. Raises OSError if it gives none."""
        request = {"call": name, "arguments": arguments, "environ": dict(os.environ), "cwd": "/"}
        with suppress(OSError):
            request["cwd"] = os.getcwd()
        line = json.dumps(request).encode() + b"\n"
        with self._lock:
            server = self._take()
            try:
                answer = _exchange(server, line)
            except BaseException:
                _stop(server)  # or its answer would be taken for that of the next call
                raise
            self._idle.append(server)
        return answer

    def _take(self) -> Popen[bytes]:
        """A server that is in no call. A signal handler that interrupts a call gets a second."""
        if self._user != os.geteuid():  # a program that gives up root must not submit as root
            self._stop_idle()
            self._user = os.geteuid()
        while self._idle:
            if (server := self._idle.pop()).poll() is None:
                return server
            _stop(server)
        # In its own session it outlives Ctrl-C, after which a program removes its jobs.
        return Popen(self._command, stdin=PIPE, stdout=PIPE, start_new_session=True)

    def _stop_idle(self) -> None:
        while self._idle:
            _stop(self._idle.pop())

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[Popen[bytes]] = []


def _exchange(server: Popen[bytes], line: bytes) -> dict[str, Any]:
    assert server.stdin and server.stdout
    server.stdin.write(line)
    server.stdin.flush()
    if not (answer := server.stdout.readline()).endswith(b"\n"):
        raise OSError("it ended without an answer")
    return dict(json.loads(answer))


def _stop(server: Popen[bytes]) -> None:
    with suppress(OSError), server:
        server.kill()
