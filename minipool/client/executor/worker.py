"""The client's end of one attempt of a worker's job. It lives in the stream client's thread."""

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from minipool.client.executor.call import Call
from minipool.client.executor.pickling import Function, Pickled, Snapshot
from minipool.client.executor.process import Process
from minipool.client.executor.surroundings import Surroundings
from minipool.client.file_systems import is_one_host
from minipool.executor import parts
from minipool.executor.messages import MAX_TICKETS, PIECE, TICKET, ToRunner, ToSupervisor, pack
from minipool.protocol.ids import JobId
from minipool.transfer.streams.channel import Stream, StreamChannel, cost
from minipool.transfer.streams.packets import Address

if TYPE_CHECKING:
    from minipool.client.executor.dispatcher import Dispatcher

# Short calls are queued at a worker, up to this much work, so that it need not wait for the next.
QUEUED_SECONDS = 0.02
QUEUED_BYTES = 1024 * 1024
# A worker serves for four times as long as it took to start, up to this, before it heeds a recall.
MAX_RECALL_DELAY_SECONDS = 3.0


class Worker:
    def __init__(self, dispatcher: "Dispatcher", job: JobId, attempt: int, start: Surroundings):
        """`start` are the surroundings that its job was submitted in."""
        self.job, self.job_id, self.attempt = job, str(job), attempt
        self.channels: dict[Address, StreamChannel] = {}
        self.calls: deque[Call] = deque()  # in order; the first is running
        self.is_ready = False  # its initializer has returned
        self.is_closed = False  # it is given no more calls
        self.is_dismissed = False
        self.is_recalled = False
        self.is_giving_back = False
        self.has_cancelled = False  # some of its calls may be
        self.was_ready = False
        self.last_used = self._created = time.monotonic()
        self._worthwhile_at = math.inf
        self._dispatcher, self._options, self._start = dispatcher, dispatcher.options, start
        self._is_away = not is_one_host(dispatcher.session)  # it may lack this host's files
        self.regions = dispatcher.outbox.reserve(self._options.ranks or 1)
        self.is_gang = self._options.ranks is not None
        self._processes: dict[tuple[Address, str], Process] = {}
        self._stdin: Stream | None = None
        self._unsent: deque[Iterator[bytes]] = deque()
        self._tickets, self._data = bytearray(), bytearray()  # of the next FEED
        self._serial = 0
        self._seconds = QUEUED_SECONDS  # that its calls have lately taken
        self._results: dict[int, object] = {}  # of the running call, by rank
        self._has_failed = self._is_set_up = False
        self.forget_runner()

    @property
    def last_errors(self) -> str:
        tails = (process.last_errors for process in self._processes.values())
        return max(tails, key=len, default=b"").decode(errors="replace")

    @property
    def is_replaceable(self) -> bool:
        """One that has died in starting is not, until the cause is known."""
        return self.is_closed and (self.was_ready or self.is_dismissed)

    def add_channel(self, address: Address) -> StreamChannel:
        channel = self.channels[address] = StreamChannel(address)
        channel.on_stream = lambda stream: self._on_stream(address, stream)
        if address.run.node == 0:
            self._stdin = channel.open("stdin")
            self._stdin.on_room = self._pump
            self._pump()
        return channel

    @property
    def room(self) -> int:
        """How many more calls it should be given now."""
        if self.is_closed or self.is_recalled or self.is_giving_back or not self.is_ready:
            return 0
        is_simple = not (self.is_gang or (self.calls and self.calls[0].deaths))
        depth = min(MAX_TICKETS, QUEUED_SECONDS / self._seconds) if is_simple else 1
        return int(min(max(depth, 1), self._calls_left)) - len(self.calls)

    def take(self, waiting: deque[Call], count: int) -> None:
        """Sends it up to `count` of the calls. A large one goes only to a worker that is free."""
        calls = self.calls
        while count and waiting:
            call = waiting[0]
            if call.cancelled():
                waiting.popleft()
                continue
            size = self._size(call)
            if calls and (call.deaths or size * (len(calls) + 1) > QUEUED_BYTES):
                break
            calls.append(waiting.popleft())
            self._add(call)
            count = 0 if call.deaths else count - 1
        if self._data:
            calls[0].has_begun = True
            self._feed()

    def ask_back(self) -> None:
        """Asks for the calls that wait behind its running one."""
        if len(self.calls) > 1 and not (self.is_giving_back or self.is_closed):
            self.is_giving_back = True
            self._send(pack(ToSupervisor.GIVE_BACK))

    def recall(self, is_due: bool) -> None:
        """Has it go after its running call, but not before it has been worth starting."""
        self.is_recalled = is_due and time.monotonic() > self._worthwhile_at

    def dismiss(self) -> None:
        """Has it exit. It must have no calls."""
        self.is_closed = self.is_dismissed = True
        self._send(b"")
        self._dispatcher.on_ending()

    def on_started(self) -> None:
        if not (self._is_set_up or self.is_closed):
            self._is_set_up = True
            self._data += pack(ToRunner.SETUP, self._dispatcher.outbox.address, self.regions[0])
            self._feed()

    def on_ready(self, rank: int, shares_memory: bool) -> None:
        if rank or self.is_closed:
            return
        self._shares_memory = shares_memory
        if (call := self._dispatcher.initializing_call()) is None:
            self._become_ready()
        else:
            self._calls_left += 1
            self.calls.append(call)
            self._add(call)
            self._feed()

    def on_result(self, rank: int, value: object, seconds: float) -> None:
        if self.is_gang:
            self._results[rank] = value
            if len(self._results) != self._options.ranks:
                return
            value = [self._results.pop(each) for each in range(len(self._results))]
        # One slow call is enough to stop the queueing.
        self._seconds = max(seconds / 2, 0.5 * self._seconds + 0.5 * seconds, 1e-9)
        self._settle(value, None)

    def on_error(self, error: BaseException) -> None:
        if self._has_failed:
            return
        if self.is_gang:  # its other ranks may wait for ever, or have left messages in flight
            self._has_failed = True
            self._dispatcher.stop(self, "a call has failed on one of its ranks")
        self._settle(None, error)

    def on_given_back(self, first: int) -> None:
        self.is_giving_back, self._seconds = False, max(self._seconds, QUEUED_SECONDS)
        while self.calls and self.calls[-1].serial >= first and self.is_ready:
            self._dispatcher.put_back(self.calls.pop())

    def on_ended(self, first: int) -> None:
        self.is_closed = True
        if not self.is_gang or first:  # other ranks than 0 have had no tickets
            self.on_given_back(first)
        self._dispatcher.on_ending()

    def _on_stream(self, address: Address, stream: Stream) -> None:
        name, _, number = stream.name.partition(".")
        process = self._processes.get((address, number)) or Process(self, self._dispatcher.outbox)
        self._processes[address, number] = process
        read = process.on_stdout if name == "stdout" else process.on_stderr

        def on_chunk(chunk: bytes) -> None:
            stream.taken(cost(chunk))
            read(chunk)

        stream.on_chunk = on_chunk

    def _settle(self, value: object, error: BaseException | None) -> None:
        if not self.calls:
            return
        call = self.calls.popleft()
        self._calls_left -= 1
        if self.calls:
            self.calls[0].has_begun = True
        else:
            self.last_used = time.monotonic()
        if not self.is_ready:
            if error is None:
                self._become_ready()
            else:
                self._dispatcher.on_initializer_failed(error)
            return
        if not (self._calls_left or self.is_closed):
            self._renew()
        call.settle(value, error)

    def _become_ready(self) -> None:
        self.last_used = now = time.monotonic()
        if not self.was_ready:
            self._worthwhile_at = now + min(4 * (now - self._created), MAX_RECALL_DELAY_SECONDS)
        self.is_ready = self.was_ready = True

    def _renew(self) -> None:
        if self.is_gang or self.is_recalled:  # MPI can be started only once in a job
            self.dismiss()
        else:
            self._send(pack(ToSupervisor.RENEW))
            self.forget_runner()

    def forget_runner(self) -> None:
        self.is_ready = self._shares_memory = False
        self._is_set_up = False
        self._calls_left: float = self._options.max_tasks_per_child or math.inf
        self._function: Function | None = None
        self._surroundings: Surroundings | None = None

    def _size(self, call: Call) -> int:
        """About how many bytes the call adds to the stream."""
        sent = call.arguments + (() if call.function == self._function else call.function.pickled)
        return len(sent[0]) if len(sent) == 1 and type(sent[0]) is bytes else _total_size(sent)

    def _add(self, call: Call) -> None:
        call.job_id, call.serial = self.job_id, self._serial
        self._serial += 1
        self._tickets += TICKET.pack(call.serial)
        if call.surroundings is not self._surroundings:
            old, self._surroundings = self._surroundings, call.surroundings
            change = call.surroundings.change_from(old or self._start, old is None, self._is_away)
            self._data += pack(ToRunner.CHANGE, change)
        if call.function != self._function:
            self._function = call.function
            sent = self._parts(call.function.pickled)
            self._data += pack(ToRunner.FUNCTION, sent, call.function.is_reusable)
        sent = self._parts(call.arguments)
        self._data += pack(ToRunner.CALL, call.serial, sent)

    def _parts(self, pickled: Pickled) -> list[parts.Part]:
        """The parts for a message. Any pieces are sent now."""
        sent: list[parts.Part] = []
        for index, part in enumerate(pickled):
            if isinstance(part, bytes):
                sent.append(part)
            elif self._shares_memory and part.descriptor is not None:
                sent.append((part.descriptor, part.size))
            else:
                self._feed()
                self._unsent.append(_in_pieces(index, part))
                sent.append(None)
        return sent

    def _feed(self) -> None:
        self._send(pack(ToSupervisor.FEED, self._tickets, self._data))
        self._tickets, self._data = bytearray(), bytearray()

    def _send(self, message: bytes) -> None:
        starts = range(0, len(message) or 1, parts.LARGE_BYTES)
        self._unsent.append(message[start : start + parts.LARGE_BYTES] for start in starts)
        self._pump()

    def _pump(self) -> None:
        while self._unsent and self._stdin and self._stdin.has_room:
            if (chunk := next(self._unsent[0], None)) is None:
                self._unsent.popleft()
            else:
                self._stdin.write(chunk)


def _in_pieces(index: int, snapshot: Snapshot) -> Iterator[bytes]:
    for piece in parts.in_pieces(index, snapshot.view()):
        yield pack(ToSupervisor.FEED, b"", pack(PIECE, *piece))


def _total_size(pickled: Pickled) -> int:
    return sum(len(part) if isinstance(part, bytes) else QUEUED_BYTES for part in pickled)
