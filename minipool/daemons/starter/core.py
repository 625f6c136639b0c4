"""The starter's bookkeeping: runs, leases, memos, and the reports kept for the next startd.

No I/O. A driver calls `advance`, then any of `attach`, `detach`, `on_message` and `on_report`,
then `take_messages`, and wakes again by `deadline`. Processes and files are behind `ProcessHost`.
"""

import math
from typing import Protocol

from msgspec import Struct

from minipool.protocol import starter as wire
from minipool.protocol.execution import Fault, Relay, Usage
from minipool.protocol.ids import RunId
from minipool.protocol.message import Answer, Message, Synced

IDLE_EXIT_SECONDS = 30.0
# Long after its lease, no schedd wants a result any more.
UNCLAIMED_RESULT_SECONDS = 24 * 3600.0
NOT_RUNNING = "The job's program is not running on that node at present."

Report = wire.Spawned | wire.Measured | wire.Ended | wire.FromJob | wire.Dumped
Probed = wire.CriuProbed | wire.LimitsProbed
ProgramOrder = wire.Dump | wire.Signal | wire.Suspend | wire.ToJob


class ProcessHost(Protocol):
    """Runs the processes. It answers through `StarterCore.on_report`, during a call or later.

    `command` and `kill` come only between `spawn` and its `Ended`.
    """

    def prepare(self, run: RunId, setup: wire.Setup) -> Fault | None: ...

    def spawn(self, run: RunId, serial: int, program: wire.Program) -> None: ...

    def command(self, order: ProgramOrder) -> None: ...

    def ask(self, question: wire.RunQuestion) -> None:
        """Like a `command`, but it reports an `Answer`."""

    def renew(self, run: RunId, until: float) -> None:
        """Extends the lease of `prepare`, which the host enforces if the core gets no turn."""

    def kill(self, run: RunId) -> None:
        """Kills it. Its `Ended` has `stopped` "kill", unless it had already ended."""

    def discard(self, run: RunId) -> None:
        """Removes what a successful `prepare` made."""

    def relay(self, message: Relay) -> None: ...

    def probe_criu(self, command: str) -> None: ...

    def probe_limits(self) -> None: ...


class StarterRun(Struct):
    memo: bytes
    lease: float
    expired: bool
    fault: Fault | None = None  # why it has no directory
    serial: int = 0
    alive: bool = False  # between a spawn and its end
    forgotten: bool = False  # kept only until its processes are gone
    reports: dict[type | str, Message] = {}  # by kind or job topic, oldest first

    def usage(self) -> Usage:
        for report in reversed(self.reports.values()):
            if isinstance(report, wire.Measured | wire.Ended):
                return report.usage
        return Usage()


