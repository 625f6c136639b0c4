"""A spawn whose standard streams are pipes to a client that waits for it, as `minipool run` does.

It starts only once the client has answered, and ends only once the client has all of its output.
So a job that has exited has lost no byte, and one whose client has gone is never started.
"""

from msgspec.structs import replace

from minipool.daemons.starter.client_streams import ClientStreams
from minipool.daemons.starter.execution import Execution, ProcessResult
from minipool.daemons.starter.gang.rank_output import RankOutput
from minipool.protocol.codes import CLIENT_GONE_REASON, Hold
from minipool.protocol.execution import Fault
from minipool.transfer.streams.packets import Address

LAST_OUTPUT_SECONDS = 5.0  # how long a run that must stop waits for its client to take the rest
CLIENT_GONE = Fault(Hold.CLIENT_GONE, 0, CLIENT_GONE_REASON)


class AttachedExecution(Execution):
    _streams: ClientStreams | None = None
    _has_begun = False
    _suspended = False
    _is_ending = False  # its processes are gone, and its last output is on its way
    _is_lost = False  # the client is no longer waited for

    def start(self) -> None:
        self._or_fail(self._call_client)

    def _call_client(self) -> None:
        client = self.program.client
        assert client is not None
        client = replace(client, stdin=False) if self.run.node else client
        address = Address(client.token, self.run, self.serial)
        self._streams = streams = ClientStreams(
            self.loop, client, address, self.launch, self._on_client_packet, self._on_gone
        )
        if streams.stdin is not None:
            self.launch.streams = (streams.stdin, None, None)
        self.launch.terminal = streams.is_terminal

    def open_output(self) -> RankOutput:
        assert self._streams is not None
        return self._streams.output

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
        elif (
            not self._has_begun
            and self.outcome is None
            and self._streams
            and self._streams.is_ready
        ):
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
        if self._streams is None:  # it had no descriptors to spare
            super()._report_end()
            return
        self._streams.finish()
        self._is_ending = True
        self._end_if_delivered()

    def _end_if_delivered(self) -> None:
        assert self.outcome is not None and self._streams is not None
        if not self._streams.channel.is_delivered:
            if not self._is_lost:
                return
            if not self.outcome.stopped:
                self.outcome = ProcessResult(fault=CLIENT_GONE)
        self._is_ending = False
        self._streams.link.close()
        super()._report_end()
