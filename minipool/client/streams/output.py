"""Writes a job's streams to this process's stdout or stderr."""

import os
import select
from collections.abc import Callable
from functools import partial

from minipool.client.streams.client import StreamClient
from minipool.client.streams.worker import WorkerThread
from minipool.transfer.streams.channel import Stream, cost

MAX_UNFINISHED_BYTES = 8 * 1024 * 1024  # of all ranks' lines together


class LineBuffer:
    """Holds back each writer's unfinished line, so that no other's comes into the middle of it."""

    def __init__(self, ends: bytes) -> None:
        self._ends = ends
        self._rests: dict[object, bytearray] = {}
        self._size = 0

    def add(self, writer: object, chunk: bytes) -> bytes:
        """What may now be written."""
        rest = self._rests.setdefault(writer, bytearray())
        rest += chunk
        self._size += len(chunk)
        if whole := max(map(chunk.rfind, self._ends)) + 1:
            return self._take(rest, len(rest) - len(chunk) + whole)
        if self._size > MAX_UNFINISHED_BYTES:
            longest = max(self._rests.values(), key=len)
            return self._take(longest, len(longest))
        return b""

    def take_rests(self) -> list[bytes]:
        return [self._take(rest, len(rest)) for rest in self._rests.values() if rest]

    def _take(self, rest: bytearray, size: int) -> bytes:
        taken = bytes(rest[:size])
        del rest[:size]
        self._size -= size
        return taken


class Output:
    """Writes a job's stream, a gang's `by_lines`. A terminal still sees unfinished lines."""

    def __init__(self, descriptor: int, client: StreamClient, by_lines: bool) -> None:
        self.error: OSError | None = None  # after it, nothing more is written
        self._descriptor, self._client, self._by_lines = descriptor, client, by_lines
        watched = by_lines and os.isatty(descriptor)
        self._lines = LineBuffer(b"\n\r" if watched else b"\n")
        self._worker = WorkerThread(self._write_rests if watched else None)
        self._in_line = False

    def add(self, stream: Stream) -> None:
        def on_chunk(chunk: bytes) -> None:
            if chunk:
                self._worker.submit(partial(self._pass_on, stream, chunk))

        stream.on_chunk = on_chunk

    def end_lines(self) -> None:
        self._worker.submit(self._end_lines)

    def say(self, text: Callable[[], str]) -> None:
        """Adds a line in its turn. `text` may take its time."""
        self._worker.submit(lambda: self._write(f"{text()}\n".encode(errors="replace")))

    def finish(self, timeout: float | None) -> None:
        """Returns once all that has arrived is written."""
        if self._by_lines:
            self._worker.submit(self._write_rests)
        self._worker.finish(timeout)

    def _pass_on(self, stream: Stream, chunk: bytes) -> None:
        self._write(self._lines.add(stream, chunk) if self._by_lines else chunk)
        self._client.call_soon(stream.stop if self.error else partial(stream.taken, cost(chunk)))

    def _end_lines(self) -> None:
        for rest in (b"", *self._lines.take_rests()):
            self._write(rest)
            self._write(b"\n" * self._in_line)

    def _write_rests(self) -> None:
        self._write(b"".join(self._lines.take_rests()))

    def _write(self, data: bytes) -> None:
        view = memoryview(data)
        while view and self.error is None:
            self._in_line = not data.endswith(b"\n")
            try:
                view = view[os.write(self._descriptor, view) :]
            except BlockingIOError:  # another process has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError as error:
                self.error = error
