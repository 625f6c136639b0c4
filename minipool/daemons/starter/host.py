"""The real `Host` under the starter's core: directories, processes and their measurement."""

import os
import shutil
import signal
from collections.abc import Callable, Iterator
from typing import Any

from minipool.daemons.starter.attached import AttachedExecution
from minipool.daemons.starter.container.images import ImageCache
from minipool.daemons.starter.container.opening import Container
from minipool.daemons.starter.core import ProgramOrder
from minipool.daemons.starter.criu.dumpable import DumpableExecution, Probe
from minipool.daemons.starter.execution import Execution, PreparedRun
from minipool.daemons.starter.gang.member import GangMember
from minipool.daemons.starter.gang.stuck_spawn import SpawnWatch
from minipool.daemons.starter.job_server import JobServer
from minipool.daemons.starter.loop import Loop
from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.directories import Directories, disk_usage
from minipool.daemons.starter.process.isolation import changes_of
from minipool.daemons.starter.process.tracker import ProcessTracker
from minipool.daemons.starter.sessions import open_session
from minipool.daemons.starter.stacks.inspection import inspect
from minipool.errors import MinipoolError
from minipool.mpi.gang_links import GangLinks
from minipool.protocol import starter as wire
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Fault, InspectRun, Relay, Usage
from minipool.protocol.ids import RunId
from minipool.protocol.message import Answer

MEASURE_SECONDS = 1.0
MIN_MEASURED_AGE_SECONDS = 0.25
DISK_SECONDS = 3.0
DISK_STEP_SECONDS = 0.02  # the pause between two steps through a large scratch directory


class RealHost:
    report: Callable[[Any], None]  # the core's `on_report`

    def __init__(self, loop: Loop, node_directory: str, starter_id: int) -> None:
        self.tracker = ProcessTracker(loop, starter_id)
        self.directories = Directories(node_directory, self.tracker)
        self.images = ImageCache(f"{node_directory}/images", self.directories.throw_away)
        self.job_server = JobServer(loop, f"{node_directory}/jobs.sock")
        self.gang_links = GangLinks(loop.timers, lambda message: self.report(message))
        self._loop = loop
        self._prepared: dict[RunId, PreparedRun] = {}
        self._executions: dict[RunId, Execution] = {}
        self._measuring = False
        self._spawn_watch = SpawnWatch()
        self._disk_watched: set[Execution] = set()

    def prepare(self, run: RunId, setup: wire.Setup) -> Fault | None:
        isolation = setup.isolation = changes_of(setup.isolation)
        try:
            paths = self.directories.make(run, setup)
            self._prepared[run] = PreparedRun(paths, isolation, Usage(), setup.lease_until)
        except OSError as error:
            reason = f"Cannot make the job's scratch directory on this machine: {error}"
            return Fault(Hold.CANNOT_START, error.errno or 0, reason)
        return None

    def spawn(self, run: RunId, serial: int, program: wire.Program) -> None:
        prepared, variables = self._prepared[run], program.environment
        for own in (prepared.paths.scratch, prepared.paths.directory):
            if names := [n for n in ("TMPDIR", "TMP", "TEMP") if variables.get(n) == own]:
                variables.update(dict.fromkeys(names, self.directories.shortcut.to(own)))
        if program.transferred and os.path.islink(program.executable):
            program.executable = program.argv[0] = os.readlink(program.executable)
        prepared.in_gang = program.gang is not None
        kind = Execution
        if type(program.kind) is wire.UnderCriu:
            kind = DumpableExecution
        elif program.client is not None:
            kind = AttachedExecution
        execution = self._executions[run] = kind(self, run, serial, program, prepared)
        if not self._measuring:
            self._measuring = True
            self._loop.after(MEASURE_SECONDS / 2, self._measure)
        execution.start()

    def command(self, order: ProgramOrder) -> None:
        execution = self._executions[order.run]
        match order:
            case wire.Signal() if execution.awaits_container:
                if order.stops:
                    execution.kill()
            case wire.Signal():
                execution.signal(order.number, order.tree, order.seconds)
            case wire.Suspend():
                execution.suspend(order.suspended)
                for session in execution.sessions.values():
                    session.tree.signal(signal.SIGSTOP if order.suspended else signal.SIGCONT)
            case wire.ToJob():
                execution.tell_job(order.topic, order.payload)
            case wire.Dump():
                execution.dump(order.directory, order.stop)

    def ask(self, question: wire.RunQuestion) -> None:
        execution = self._executions[question.run]
        try:
            match question:
                case wire.StartSession():
                    open_session(execution, question)
                    self.report(question.answer(None))
                case InspectRun():
                    inspect(execution, question, self.report)
        except (MinipoolError, OSError, ValueError) as error:
            self.report(Answer(question.question, error=str(error)))

    def renew(self, run: RunId, until: float) -> None:
        self._prepared[run].lease_until = until
        if execution := self._executions.get(run):
            for tree in (execution.tree, *execution.tree.guests):
                tree.renew(until)

    def kill(self, run: RunId) -> None:
        self._executions[run].kill()

    def discard(self, run: RunId) -> None:
        prepared = self._prepared.pop(run)
        reusable = prepared.isolation.account is None and not prepared.in_gang
        self.directories.discard(prepared.paths, reusable)

    def relay(self, message: Relay) -> None:
        self.gang_links.receive(message)

    def probe_criu(self, command: str) -> None:
        if not system.LINUX:
            self.report(wire.CriuProbed("CRIU runs only on Linux"))
        elif (path := shutil.which(command)) is None:
            advice = "Install CRIU, or give its path in the CRIU setting"
            self.report(wire.CriuProbed(f"there is no program {command} on this machine. {advice}"))
        else:
            Probe(self.tracker, path, self.report)

    def probe_limits(self) -> None:
        self.tracker.shepherds.cgroups.on_probed = self.report
        self.tracker.shepherds.cgroups.probe()

    def join_gang(self, execution: Execution) -> GangMember:
        return GangMember(execution)

    def new_container(self, execution: Execution, wanted: wire.Container) -> Container:
        return Container(execution, wanted, self.images)

    def on_ended(self, ended: wire.Ended) -> None:
        del self._executions[ended.run]
        self.report(ended)

    def _measure(self) -> None:
        self._measuring = bool(self._executions)
        if not self._measuring:
            return
        self._loop.after(MEASURE_SECONDS, self._measure)
        born_by = self._loop.timers.now - MIN_MEASURED_AGE_SECONDS
        due = [e for e in self._executions.values() if e.tree.created <= born_by and not e.outcome]
        if not due:
            return
        members = self.tracker.scan(execution.tree for execution in due)
        for execution in due:
            tree = execution.tree
            tree.measure(members[tree])
            if execution not in self._disk_watched:
                self._disk_watched.add(execution)
                self._watch_disk(execution, disk_usage(execution.prepared.paths.scratch), 0)
            self.report(wire.Measured(execution.run, execution.usage()))
            self._spawn_watch.look(execution, members[tree])
            execution.check_memory()
            for session in list(execution.sessions.values()):
                session.measure()

    def _watch_disk(self, execution: Execution, walk: Iterator[int], steps: int) -> None:
        kilobytes = None if execution.outcome else next(walk, None)
        if kilobytes is None:
            rest = DISK_SECONDS + 4 * steps * DISK_STEP_SECONDS
            self._loop.after(rest, lambda: self._disk_watched.remove(execution))
        else:
            usage = execution.prepared.usage
            usage.disk_kb = max(usage.disk_kb, kilobytes)
            self._loop.after(
                DISK_STEP_SECONDS, lambda: self._watch_disk(execution, walk, steps + 1)
            )
