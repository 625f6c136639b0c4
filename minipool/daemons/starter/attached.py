"""A spawn whose standard streams are pipes to a client that waits for it, as `minipool run` does.

It starts only once the client has answered, and ends only once the client has all of its output.
So a job that has exited has lost no byte, and one whose client has gone is never started.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable

from minipool.daemons.starter.client_link import ClientLink
from minipool.daemons.starter.execution import Execution, ProcessResult
from minipool.daemons.starter.gang.rank_output import RankOutput
from minipool.daemons.starter.loop import Loop
from minipool.daemons.starter.process.pipes import PipeReader, job_pipe
from minipool.daemons.starter.process.spawn import Launch
from minipool.daemons.starter.process.spawn import Stream as Descriptor
from minipool.protocol.codes import CLIENT_GONE_REASON, Hold
from minipool.protocol.execution import Fault
from minipool.transfer.streams.channel import Stream, StreamChannel, cost
from minipool.transfer.streams.packets import Address

LAST_OUTPUT_SECONDS = 5.0  # how long a run that must stop waits for its client to take the rest
CLIENT_GONE = Fault(Hold.CLIENT_GONE, 0, CLIENT_GONE_REASON)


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

    def __init__(self, loop: Loop, launch: Launch, stream: Stream, link: ClientLink) -> None:
        self._loop, self._stream, self._link = loop, stream, link
        self.descriptor, writable = job_pipe(launch.account)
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
            self._end()
        self._link.transmit()

    def _end(self) -> None:
        if self._writable is not None:
            self._loop.unwatch(self._writable)
            os.close(self._writable)
            self._writable = None


class AttachedExecution(Execution):
    _input: StreamInput | None = None
    _has_begun = False
    _suspended = False
    _is_ending = False  # its processes are gone, and its last output is on its way
    _is_lost = False  # the client is no longer waited for

    def start(self) -> None:
        self._or_fail(self._call_client)

    def _call_client(self) -> None:
        client, loop = self.program.client, self.loop
        assert client is not None
        self._channel = channel = StreamChannel(Address(client.token, self.run, self.serial))
        self._link = link = ClientLink(
            loop, client, channel, self.launch.account, self._on_client_packet, self._on_gone
        )
        self._stream_output = StreamOutput(loop, self.launch, channel, link, client.merged)
        if client.stdin and self.run.node == 0:
            self._input = StreamInput(loop, self.launch, channel.open("stdin"), link)
            self.launch.streams = (self._input.descriptor, None, None)

    def open_output(self) -> RankOutput:
        return self._stream_output

    def signal(self, number: int, tree: bool, seconds: float) -> None:
        if self._has_begun:
            super().signal(number, tree, seconds)
        else:
            self.kill()

    def suspend(self, suspended: bool) -> None:
        self._suspended = suspended
        super().suspend(suspended)

    def kill(self) -> None:
        self.loop.after(LAST_OUTPUT_SECONDS, self._on_gone)
        if self._has_begun:
            super().kill()
        else:
            self.finish(ProcessResult(stopped="kill"))

    def _on_client_packet(self) -> None:
        if self._is_ending:
            self._end_if_delivered()
        elif not self._has_begun and self.outcome is None:
            self._begin()

    def _begin(self) -> None:
        self._has_begun = True
        self._or_fail(self._begin_processes)
        if self._suspended:
            self.suspend(True)

    def _on_gone(self) -> None:
        self._is_lost = True
        self.fail(CLIENT_GONE)
        if self._is_ending:
            self._end_if_delivered()

    def _report_end(self) -> None:
        self._stream_output.close()
        if self._input is not None:
            self._input.close()
        self._is_ending = True
        self._end_if_delivered()

    def _end_if_delivered(self) -> None:
        assert self.outcome is not None
        if not self._channel.is_delivered:
            if not self._is_lost:
                return
            if not self.outcome.stopped:
                self.outcome = ProcessResult(fault=CLIENT_GONE)
        self._is_ending = False
        self._link.close()
        super()._report_end()
