"""Feeds a descriptor to a job's stdin, from the beginning for each attempt."""

import os
import select
import stat
from collections import deque
from functools import partial

from minipool.client.streams.client import StreamClient
from minipool.client.streams.worker import WorkerThread
from minipool.transfer.streams.channel import Stream, cost

READ_BYTES = 64 * 1024
MAX_REPLAY_BYTES = 8 * 1024 * 1024  # of a pipe, kept for a later attempt


class Input:
    """A job's stdin. A file is read in place, its position unmoved; all else once, and kept."""

    def __init__(self, descriptor: int, client: StreamClient) -> None:
        self.error: OSError | None = None  # the job then gets no end of input
        self._descriptor, self._client = descriptor, client
        is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._start = os.lseek(descriptor, 0, os.SEEK_CUR) if is_file else None
        self._position = 0
        self._stream: Stream | None = None  # None once it has been given all
        self._kept: list[bytes] = []
        self._read_cost = 0
        self._unsent: deque[bytes] = deque()
        self._worker = WorkerThread()
        self._reading = False

    @property
    def can_repeat(self) -> bool:
        return self._read_cost <= MAX_REPLAY_BYTES

    def feed(self, stream: Stream) -> None:
        """Sends the input to this stream, in place of an earlier one only if it `can_repeat`."""
        self._stream, self._position, self._unsent = stream, 0, deque(self._kept)
        stream.on_room = self._pump
        self._pump()

    def _pump(self) -> None:
        while (stream := self._stream) and stream.has_room and not stream.is_unwanted:
            if (chunk := self._next_chunk()) is None:
                return
            stream.write(chunk)
            if not chunk:
                self._stream = None

    def _next_chunk(self) -> bytes | None:
        if self._start is not None:
            return self._read_file(self._start + self._position)
        if self._unsent:
            return self._unsent.popleft()
        if not self._reading:
            self._reading = True
            self._worker.submit(self._read_pipe)
        return None

    def _read_file(self, offset: int) -> bytes | None:
        try:
            chunk = os.pread(self._descriptor, READ_BYTES, offset)
        except OSError as error:
            self.error = error
            return None
        self._position += len(chunk)
        return chunk

    def _read_pipe(self) -> None:
        try:
            chunk = os.read(self._descriptor, READ_BYTES)
        except BlockingIOError:  # another process has made it non-blocking
            select.select([self._descriptor], [], [])
            self._worker.submit(self._read_pipe)
        except OSError as error:
            self.error = error
        else:
            self._client.call_soon(partial(self._on_read, chunk))

    def _on_read(self, chunk: bytes) -> None:
        self._reading = False
        self._read_cost += cost(chunk)
        self._unsent.append(chunk)
        if self.can_repeat:
            self._kept.append(chunk)
        else:
            self._kept.clear()
        self._pump()
