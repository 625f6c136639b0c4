"""One spawn of one run, from its first process to the report that all of them are gone.

Every launch takes the same four steps, whether it is plain or under CRIU:
1. Prepare: `Execution` gets a process tree, with a cgroup and a shepherd, and any container.
2. Enter: the run's `Isolation` is put in force (process/isolation.py).
3. Execute: the process becomes the job's program.
4. Clean up: `finish` kills what is left, gives the shepherd back, and reports the end.
"""

import os
import signal
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from minipool.daemons.starter.core import Report
from minipool.daemons.starter.gang.rank_output import FileOutput, RankOutput
from minipool.daemons.starter.job_server import JobConnection, JobServer
from minipool.daemons.starter.loop import log
from minipool.daemons.starter.process import system
from minipool.daemons.starter.process.directories import disk_usage
from minipool.daemons.starter.process.soft_signal import SoftSignal
from minipool.daemons.starter.process.spawn import CannotStart, Launch, closing_descriptors
from minipool.daemons.starter.process.tracker import ProcessTracker
from minipool.daemons.starter.process.tree import FILTER_SECONDS
from minipool.mpi.gang_links import GangLinks
from minipool.protocol import starter as wire
from minipool.protocol.codes import Hold
from minipool.protocol.execution import Exit, Fault, Usage
from minipool.protocol.ids import RunId
from minipool.protocol.isolation import Isolation
from minipool.system.cores import Binding
from minipool.system.job_client import KEY_VARIABLE, LAUNCH_TOPIC, SOCKET_VARIABLE, within_limits

if TYPE_CHECKING:
    from minipool.daemons.starter.container.opening import Container
    from minipool.daemons.starter.gang.member import GangMember
    from minipool.daemons.starter.sessions import Session

# How long an ended spawn waits for the last messages on its job channel.
DRAIN_SECONDS = 0.002
DRAIN_ROUNDS = 5
SESSIONS_POLL_SECONDS = 0.02
KILL_PATIENCE_SECONDS = 1.0  # for a start that is under way


class PreparedRun(Struct):
    """What a run keeps from one spawn to the next."""

    paths: wire.RunPaths
    isolation: Isolation
    usage: Usage  # of the spawns that have ended, and the disk's peak so far
    lease_until: float
    spawned: bool = False
    in_gang: bool = False  # other nodes' ranks may outlive it in its sandbox


class Services(Protocol):
    """What all executions share."""

    tracker: ProcessTracker
    job_server: JobServer
    report: Callable[[Report], None]
    gang_links: GangLinks

    def join_gang(self, execution: "Execution") -> "GangMember": ...

    def new_container(self, execution: "Execution", wanted: wire.Container) -> "Container": ...

    def on_ended(self, ended: wire.Ended) -> None: ...


class ProcessResult(NamedTuple):
    exit: Exit | None = None
    fault: Fault | None = None
    stopped: Literal["kill", "lease", "memory"] | None = None
    bad_image: str | None = None


KILLED = ProcessResult(Exit(None, int(signal.SIGKILL)), stopped="kill")
OUT_OF_MEMORY = KILLED._replace(stopped="memory")


def exit_of(code: int) -> Exit:
    """The `Exit` for an exit code, or for minus a signal."""
    return Exit(code) if code >= 0 else Exit(None, -code)


