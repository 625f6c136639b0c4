"""Runs a command inside a running job, with its streams joined to descriptors of this process."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence

from minipool.client.pool import Pool
from minipool.client.streams.stdio import Stdio, own_input
from minipool.errors import MinipoolError
from minipool.protocol.ids import JobId
from minipool.protocol.plain import requests
from minipool.transfer.streams.channel import Stream, StreamChannel
from minipool.transfer.streams.packets import Address, Packet

STARTING_SECONDS = 0.1  # between two tries, while the job's inputs are on their way
CHECK_SECONDS = 0.5
SILENT_SECONDS = 3.0  # a node sends something each second, so after this the pool is asked
STOP_SECONDS = 3.0


class _WatchedChannel(StreamChannel):
    heard = 0.0

    def receive(self, packet: Packet) -> None:
        self.heard = time.monotonic()
        super().receive(packet)


class JobSession(Stdio):
    """Enter it, and `run` one command."""

    def __init__(
        self, pool: Pool, stdin: int | None, terminal: bool, outputs: tuple[int, int] = (1, 2)
    ) -> None:
        super().__init__(pool, stdin, None, terminal, outputs)
        self._channel: _WatchedChannel | None = None
        self._result = b""
        self._ended = threading.Event()

    def run(self, job: JobId, node: int, command: Sequence[str]) -> tuple[int, str]:
        """The code that a shell would give, and what ended the command if it did not by itself."""
        words, client = list(map(os.fsencode, command)), self.attributes
        term = os.environ.get("TERM") if self._terminal else None

        def ask(attempt: int) -> int:
            request = requests.Exec(
                job=job,
                node=node,
                attempt=attempt,
                token=str(client["ClientToken"]),
                socket=str(client.get("ClientSocket", "")),
                streams=self._names,
                command=words,
                variables={"TERM": term} if term else {},
            )
            return self._pool.session.call(request)

        try:
            while not (attempt := ask(0)):
                time.sleep(STARTING_SECONDS)
            asked = time.monotonic()
            while not self._ended.wait(CHECK_SECONDS):
                self.check()
                heard = self._channel.heard if self._channel else 0.0
                if time.monotonic() > max(asked, heard) + SILENT_SECONDS:
                    ask(attempt)  # which raises if the session is no more
                    asked = time.monotonic()
        except BaseException as error:
            if not self._ended.is_set() or not isinstance(error, MinipoolError):
                self._stop(error)
                raise
        self.finish()
        code, _, why = self._result.decode().partition(" ")
        return int(code), why

    def _stop(self, error: BaseException) -> None:
        """Passes Ctrl-C on as itself, and any other reason for leaving as a hang-up."""
        if self._terminal is not None:
            self._terminal.ignore_changes()
        if channel := self._channel:
            number = signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGHUP
            self._client.call_soon(lambda: channel.open("signal").write(bytes([number])))
            self._ended.wait(STOP_SECONDS)

    def _accept(self, address: Address) -> StreamChannel | None:
        if self._channel is not None:
            return None
        self._client.stop_listening()  # so that not even the socket outlasts a killed client
        self._channel = _WatchedChannel(address)
        self._connect(self._channel, has_input=True)
        return self._channel

    def _on_stream(self, stream: Stream) -> None:
        if stream.name == "exit":
            stream.on_chunk = self._on_exit
        else:
            super()._on_stream(stream)

    def _on_exit(self, result: bytes) -> None:
        self._result = result
        self._client.call_soon(self._ended.set)  # by when the node has been told that it arrived


def run_captured(
    pool: Pool, job: JobId, node: int, command: Sequence[str], input: bytes
) -> subprocess.CompletedProcess[bytes]:
    if isinstance(command, str) or not command:
        raise MinipoolError("Give the command as a list of words.")
    with contextlib.ExitStack() as stack:
        stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        stdin.write(input)
        stdin.seek(0)
        with JobSession(pool, stdin.fileno(), False, (stdout.fileno(), stderr.fileno())) as session:
            code, why = session.run(job, node, command)
        if why:
            raise MinipoolError(why)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, code, stdout.read(), stderr.read())


def run_here(
    pool: Pool, job: JobId, node: int, command: Sequence[str], terminal: bool | None = None
) -> tuple[int, str]:
    """As `JobSession.run`, with this process's own streams. Call it in the main thread."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    stdin = own_input(even_a_terminal=terminal or not _is_in_background())
    if terminal is None:
        terminal = stdin is not None and all(map(os.isatty, (0, 1, 2)))
    try:
        with JobSession(pool, stdin, terminal) as session:
            code, why = session.run(job, node, command)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT, ""
    return code or (128 + signal.SIGPIPE if session.is_cut_short else 0), why


def _is_in_background() -> bool:
    """Whether reading the terminal would stop this process."""
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        return False