class StarterCore:
    def __init__(self, host: ProcessHost, pid: int, now: float) -> None:
        self.runs: dict[RunId, StarterRun] = {}
        self.attached = False
        self._host = host
        self._pid = pid
        self._now = now
        self._outbox: list[Message] = []
        self._quitting = False
        self._next_expiry = math.inf  # never later than the earliest lease
        self._quit_at = now + IDLE_EXIT_SECONDS

    @property
    def finished(self) -> bool:
        return self._quitting and not self.runs

    def deadline(self) -> float:
        return min(self._next_expiry, self._quit_at)

    def advance(self, now: float) -> None:
        """Ends leases, so that a late renewal finds them ended."""
        self._now = now
        if now >= self._next_expiry:
            for name, run in list(self.runs.items()):
                if not run.expired and run.lease <= now:
                    run.expired = True
                    self._kill(name, run)
            leases = (run.lease for run in self.runs.values() if not run.expired)
            self._next_expiry = min(leases, default=math.inf)
        if now >= self._quit_at:
            self.quit()

    def attach(self) -> None:
        self.attached = True
        self._quit_at = math.inf
        self._outbox = [wire.Attached(self._pid, [(n, run.memo) for n, run in self.runs.items()])]
        for run in self.runs.values():
            run.forgotten = self._quitting  # the new startd must hear of a dying run's end
            self._outbox += run.reports.values()
        self._outbox.append(Synced())

    def detach(self) -> None:
        self.attached = False
        wanted = [run.lease + UNCLAIMED_RESULT_SECONDS for run in self.runs.values()]
        self._quit_at = max([self._now + IDLE_EXIT_SECONDS, *wanted])

    def quit(self) -> None:
        self._quitting = True
        self._quit_at = math.inf
        for name, run in list(self.runs.items()):
            self._forget(name, run)

    def take_messages(self) -> list[Message]:
        messages, self._outbox = self._outbox, []
        return messages if self.attached else []

    def on_message(self, message: wire.ToStarter) -> None:
        if self._quitting:
            return
        match message:
            case wire.Spawn():
                self._spawn(message)
            case wire.Forget(name):
                if run := self.runs.get(name):
                    self._forget(name, run)
            case wire.Prepare(name, setup):
                if name not in self.runs:
                    self._prepare(name, setup)
            case wire.Renew(leases):
                for name, until in leases:
                    if (run := self.runs.get(name)) and not run.expired and until > run.lease:
                        run.lease = until
                        if run.fault is None:
                            self._host.renew(name, until)
            case Relay():
                self._host.relay(message)
            case wire.ProbeCriu(command, limits):
                if limits:
                    self._host.probe_limits()
                self._host.probe_criu(command)
            case wire.Quit():
                self.quit()
            case _ if isinstance(message, wire.RunQuestion):
                if (run := self.runs.get(message.run)) and run.alive:
                    self._host.ask(message)
                else:
                    self._outbox.append(Answer(message.question, error=NOT_RUNNING))
            case _:
                if run := self.runs.get(message.run):
                    self._command(run, message)

    def on_report(self, report: Report | Relay | Probed | Answer) -> None:
        if isinstance(report, Relay | Probed | Answer):
            self._outbox.append(report)
            return
        run = self.runs[report.run]
        if type(report) is wire.Ended:
            run.alive = False
            if run.forgotten:
                self._forget(report.run, run)
            elif run.expired and report.stopped == "kill":
                report.stopped = "lease"
        if not run.forgotten:
            self._keep(run, report)

    def validate(self) -> None:
        for run in self.runs.values():
            assert run.expired or run.lease >= self._next_expiry
            assert run.alive or not run.forgotten
            assert not (run.alive and (run.fault or wire.Ended in run.reports))

    def _keep(self, run: StarterRun, report: Message) -> None:
        kind = report.topic if type(report) is wire.FromJob else type(report)
        run.reports.pop(kind, None)
        run.reports[kind] = report
        self._outbox.append(report)

    def _create(self, name: RunId, setup: wire.Setup) -> StarterRun:
        lease = setup.lease_until
        run = self.runs[name] = StarterRun(setup.memo, lease, expired=lease <= self._now)
        self._next_expiry = min(self._next_expiry, lease)
        run.fault = self._host.prepare(name, setup)
        return run

    def _prepare(self, name: RunId, setup: wire.Setup) -> None:
        run = self._create(name, setup)
        if run.fault or run.expired:
            self._end_unstarted(name, run)
        else:
            self._keep(run, wire.Prepared(name))

    def _spawn(self, message: wire.Spawn) -> None:
        name = message.run
        run = self.runs.get(name)
        if run is None:
            if message.setup is None:
                return
            run = self._create(name, message.setup)
        if run.alive or message.serial <= run.serial:
            return
        run.serial = message.serial
        if run.fault or run.expired:
            self._end_unstarted(name, run)
            return
        if run.reports:
            kept = (wire.Prepared, wire.Measured)
            run.reports = {kind: report for kind, report in run.reports.items() if kind in kept}
        run.alive = True
        self._host.spawn(name, run.serial, message.program)

    def _command(self, run: StarterRun, order: wire.SetMemo | wire.Kill | ProgramOrder) -> None:
        if isinstance(order, wire.SetMemo):
            run.memo = order.memo
        elif isinstance(order, wire.Kill):
            self._kill(order.run, run)
        elif run.alive:
            self._host.command(order)
        elif isinstance(order, wire.Dump):
            self._keep(run, wire.Dumped(order.run, order.directory, "the program is not running"))

    def _kill(self, name: RunId, run: StarterRun) -> None:
        if run.alive:
            self._host.kill(name)
        elif wire.Ended not in run.reports:
            self._end_unstarted(name, run)

    def _end_unstarted(self, name: RunId, run: StarterRun) -> None:
        ended = wire.Ended(name, run.serial, None, run.usage(), run.fault)
        if run.fault is None:
            ended.stopped = "lease" if run.expired else "kill"
        self._keep(run, ended)

    def _forget(self, name: RunId, run: StarterRun) -> None:
        if run.alive:
            run.forgotten = True
            self._host.kill(name)
            return
        del self.runs[name]
        if run.fault is None:
            self._host.discard(name)
