"""Joins this process's standard streams to a job's, over all its ranks and attempts."""

import contextlib
import errno
import os
from typing import TYPE_CHECKING, Self

from minipool.client.pool import Pool
from minipool.client.streams.client import StreamClient
from minipool.client.streams.input import MAX_REPLAY_BYTES, Input
from minipool.client.streams.output import Output
from minipool.errors import MinipoolError
from minipool.protocol.ids import JobId, RunId
from minipool.transfer.streams.channel import WINDOW, Stream, StreamChannel
from minipool.transfer.streams.packets import Address

if TYPE_CHECKING:
    from minipool.client.streams.terminal import Terminal

GANG_WINDOW = 2 * WINDOW  # shared by the ranks
FAREWELL_SECONDS = 1.0  # for the last output, when this process is being stopped
TERMINAL_EVICTED = "The job was evicted. One that has a terminal does not start again."


def own_input(even_a_terminal: bool = False) -> int | None:
    """The stdin to pass to the job, if any.

    Reading a terminal would stop `run &`, and nohup leaves a /dev/null that cannot be read.
    """
    is_null = os.path.samestat(os.fstat(0), os.stat(os.devnull))
    return None if is_null or (os.isatty(0) and not even_a_terminal) else 0


def fill_closed_streams() -> None:
    """Opens any closed standard stream, or a socket would get its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


class Stdio:
    """Enter it, and submit a job with its `attributes`. `check` it while waiting, then `finish`."""

    def __init__(
        self,
        pool: Pool,
        stdin: int | None,
        ranks: int | None,
        terminal: bool = False,
        outputs: tuple[int, int] = (1, 2),
    ) -> None:
        """With `terminal`, the job has one, and this process's is raw while they are joined."""
        self._pool = pool
        self._client = client = StreamClient(pool.session, self._accept)
        self._input = None if stdin is None else Input(stdin, client)
        self._window = min(WINDOW, GANG_WINDOW // (ranks or 1))
        by_lines, together = (ranks or 1) > 1, terminal or os.path.sameopenfile(*outputs)
        self._stdout = Output(outputs[0], client, by_lines)
        self._stderr = self._stdout if together else Output(outputs[1], client, by_lines)
        # One pipe for both keeps their order. A rank's stderr is needed apart, to explain failures.
        self._names = ["stdout"] if together and ranks is None else ["stdout", "stderr"]
        self._names += ["stdin"] if self._input else []
        self._terminal: Terminal | None = None
        if terminal:
            from minipool.client.streams import terminal as terminals

            self._terminal = terminals.Terminal(client)
            self._names.append("window")
        self._attempt = 0
        self._failure: str | None = None

    def __enter__(self) -> Self:
        self._client.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal is not None:
            self._terminal.ignore_changes()
        self._client.close()
        self._finish_outputs(FAREWELL_SECONDS)
        self._release_terminal()

    @property
    def attributes(self) -> dict[str, object]:
        return self._client.attributes | {"ClientStreams": ",".join(self._names)}

    @property
    def is_cut_short(self) -> bool:
        """Whether output was dropped because its reader had gone, as in `| head`."""
        return bool(self._stdout.error or self._stderr.error)

    @property
    def has_started(self) -> bool:
        return self._attempt > 0

    def check(self) -> None:
        """Raises if the job cannot go on."""
        if self._client.failure is not None:
            raise self._client.failure
        if self._failure is not None:
            raise MinipoolError(self._failure)
        if self._input and self._input.error:
            raise MinipoolError(f"Cannot read the job's input: {self._input.error.strerror}")
        for name, output in (("output", self._stdout), ("error", self._stderr)):
            if output.error and output.error.errno != errno.EPIPE:
                raise MinipoolError(f"Cannot write to standard {name}: {output.error.strerror}")

    def finish(self) -> None:
        """Writes the rest. A job does not end until all of its output has arrived here."""
        self._finish_outputs(None)
        self._release_terminal()
        self.check()

    def _release_terminal(self) -> None:
        if self._terminal is not None:
            self._terminal.close()

    def _finish_outputs(self, timeout: float | None) -> None:
        for output in {self._stdout, self._stderr}:
            output.finish(timeout)

    def _accept(self, address: Address) -> StreamChannel | None:
        run = address.run
        if run.attempt > self._attempt:
            self._begin_attempt(run)
        if run.attempt != self._attempt:  # an earlier one, or one that cannot be given its input
            return None
        channel = StreamChannel(address, self._window)
        self._connect(channel, has_input=run.node == 0)
        return channel

    def _connect(self, channel: StreamChannel, has_input: bool) -> None:
        channel.on_stream = self._on_stream
        if self._terminal is not None:
            self._terminal.connect(channel.open("window"))
        if self._input and has_input:
            self._input.feed(channel.open("stdin"))
        elif self._terminal is not None:
            channel.open("stdin").write(b"")

    def _on_stream(self, stream: Stream) -> None:
        (self._stderr if stream.name.startswith("stderr") else self._stdout).add(stream)

    def _begin_attempt(self, run: RunId) -> None:
        job = JobId(run.cluster, run.proc)
        if self._attempt and self._terminal is not None:
            self._failure = TERMINAL_EVICTED
            return
        if self._input and not self._input.can_repeat:
            self._failure = (
                f"Job {job} was evicted, and cannot start again: it had been sent more than the "
                f"{MAX_REPLAY_BYTES >> 20} MB of piped input that are kept. "
                "Put the input in a file, and use < FILE."
            )
            return
        if self._attempt:
            self._client.drop_channels()
            self._stdout.end_lines()
            self._stderr.end_lines()
            self._stderr.say(lambda: self._restart_notice(job))
        self._attempt = run.attempt

    def _restart_notice(self, job: JobId) -> str:
        notice = f"minipool: job {job} was evicted. It starts again, and so does its output."
        with contextlib.suppress(MinipoolError):
            notice += f" {self._pool.ads(job)[0].get('VacateReason', '')}"
        return notice.rstrip()