class Execution:
    serial_output: RankOutput | None = None  # of a job that is no gang
    past_sessions: tuple[bytes, ...] = ()  # their tokens
    _container: "Container | None" = None

    def __init__(
        self,
        services: Services,
        run: RunId,
        serial: int,
        program: wire.Program,
        prepared: PreparedRun,
    ) -> None:
        self.services = services
        self.run = run
        self.serial = serial
        self.program = program
        self.prepared = prepared
        self.loop = services.tracker.loop
        self.tree = services.tracker.track(prepared.isolation)
        self.tree.on_lost = self._on_lost
        self.connections: list[JobConnection] = []
        self.outcome: ProcessResult | None = None  # set once its processes are being killed
        self.pid = 0
        self.sessions: dict[bytes, Session] = {}  # by token
        self._member: GangMember | None = None
        self._files: FileOutput | None = None
        self._signals: tuple[int, ...] = ()
        self._signal_seconds = wire.SAVING_SECONDS
        self._signalled: dict[int, SoftSignal] = {}  # by pid
        self._notes: dict[str, bytes] = {}
        self._topics: set[str] = set()
        self._deferred: list[Callable[[], None]] = []  # orders that came before its pid
        self._key = f"{self.tree.tag}-{os.urandom(12).hex()}"
        services.job_server.listeners[self._key] = self
        program.environment[SOCKET_VARIABLE] = services.job_server.path
        program.environment[KEY_VARIABLE] = self._key
        isolation = prepared.isolation
        self._binding = Binding(isolation.cores) if isolation.cores else None
        if self._binding and self._binding.cpus:
            isolation = replace(isolation, cpus=self._binding.cpus)
        elif self._binding:
            log(f"Job {run} is not bound: fewer than its {isolation.cores} CPUs are free")
        self.launch = Launch(
            program.executable,
            program.argv,
            program.environment,
            program.directory,
            (program.stdin, program.stdout, program.stderr),
            program.append or prepared.spawned or program.gang is not None,
            isolation,
        )
        prepared.spawned = True

    @property
    def gang_member(self) -> "GangMember | None":
        return self._member

    @property
    def awaits_container(self) -> bool:
        """Whether it needs a container that is not open, so that nothing may start yet."""
        return self.program.container is not None and self.launch.container is None

    def start(self) -> None:
        self._or_fail(self._begin_processes)

    def open_output(self) -> RankOutput:
        """Where its processes' stdout and stderr go. Raises CannotStart."""
        self._files = FileOutput(self.loop, self.launch, self.program.gang, self.fail)
        return self._files

    def session_launch(self, launch: Launch) -> Launch:
        """What to start so that a session's `launch` runs where the job's processes do."""
        return launch

    def started(self, pid: int) -> None:
        self.pid = pid
        self.services.report(wire.Spawned(self.run, self.serial, pid))
        while self._deferred:
            self._deferred.pop(0)()

    def signal(self, number: int, tree: bool, seconds: float) -> None:
        if self._defers(lambda: self.signal(number, tree, seconds)):
            return
        if self.outcome is not None and seconds < FILTER_SECONDS:
            self.tree.stop_waiting()
        if self.outcome is not None or self._ended_by_itself():
            return
        if number not in self._signals:
            self._signals += (number,)
        if self._member is not None:
            self._member.expect_deaths(number)
        self._signal_seconds = seconds
        self._deliver(number, tree)

    def signal_each(self, pids: Iterable[int], number: int) -> None:
        """Signals processes that it spawned, and after each has ended those that it leaves."""
        tracker, code = self.services.tracker, self.program.checkpoint_exit_code
        for pid in list(pids):
            if pid not in self._signalled:
                self._signalled[pid] = SoftSignal(tracker, self.tree, pid, code, not self._member)
            self._signalled[pid].send(number, self._signal_seconds)

    def suspend(self, suspended: bool) -> None:
        if not self._defers(lambda: self.suspend(suspended)) and self.outcome is None:
            if suspended:
                for soft in self._signalled.values():
                    soft.leave_stopped()
                self.tree.stop()
            else:
                self.tree.signal(signal.SIGCONT)

    def kill(self) -> None:
        if self.awaits_container:
            self.finish(ProcessResult(stopped="kill"))
        elif self._defers(self.kill):
            self.loop.after(KILL_PATIENCE_SECONDS, lambda: self.finish(KILLED))
        elif self.outcome is not None:
            self.tree.stop_waiting()
        elif self._member is not None and self._member.result is not None:
            self.finish(ProcessResult(self._member.result))
        elif self.program.gang is None and self._has_exited_for_checkpoint():
            self.finish(ProcessResult(Exit(self.program.checkpoint_exit_code)))
        elif self._member is not None or not self._ended_by_itself():
            self.finish(KILLED)

    def dump(self, directory: str, stop: bool) -> None:
        self.services.report(wire.Dumped(self.run, directory, "it was not started under CRIU"))

    def exited(self, code: int) -> None:
        self.finish(ProcessResult(exit_of(code)))

    def fail(self, fault: Fault) -> None:
        self.finish(ProcessResult(fault=fault))

    def check_memory(self) -> None:
        """Ends it if the kernel has killed any of its processes, though the others go on."""
        for session in list(self.sessions.values()):
            session.check_memory()
        if self.tree.cgroup is not None and self.tree.cgroup.ran_out_of_memory():
            self.finish(OUT_OF_MEMORY)

    def finish(self, outcome: ProcessResult) -> None:
        """Ends the spawn: kills what is left, then reports. The first outcome stands."""
        if self.outcome is not None:
            return
        for session in list(self.sessions.values()):
            session.end_with_job()
        if self.tree.cgroup is not None and self.tree.cgroup.ran_out_of_memory():
            outcome, usage = outcome if outcome.stopped else OUT_OF_MEMORY, self.tree.usage
            usage.memory_kb = max(usage.memory_kb, self.launch.isolation.memory_limit_kb)
        self.outcome = outcome
        for soft in self._signalled.values():
            soft.cancel()
        if self._member is not None:
            self._member.close_helpers()
        if outcome.exit and not (outcome.stopped or outcome.exit.failure):
            self.tree.wind_up(self._drain_job_channel, self.launch.streams[0])
        else:
            self.tree.destroy(self._drain_job_channel)

    def usage(self) -> Usage:
        before, now = self.prepared.usage, self.tree.usage
        return Usage(
            before.user_seconds + now.user_seconds,
            before.system_seconds + now.system_seconds,
            max(before.memory_kb, now.memory_kb),
            before.disk_kb,
            memory_now_kb=min(now.memory_now_kb, now.memory_kb),  # which counts shared pages once
        )

    def tell_job(self, topic: str, payload: bytes) -> None:
        self._notes[topic] = payload
        for connection in list(self.connections):
            connection.send(topic, payload)

    def on_connect(self, connection: JobConnection) -> None:
        for topic, payload in self._notes.items():
            connection.send(topic, payload)

    def on_note(self, connection: JobConnection, topic: str, payload: bytes) -> None:
        if topic == LAUNCH_TOPIC:
            if self.outcome is None:
                self._join_gang().on_request(connection, payload)
            else:
                connection.close()
        elif within_limits(topic, payload) and (
            topic in self._topics or len(self._topics) < wire.MAX_JOB_TOPICS
        ):
            self._topics.add(topic)
            self.services.report(wire.FromJob(self.run, topic, payload))
        else:
            connection.close()

    def _or_fail(self, step: Callable[[], None]) -> None:
        """Takes a step of starting. Whatever goes wrong in it, the spawn must end."""
        try:
            step()
        except CannotStart as failure:
            self.fail(failure.fault)
        except Exception as error:
            self.fail(Fault(Hold.CANNOT_START, 0, f"Cannot start the job: {error}"))
            raise

    def _defers(self, order: Callable[[], None]) -> bool:
        """Whether an order must wait for the program's start. It is then given again."""
        if self.tree.is_starting or (self.awaits_container and self.outcome is None):
            self._deferred.append(order)
            return True
        self.tree.catch_up()
        return False

    def _on_lost(self, fault: Fault | None) -> None:
        self.finish(ProcessResult(fault=fault) if fault else KILLED._replace(stopped="lease"))

    def _begin_processes(self) -> None:
        self.tree.prepare(self.prepared.isolation, self.prepared.lease_until)
        if self.program.container is None:
            self._start_processes()
        else:
            self._container = self.services.new_container(self, self.program.container)
            self._container.open(lambda: self._or_fail(self._start_processes))

    def _start_processes(self) -> None:
        program = self.program
        if program.gang is not None:
            self._join_gang().start()
        elif program.stdout or program.stderr or program.client:
            self._start_with_output()
        else:
            self.tree.spawn_soon(self.launch, self.started, self.exited, self.fail)

    def _start_with_output(self) -> None:
        with closing_descriptors() as child_ends:
            self.serial_output = self.open_output()
            stdout, stderr, _ = self.serial_output.streams(child_ends)
            launch = replace(self.launch, streams=(self.launch.streams[0], stdout, stderr))
            self.tree.spawn_soon(launch, self.started, self.exited, self.fail)

    def _deliver(self, number: int, tree: bool) -> None:
        if tree:
            self.tree.signal(number)
        else:
            self.signal_each(self._main_pids(), number)

    def _join_gang(self) -> "GangMember":
        if self._member is None:
            self._member = self.services.join_gang(self)
        return self._member

    def _main_pids(self) -> list[int]:
        if self._member is not None and self.program.gang is not None:
            return self._member.main_pids()
        return [self.pid]

    def _ended_by_itself(self) -> bool:
        if self._member is not None and self._member.result is not None:
            return True
        pids = self._main_pids()
        return any(pids) and all(p not in self._signalled and system.has_died(p) for p in pids)

    def _has_exited_for_checkpoint(self) -> bool:
        """Whether it has saved a checkpoint, which stands whatever its other processes do."""
        soft, code = self._signalled.get(self.pid), self.program.checkpoint_exit_code
        return soft is not None and code is not None and soft.code == code

    def _drain_job_channel(self, rounds: int = DRAIN_ROUNDS) -> None:
        if rounds and self.services.job_server.may_have_unread(self):
            self.loop.after(DRAIN_SECONDS, lambda: self._drain_job_channel(rounds - 1))
        elif self.sessions:
            self.loop.after(SESSIONS_POLL_SECONDS, lambda: self._drain_job_channel(0))
        elif self._container is not None:
            self._container.close(self._report_end)
        else:
            self._report_end()

    def _report_end(self) -> None:
        assert self.outcome is not None
        del self.services.job_server.listeners[self._key]
        if self._binding is not None:
            self._binding.release()
        if self._member is not None:
            self._member.close()
        if self.tree.has_cut_filters:
            self.outcome = KILLED
        if self._files is not None:
            self._files.close()
            if self._files.fault and not self.outcome.stopped:
                self.outcome = ProcessResult(fault=self._files.fault)
        for connection in list(self.connections):
            connection.close()
        prepared = self.prepared
        prepared.usage = usage = self.usage()
        usage.disk_kb = max(usage.disk_kb, next(disk_usage(prepared.paths.scratch)))
        exit, fault, stopped, bad_image = self.outcome
        self.services.on_ended(
            wire.Ended(self.run, self.serial, exit, usage, fault, stopped, bad_image, self._signals)
        )
