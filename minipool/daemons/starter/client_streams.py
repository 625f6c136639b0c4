"""The standard streams of processes that a client waits for: pipes, or a pseudo-terminal."""

import contextlib
import itertools
import os
import termios
from collections import deque
from collections.abc import Callable

from minipool.daemons.starter.client_link import ClientLink
from minipool.daemons.starter.gang.rank_output import RankOutput
from minipool.daemons.starter.loop import Loop
from minipool.daemons.starter.process.pipes import PipeReader, job_pipe
from minipool.daemons.starter.process.spawn import Launch
from minipool.daemons.starter.process.spawn import Stream as Descriptor
from minipool.protocol.starter import Client
from minipool.transfer.streams.channel import Stream, StreamChannel, cost
from minipool.transfer.streams.packets import WINDOW_SIZE, Address

END_OF_INPUT = b"\x04"  # Ctrl-D
END_OF_INPUT_SECONDS = 0.2


class StreamOutput(RankOutput):
    """Gives each process streams of its own, and reads its pipes only while they have room."""

    def __init__(
        self, loop: Loop, launch: Launch, channel: StreamChannel, link: ClientLink, merged: bool
    ) -> None:
        super().__init__(loop, launch.account)
        self._channel, self._link, self._merged = channel, link, merged
        self._processes = itertools.count()

    def streams(self, child_ends: list[int]) -> tuple[Descriptor, Descriptor, Callable[[], bytes]]:
        number = next(self._processes)
        reader, stdout = self._connect(f"stdout.{number}", child_ends), child_ends[-1]
        if not self._merged:
            reader = self._connect(f"stderr.{number}", child_ends)
        return stdout, child_ends[-1], reader.drained_tail

    def _connect(self, name: str, child_ends: list[int]) -> PipeReader:
        stream = self._channel.open(name)

        def on_data(data: bytes) -> None:
            stream.write(data)
            self._link.transmit()
            if not stream.has_room:
                reader.pause(True)

        # Closing the pipe gives its writer the SIGPIPE that it would get from `| head`.
        stream.on_room = lambda: reader.close() if stream.is_unwanted else reader.pause(False)
        reader = self._pipe(on_data, child_ends)
        return reader


class StreamInput:
    """A pipe that is filled from a stream as fast as the job reads it."""

    def __init__(self, loop: Loop, ends: tuple[int, int], stream: Stream, link: ClientLink) -> None:
        self._loop, self._stream, self._link = loop, stream, link
        self.descriptor, writable = ends
        self._writable: int | None = writable
        self._chunks: deque[bytes] = deque()
        self._written = 0  # of the first chunk
        os.set_blocking(writable, False)
        loop.watch(writable, self._fill)
        stream.on_chunk = self._add

    def close(self) -> None:
        self._end()
        os.close(self.descriptor)

    def _add(self, chunk: bytes) -> None:
        if self._writable is not None:
            self._chunks.append(chunk)
            self._loop.add_writer(self._writable, self._fill)

    def _fill(self) -> None:
        assert self._writable is not None
        while self._chunks and (chunk := self._chunks[0]):
            try:
                self._written += os.write(self._writable, memoryview(chunk)[self._written :])
            except BlockingIOError:
                break
            if self._written == len(chunk):
                self._written = 0
                self._stream.taken(cost(self._chunks.popleft()))
        if not self._chunks:
            self._loop.remove_writer(self._writable)
        elif not self._chunks[0]:
            self._on_last_chunk()
        self._link.transmit()

    def _on_last_chunk(self) -> None:
        self._end()

    def _end(self) -> None:
        if self._writable is not None:
            self._loop.unwatch(self._writable)
            os.close(self._writable)
            self._writable = None


class TerminalInput(StreamInput):
    """Types a stream into a terminal, and once the stream has ended, Ctrl-D."""

    def _on_last_chunk(self) -> None:
        # Again and again, since one is lost if the program changes the terminal's mode.
        if self._writable is not None:
            self._loop.remove_writer(self._writable)
            self._loop.after(END_OF_INPUT_SECONDS, self._on_last_chunk)
            with contextlib.suppress(BlockingIOError):
                os.write(self._writable, END_OF_INPUT)


class TerminalOutput(StreamOutput):
    """Reads a terminal's master, in place of a pipe."""

    ends: tuple[int, int]  # its slave and master

    def _pipe(self, on_data: Callable[[bytes], None], child_ends: list[int]) -> PipeReader:
        child_ends.append(os.dup(self.ends[0]))
        self._readers.append(PipeReader(self._loop, os.dup(self.ends[1]), on_data))
        return self._readers[-1]


class ClientStreams:
    """A channel to a client, and the descriptors that it feeds and reads. Raises OSError."""

    def __init__(
        self,
        loop: Loop,
        client: Client,
        address: Address,
        launch: Launch,
        on_client_packet: Callable[[], None],
        on_gone: Callable[[], None],
    ) -> None:
        self.is_terminal = client.terminal
        self.is_ready = not client.terminal  # a terminal must first have its size
        ends = None
        if client.terminal:
            ends = _open_terminal(launch)
        elif client.stdin:
            ends = job_pipe(launch.account)
        self.channel = channel = StreamChannel(address)
        self.link = link = ClientLink(
            loop, client, channel, launch.account, on_client_packet, on_gone
        )
        self.output = StreamOutput(loop, launch, channel, link, client.merged)
        kind = TerminalInput if client.terminal else StreamInput
        self._input = kind(loop, ends, channel.open("stdin"), link) if ends else None
        self.stdin = ends[0] if ends else None
        if ends and client.terminal:
            self.output = TerminalOutput(loop, launch, channel, link, merged=True)
            self.output.ends = self._terminal = ends
            channel.open("window").on_chunk = self._resize

    def finish(self) -> None:
        """Reads the last output of processes that are gone, and closes their descriptors."""
        self.output.close()
        if self._input is not None:
            self._input.close()
            self._input = None

    def _resize(self, size: bytes) -> None:
        if self._input is not None and len(size) == WINDOW_SIZE.size:
            termios.tcsetwinsize(self._terminal[1], WINDOW_SIZE.unpack(size))
            self.is_ready = True


def _open_terminal(launch: Launch) -> tuple[int, int]:
    """The slave and master of a new terminal that belongs to the job's account."""
    master, slave = os.openpty()
    if launch.account is not None:
        os.fchown(slave, launch.account.uid, -1)
    os.fchmod(slave, 0o600)
    return slave, master
