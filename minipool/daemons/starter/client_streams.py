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
from minipool.protocol.ids import Account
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

        stream.on_room = lambda: self._drop(reader) if stream.is_unwanted else reader.pause(False)
        reader = self._pipe(on_data, child_ends)
        return reader

    def _drop(self, reader: PipeReader) -> None:
        reader.close()  # its writer gets the SIGPIPE that it would get from `| head`


class StreamInput:
    """A pipe that is filled from a stream as fast as the job reads it."""

    def __init__(self, loop: Loop, ends: tuple[int, int], stream: Stream, link: ClientLink) -> None:
        self._loop, self._stream, self._link = loop, stream, link
        self.descriptor, writable = ends
        self.writable: int | None = writable
        self._chunks: deque[bytes] = deque()
        self._written = 0  # of the first chunk
        os.set_blocking(writable, False)
        loop.watch(writable, self._fill)
        stream.on_chunk = self._add

    def close(self) -> None:
        self.end()
        os.close(self.descriptor)

    def _add(self, chunk: bytes) -> None:
        if self.writable is not None:
            self._chunks.append(chunk)
            self._loop.add_writer(self.writable, self._fill)

    def _fill(self) -> None:
        assert self.writable is not None
        while self._chunks and (chunk := self._chunks[0]):
            try:
                self._written += os.write(self.writable, memoryview(chunk)[self._written :])
            except BlockingIOError:
                break
            if self._written == len(chunk):
                self._written = 0
                self._stream.taken(cost(self._chunks.popleft()))
        if not self._chunks:
            self._loop.remove_writer(self.writable)
        elif not self._chunks[0]:
            self._on_last_chunk()
        self._link.transmit()

    def _on_last_chunk(self) -> None:
        self.end()

    def end(self) -> None:
        if self.writable is not None:
            self._loop.unwatch(self.writable)
            os.close(self.writable)
            self.writable = None


class TerminalInput(StreamInput):
    """Types a stream into a terminal, and once the stream has ended, Ctrl-D."""

    def _on_last_chunk(self) -> None:
        # Again and again, since one is lost if the program changes the terminal's mode.
        if self.writable is not None:
            self._loop.remove_writer(self.writable)
            self._loop.after(END_OF_INPUT_SECONDS, self._on_last_chunk)
            with contextlib.suppress(BlockingIOError):
                os.write(self.writable, END_OF_INPUT)


class TerminalOutput(StreamOutput):
    """Reads a terminal's master, in place of a pipe."""

    input: TerminalInput  # which has the terminal's two ends

    def _pipe(self, on_data: Callable[[bytes], None], child_ends: list[int]) -> PipeReader:
        assert self.input.writable is not None
        child_ends.append(os.dup(self.input.descriptor))
        self._readers.append(PipeReader(self._loop, os.dup(self.input.writable), on_data))
        return self._readers[-1]

    def _drop(self, reader: PipeReader) -> None:
        reader.close()
        self.input.end()  # with no master left, the terminal hangs up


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
        self.channel = channel = StreamChannel(address)
        opener = _open_terminal if client.terminal else job_pipe
        ends = opener(launch.account) if client.terminal or client.stdin else None
        self.stdin = ends[0] if ends else None
        self.link = link = ClientLink(
            loop, client, channel, launch.account, on_client_packet, on_gone
        )
        self.output: StreamOutput
        self._input: StreamInput | None
        if ends and client.terminal:
            self.output = TerminalOutput(loop, launch, channel, link, merged=True)
            self.output.input = self._input = TerminalInput(loop, ends, channel.open("stdin"), link)
            channel.open("window").on_chunk = self._resize
        else:
            self.output = StreamOutput(loop, launch, channel, link, client.merged)
            self._input = StreamInput(loop, ends, channel.open("stdin"), link) if ends else None

    def finish(self) -> None:
        """Reads the last output of processes that are gone, and closes their descriptors."""
        self.output.close()
        if self._input is not None:
            self._input.close()
            self._input = None

    def _resize(self, size: bytes) -> None:
        master = self._input.writable if self._input else None
        if master is not None and len(size) == WINDOW_SIZE.size:
            termios.tcsetwinsize(master, WINDOW_SIZE.unpack(size))
            self.is_ready = True


def _open_terminal(account: Account | None) -> tuple[int, int]:
    """The slave and master of a new terminal that belongs to the job's account."""
    master, slave = os.openpty()
    if account is not None:
        os.fchown(slave, account.uid, -1)
    os.fchmod(slave, 0o600)
    return slave, master
